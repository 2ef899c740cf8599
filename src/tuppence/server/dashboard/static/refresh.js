// Keeps a page current. The server draws it again, and only what differs is changed.
//
//   body[data-every]   seconds between updates
//   [data-keep]        belongs to the script, so an update leaves it alone
//   [data-grows]       its children stay in their order and are never removed. New ones go at the end
//   [data-open]        a card that awaits something. Its key is sent, so that the server draws what became of it
//   [data-in-place]    its links, and forms that only ask, change the page without loading another
//
// Each update fires `updating` and `updated` on the window.
"use strict";

// Make `old` look like `fresh`, keeping every node that can stay: with it stay focus, typed text and scrolling.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // A node is known by its id, or else by its place among siblings of its kind that have none.
  const keyed = (parent) => {
    const counts = {};
    return new Map([...parent.childNodes].map((node) => [
      node.getAttribute?.("id") || `${node.nodeName} ${(counts[node.nodeName] = (counts[node.nodeName] ?? 0) + 1)}`,
      node,
    ]));
  };
  const had = keyed(old), wanted = keyed(fresh);
  if (old.hasAttribute("data-grows")) {
    for (const [key, node] of wanted) {
      if (had.has(key)) morph(had.get(key), node);
      else old.append(node);
    }
    return;
  }
  for (const [key, node] of had) {
    if (wanted.get(key)?.nodeName !== node.nodeName || node.nodeType === Node.TEXT_NODE && !node.data.trim()) {
      node.remove();
      had.delete(key);
    }
  }
  let next = old.firstChild;
  for (const [key, node] of wanted) {
    const kept = had.get(key);
    if (kept) morph(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

let timer, latest = 0;

// `moved` is for an address that the user has just chosen.
async function refresh({ moved = false } = {}) {
  const turn = ++latest, started = performance.now();
  clearTimeout(timer);
  let trouble = null;
  try {
    const headers = moved && !showing() ? {} : { "Tuppence-Showing": showing() || "," };
    const response = await fetch(location.origin + location.pathname + location.search, { headers });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== latest) return;
    if (response.redirected) return location.replace(response.url);
    if ([401, 403].includes(response.status)) trouble = signInNotice();
    else if (response.status >= 500 || !page.getElementById("main")) throw new Error(response.statusText);
    else show(page, moved);
  } catch {
    trouble = ["Reconnecting…"];
  }
  if (turn !== latest) return;
  const notice = document.getElementById("connection");
  if (notice.textContent !== (trouble ?? []).map((part) => part.textContent ?? part).join("")) {
    notice.replaceChildren(...trouble ?? []);
  }
  schedule(performance.now() - started, trouble);
}

function show(page, moved) {
  const focused = document.activeElement;
  dispatchEvent(new Event("updating"));
  document.title = page.title;
  morph(document.body, page.body);
  if (focused !== document.activeElement) {
    (focused.isConnected ? focused : document.getElementById("main")).focus({ preventScroll: true });
  }
  dispatchEvent(new CustomEvent("updated", { detail: { moved } }));
}

// Proxies refuse a long header.
function showing() {
  let keys = "";
  for (const { dataset } of document.querySelectorAll("[data-open]")) {
    if (keys.length + dataset.open.length < 4000) keys += `${dataset.open},`;
  }
  return keys;
}

function signInNotice() {
  const link = document.createElement("a");
  link.href = `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
  link.textContent = "Sign in again";
  return ["The server no longer accepts your key. ", link];
}

// A page that is slow to draw is asked for less often, and a hidden one not at all.
// One in trouble is asked for even if it never changes, so that its notice clears.
function schedule(took = 0, trouble = null) {
  const every = trouble ? 2000 : 1000 * document.body.dataset.every;
  if (every) timer = setTimeout(() => document.hidden || refresh(), Math.max(every, trouble ? 0 : 4 * took));
}

// Scrolls only the graph and the waterfall, and not the page.
function revealChosenStep() {
  for (const node of document.querySelectorAll("#graph .selected, .waterfall [aria-current]")) {
    const holder = node.closest("#graph, .waterfall");
    const frame = holder.getBoundingClientRect(), box = node.getBoundingClientRect();
    if (box.top < frame.top || box.bottom > frame.bottom) holder.scrollTop += box.top - frame.top - frame.height / 2;
    if (box.left < frame.left || box.right > frame.right) holder.scrollLeft += box.left - frame.left - 20;
  }
}

async function visit(address) {
  history.pushState(null, "", address);
  await refresh({ moved: true });
  revealChosenStep();
  const panel = location.hash === "#panel" && document.getElementById("panel");
  if (!panel) return;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
  const { top, bottom } = panel.getBoundingClientRect();
  if (top > innerHeight - 120 || bottom < 120) panel.scrollIntoView();
}

addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches("[data-action], [method=post]")) return;
  event.preventDefault();
  visit(`${location.pathname}?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-on-change] select")) target.form.requestSubmit();
});

addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link?.closest("[data-in-place]") || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  visit(link.getAttribute("href"));
});

addEventListener("popstate", async () => {
  await refresh({ moved: true });
  for (const form of document.querySelectorAll("form:not([data-action])")) form.reset();
});

document.addEventListener("visibilitychange", () => {
  const wanted = +document.body.dataset.every || document.getElementById("connection").textContent;
  if (wanted && !document.hidden) refresh();
});

addEventListener("DOMContentLoaded", () => {
  const graph = document.getElementById("graph");
  if (graph) graph.scrollLeft = (graph.scrollWidth - graph.clientWidth) / 2;
  revealChosenStep();
  schedule();
});
