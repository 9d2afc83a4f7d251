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

function showSelection() {
  const boxes = (within) => [...within.querySelectorAll("input[name=letter]")];
  const ticked = boxes(page).filter((box) => box.checked).length;
  for (const output of page.querySelectorAll("[data-selected]")) {
    const words = ticked === 0 ? "Tick letters to act on several" : `${ticked} selected`;
    if (output.textContent !== words) output.textContent = words;
  }
  for (const button of page.querySelectorAll("[data-needs-selection]")) button.disabled = ticked === 0;
  for (const all of page.querySelectorAll("[data-all]")) {
    const own = boxes(all.closest("[data-group]"));
    all.checked = own.every((box) => box.checked);
    all.indeterminate = !all.checked && own.some((box) => box.checked);
  }
}

function warn(words) {
  if (unreachable.textContent !== words) unreachable.textContent = words;
  unreachable.hidden = words === "";
}

let updatedAt = new Date();

async function update() {
  const since = `This page is from ${updatedAt.toLocaleTimeString()}.`;
  try {
    const response = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(DEADLINE) });
    if ([401, 403].includes(response.status)) return warn(`You are no longer signed in. ${since} Reload it.`);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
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
}

page.addEventListener("change", ({ target }) => {
  if (target.hasAttribute("data-all")) {
    for (const box of target.closest("[data-group]").querySelectorAll("input[name=letter]")) {
      box.checked = target.checked;
    }
  }
  showSelection();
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
    if (!document.hidden) await update();
  }
}

addEventListener("pageshow", showSelection);
showSelection();
follow();
