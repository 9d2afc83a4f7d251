// Keeps a page current by asking for it again and changing only what differs, so that ticks, focus and the scroll
// position stay. It polls, because a browser has only six connections to a host and a stream would hold one per tab.

const EVERY = 1000;
const DEADLINE = 10_000;
const page = document.getElementById("page");
const unreachable = document.getElementById("unreachable");

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // These two attributes belong to the user, and to showSelection.
  const isServers = (name) => name !== "open" && name !== "disabled";
  for (const name of old.getAttributeNames().filter(isServers)) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.hasAttribute("data-selected")) morphChildren(old, fresh);
}

/** Children are paired by their id, and those without one by their kind and order. */
function morphChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const unpaired = Map.groupBy([...old.childNodes], keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const partner = unpaired.get(keyOf(node))?.shift();
    if (partner) morph(partner, node);
    return partner ?? node;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

// A selection is a set of letters' numbers or of sites' names, by the name of its boxes. It belongs to the tab, and so
// outlasts paging, Back and Cancel.
const unstored = {};

function selected(kind) {
  try {
    return new Set(JSON.parse(sessionStorage.getItem(`decocast-${kind}`)) ?? []);
  } catch {
    return new Set(unstored[kind]);
  }
}

function select(kind, values) {
  unstored[kind] = [...values];
  try {
    sessionStorage.setItem(`decocast-${kind}`, JSON.stringify(unstored[kind]));
  } catch {
    // Where the browser denies storage, the selection lasts as long as the page.
  }
}

/** As in pages/selection.rs: `1-5.9`. */
function asRanges(numbers) {
  const ranges = [];
  for (const number of [...numbers].sort((a, b) => a - b)) {
    if (ranges.at(-1)?.[1] === number - 1) ranges.at(-1)[1] = number;
    else ranges.push([number, number]);
  }
  return ranges.map(([first, last]) => first === last ? first : `${first}-${last}`).join(".");
}

const boxesIn = (within) => [...within.querySelectorAll("input[type=checkbox][name]")];

function showSelection() {
  const form = page.querySelector("[data-selects]");
  if (!form) return;
  const open = form.dataset.open?.split(".").map((it) => it.split("-").map(Number));
  const isOpen = (value) => open?.some(([first, last = first]) => first <= value && value <= last) ?? true;
  const values = new Set([...selected(form.dataset.selects)].filter(isOpen));
  select(form.dataset.selects, values);
  for (const box of boxesIn(form)) box.checked = values.has(box.value);
  // A site has a box in each of its clusters' rows.
  const elsewhere = values.size - new Set(boxesIn(form).filter((box) => box.checked).map((box) => box.value)).size;
  const tally = `${values.size} selected${elsewhere > 0 ? `, ${elsewhere} not on this page` : ""}`;
  for (const output of page.querySelectorAll("[data-selected]")) {
    const words = values.size === 0 ? output.dataset.selected : tally;
    if (output.textContent !== words) output.textContent = words;
  }
  for (const button of page.querySelectorAll("[data-needs-selection]")) button.disabled = values.size === 0;
  for (const all of page.querySelectorAll("[data-all]")) {
    const own = boxesIn(all.closest("[data-group]"));
    all.checked = own.every((box) => box.checked);
    all.indeterminate = !all.checked && own.some((box) => box.checked);
  }
}

function warn(words) {
  if (unreachable.textContent !== words) unreachable.textContent = words;
  unreachable.hidden = words === "";
}

let updatedAt = new Date();

/** Says whether to go on asking. */
async function update() {
  const since = `This page is from ${updatedAt.toLocaleTimeString()}.`;
  try {
    const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(DEADLINE) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    // A proxy whose session has ended refuses, redirects to its sign-in, or answers with that page itself.
    const isForeign = response.type === "opaqueredirect" || (response.ok && !fresh.querySelector("#page #main"));
    if (isForeign || [401, 403].includes(response.status)) {
      warn(`You are no longer signed in. ${since} Reload it to sign in again.`);
      return false;
    }
    const focused = document.activeElement;
    morph(page, fresh.getElementById("page"));
    if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
    document.title = fresh.title;
    updatedAt = new Date();
    showSelection();
    warn("");
  } catch {
    warn(`The console cannot be reached. ${since} It updates again by itself.`);
  }
  return true;
}

page.addEventListener("change", ({ target }) => {
  const kind = target.form?.dataset.selects;
  if (!kind) return;
  const boxes = target.hasAttribute("data-all") ? boxesIn(target.closest("[data-group]")) : [target];
  const values = selected(kind);
  for (const box of boxes) values[target.checked ? "add" : "delete"](box.value);
  select(kind, values);
  showSelection();
});

page.addEventListener("click", ({ target }) => {
  if (target.id !== "clear") return;
  select(target.form.dataset.selects, []);
  showSelection();
});

page.addEventListener("formdata", ({ target, formData }) => {
  for (const kind of ["letter", "scope"]) {
    const values = [...selected(kind)];
    if (target.dataset.selects === kind) {
      formData.delete(kind);
      formData.set(`${kind}s`, kind === "letter" ? asRanges(values.map(Number)) : values.join(" "));
    } else if (target.method === "post" && formData.has(`${kind}s`)) {
      const confirmed = new Set(formData.get(`${kind}s`).split(" "));
      select(kind, values.filter((value) => !confirmed.has(value)));
    }
  }
});

// The policy lets no form go to another host, which is where a proxy sends one after its session has ended.
document.addEventListener("securitypolicyviolation", ({ effectiveDirective }) => {
  if (effectiveDirective === "form-action") warn("Nothing was done: you are no longer signed in. Reload this page.");
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input[type=search], input[type=text]")) {
    event.preventDefault();
    search.focus();
  }
});

async function follow() {
  while (page.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, EVERY));
    if (!document.hidden && !(await update())) return;
  }
}

addEventListener("pageshow", showSelection);
showSelection();
follow();
