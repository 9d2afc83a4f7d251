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

// The selection is a set of letters' numbers. It belongs to the tab, and so outlasts paging, Back and Cancel.
const SELECTION = "decocast-letters";
let unstored = [];

function selected() {
  try {
    return new Set(JSON.parse(sessionStorage.getItem(SELECTION)) ?? []);
  } catch {
    return new Set(unstored);
  }
}

function select(numbers) {
  unstored = [...numbers];
  try {
    sessionStorage.setItem(SELECTION, JSON.stringify(unstored));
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

const boxesIn = (within) => [...within.querySelectorAll("input[name=letter]")];

function showSelection() {
  const open = document.getElementById("letters")?.dataset.open?.split(".").map((it) => it.split("-").map(Number));
  if (!open) return;
  const isOpen = (number) => open.some(([first, last = first]) => first <= number && number <= last);
  const numbers = new Set([...selected()].filter(isOpen));
  select(numbers);
  for (const box of boxesIn(page)) box.checked = numbers.has(Number(box.value));
  const elsewhere = numbers.size - boxesIn(page).filter((box) => box.checked).length;
  const tally = `${numbers.size} selected${elsewhere > 0 ? `, ${elsewhere} not on this page` : ""}`;
  for (const output of page.querySelectorAll("[data-selected]")) {
    const words = numbers.size === 0 ? "Tick letters to act on several" : tally;
    if (output.textContent !== words) output.textContent = words;
  }
  for (const button of page.querySelectorAll("[data-needs-selection]")) button.disabled = numbers.size === 0;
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
  const boxes = target.hasAttribute("data-all") ? boxesIn(target.closest("[data-group]")) : [target];
  const numbers = selected();
  for (const box of boxes.filter((box) => box.name === "letter")) {
    numbers[target.checked ? "add" : "delete"](Number(box.value));
  }
  select(numbers);
  showSelection();
});

page.addEventListener("click", ({ target }) => {
  if (target.id !== "clear") return;
  select([]);
  showSelection();
});

page.addEventListener("formdata", ({ target, formData }) => {
  if (target.id === "letters") {
    formData.delete("letter");
    formData.set("letters", asRanges(selected()));
  } else if (formData.has("letters")) {
    const confirmed = new Set(formData.get("letters").split(" ").map(Number));
    select([...selected()].filter((number) => !confirmed.has(number)));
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
