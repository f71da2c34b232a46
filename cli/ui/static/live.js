// Keeps the page current. The server draws everything; this asks for the same address again, and changes only
// what differs, so that scrolling, focus and a selection stay. Without it the page works, but stands still.

const PAUSE_MS = 400;
const PATIENCE_MS = 8000;
// The attributes that the reader sets, and the server does not know.
const READERS_OWN = ["open", "data-copied"];

class Refusal extends Error {}

let version = document.body.dataset.version;
let heardAt = new Date();
let wake = () => {};

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

// Only the part that differs is replaced, because a selection ends wherever its characters do.
function patchText(shown, wanted) {
  const most = Math.min(shown.length, wanted.length);
  let head = 0;
  let tail = 0;
  while (head < most && shown.data[head] === wanted.data[head]) head++;
  while (head + tail < most && shown.data.at(-1 - tail) === wanted.data.at(-1 - tail)) tail++;
  shown.replaceData(head, shown.length - head - tail, wanted.data.slice(head, wanted.length - tail));
}

function patchAttributes(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !READERS_OWN.includes(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

function patchChildren(shown, wanted) {
  const spare = new Map();
  for (const child of [...shown.childNodes].reverse()) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const children = [...wanted.childNodes].map((child) => {
    const twin = spare.get(keyOf(child))?.pop();
    if (twin) patch(twin, child);
    return twin ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();

  // An element that is moved loses the focus and the selection, so the others are moved around it.
  const held = [document.activeElement, getSelection().anchorNode, getSelection().focusNode];
  let next = shown.firstChild;
  for (const child of children) {
    const stays = child.parentNode === shown && held.some((each) => child.contains(each));
    if (child === next || (stays && next?.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_FOLLOWING)) {
      next = child.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
}

function patch(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown instanceof CharacterData) return patchText(shown, wanted);
  patchAttributes(shown, wanted);
  patchChildren(shown, wanted);
}

async function refresh() {
  const address = location.href;
  const reply = await fetch(address, {
    headers: version ? { "If-None-Match": `"${version}"` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (reply.status === 304) return;
  const text = await reply.text();
  if (address !== location.href) return refresh();
  const began = performance.now();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.body.dataset.version) throw new Refusal(`answers with error ${reply.status}`);
  version = page.body.dataset.version;
  document.title = page.title;
  patch(document.body, page.body);
  if (!document.activeElement.matches("input")) document.forms[0]?.reset();
  performance.clearMeasures("update");
  performance.measure("update", { start: began });
}

function showLost(error) {
  // The next answer must be a whole page, which undoes all this.
  version = null;
  document.body.dataset.feed = "lost";
  document.title = document.title.replace(/^(STALE · )?/, "STALE · ");
  const when = `${heardAt.toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const cause = error instanceof Refusal ? error.message : "does not answer";
  const text = `This page is stale: it shows the cluster as of ${when} or before (gpurefit ui ${cause}).`;
  const alarm = document.getElementById("stale");
  if (alarm.textContent !== text) alarm.textContent = text;
}

async function follow() {
  for (;;) {
    await new Promise((resume) => setTimeout((wake = resume), PAUSE_MS));
    if (document.hidden) {
      // Nobody looks, so the server is spared. What is shown is not called live until it has been asked for.
      version = null;
      document.body.dataset.feed = "asleep";
      document.title = document.title.replace(/^(STALE · )?(\(\d+\) )?/, "");
      await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    }
    try {
      await refresh();
      heardAt = new Date();
    } catch (error) {
      showLost(error);
    }
  }
}

// Another view of the same page is shown in place, because on a phone the map is far from the top.
document.addEventListener("click", (event) => {
  const link = event.target.closest("main a");
  if (link?.pathname !== location.pathname || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  wake();
});
document.addEventListener("input", ({ target }) => {
  history.replaceState(null, "", `/?${new URLSearchParams(new FormData(target.form))}`);
  wake();
});
document.addEventListener("submit", (event) => {
  // The results are there already, but a phone's keyboard covers them.
  event.preventDefault();
  document.activeElement.blur();
});
addEventListener("popstate", () => wake());

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  await navigator.clipboard.writeText(command.textContent);
  target.dataset.copied = "";
  setTimeout(() => delete target.dataset.copied, 1500);
});

follow();
