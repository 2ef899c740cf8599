// Sends a form[data-action] as JSON, to its button's `formaction`. templates/actions.html draws these.
//
// Each named field is sent as text, unless it has:
//   data-number      as a number, and not at all when empty
//   data-json=NAME   as JSON, while the checkbox NAME is ticked
//   data-if-edited   only once it differs from what the page put there
//   data-unsent      never
//
// A page's own script can join in. The form fires `sending`, whose `detail.fields` it may set to a promise of
// fields, as JSON text, that replace the form's. It fires `answered` with `detail.ok` and `detail.answer`.
"use strict";

// The body is built as text, because JavaScript's numbers would round a long id.
function bodyOf(form, replaced = {}) {
  const members = [];
  for (const field of form.querySelectorAll(":is(input, textarea, select)[name]:not([data-unsent])")) {
    const { name, value, dataset } = field;
    if (["radio", "checkbox"].includes(field.type) && !field.checked) continue;
    if ("number" in dataset && !value) continue;
    if ("ifEdited" in dataset && (value === field.defaultValue || !value.trim())) continue;
    let json = replaced[name] ?? JSON.stringify("number" in dataset ? Number(value) : value);
    if (!replaced[name] && dataset.json && form.elements[dataset.json].checked) {
      try {
        JSON.parse(json = value);
      } catch (error) {
        throw new Error(`The ${field.ariaLabel?.toLowerCase() ?? name} is not JSON: ${error.message}`);
      }
    }
    members.push(`${JSON.stringify(name)}:${json}`);
  }
  return `{${members.join(",")}}`;
}

// It stays until the form is used again. One that is about the connection goes when that is back.
function tell(form, { done = "", problem = "", passing = false }) {
  const [good, bad] = form.querySelector(".outcome").children;
  good.textContent = done;
  bad.textContent = problem;
  bad.toggleAttribute("data-passing", passing);
}

async function send(form, button) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  tell(form, {});
  const { done, then } = button.dataset, address = location.origin + button.getAttribute("formaction");
  try {
    const detail = {};
    form.dispatchEvent(new CustomEvent("sending", { detail, bubbles: true }));
    const body = bodyOf(form, await detail.fields), headers = { "Content-Type": "application/json" };
    const response = await fetch(address, { method: "POST", headers, body }).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (answer) form.dispatchEvent(new CustomEvent("answered", { detail: { ok: response.ok, answer }, bubbles: true }));
    if (!answer) tell(form, { problem: "The server cannot be reached. What you typed is kept.", passing: true });
    else if (response.status === 401) tell(form, { problem: "Sign in again. What you typed is kept.", passing: true });
    else if (!response.ok) tell(form, { problem: `Not done: ${answer.error}` });
    else {
      tell(form, { done: `${done} at ${new Date().toLocaleTimeString()}.`, problem: answer.warnings?.map((text) => ` Note: ${text}.`).join("") });
      for (const field of form.elements) sessionStorage.removeItem(draftOf(field));
      if (then === "clear") form.reset();
      if (then === "next") return location.assign(form.dataset.next);
      if (then === "open") return location.assign(`/runs/${encodeURIComponent(answer.run_id)}`);
    }
    await refresh();
  } catch (error) {
    tell(form, { problem: error.message });
  }
  form.ariaBusy = null;
}

addEventListener("submit", (event) => {
  if (event.target.id === "sign-out") sessionStorage.clear();
  if (!event.target.matches("[data-action]")) return;
  event.preventDefault();
  if (event.submitter) send(event.target, event.submitter);
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

// What is typed is kept for the tab, so it outlasts a reload, another page and signing in again.

const TYPED = "[data-action] :is(textarea, select[data-draft], input:not([type=hidden], [type=file]))";
const draftOf = (field) => `draft ${field.form.id} ${field.name}`;

addEventListener("input", ({ target }) => {
  delete sessionStorage.click;
  if (!target.matches(TYPED)) return;
  try {
    sessionStorage[draftOf(target)] = target.type === "checkbox" ? target.checked : target.value;
  } catch {
    sessionStorage.removeItem(draftOf(target)); // it is too long to keep, and an older draft must not return
  }
});

function restoreDrafts() {
  for (const field of document.querySelectorAll(TYPED)) {
    const draft = sessionStorage.getItem(draftOf(field));
    if (draft === null) continue;
    if (field.type === "checkbox") field.checked = draft === "true";
    else if (field.type === "radio") field.checked = draft === field.value;
    else if (field.value !== draft) {
      field.value = draft;
      field.closest("details")?.setAttribute("open", "");
    }
  }
}

addEventListener("DOMContentLoaded", restoreDrafts);

// A click counts only if it was aimed at the button that it hits. An update scrolls to keep the form under
// the pointer where it is. If a button comes to lie under a resting pointer even so, its first click only warns.
// A finger gives no notice of its aim, so a tap only warns if the button has just come to where it is.

const BUTTON = "[data-action] button[formaction]";
const SETTLE_MS = 1000;
let pointer = null, aimedAt = null, anchor = null, arrived = null;

const underPointer = (selector) => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(selector);
const nameOf = (button) => button?.getAttribute("formaction").concat(" ", button.form.id);

const movedAt = new Map(); // by each button's name
let places = new Map(), touched = false;
const placesOfButtons = () => new Map([...document.querySelectorAll(BUTTON)].map((b) => [nameOf(b), b.getBoundingClientRect()]));

addEventListener("pointerdown", ({ pointerType }) => (touched = pointerType !== "mouse"), true);

addEventListener("pointermove", ({ clientX: x, clientY: y, pointerType }) => {
  if (pointerType === "touch") return;
  if (pointer && Math.hypot(x - pointer.x, y - pointer.y) < 3) return;
  pointer = { x, y };
  aimedAt = nameOf(underPointer(BUTTON));
  if (arrived && (aimedAt !== arrived.name || Date.now() - arrived.at > SETTLE_MS)) arrived = null;
});

// A pointer that was at rest when the page loaded tells of its place only in this way.
addEventListener("pointerover", ({ clientX: x, clientY: y, pointerType }) => {
  if (pointer || pointerType === "touch") return;
  pointer = { x, y };
  aimedAt = nameOf(underPointer(BUTTON));
});

addEventListener("scroll", () => {
  aimedAt = nameOf(underPointer(BUTTON));
});

addEventListener("updating", () => {
  const form = underPointer("[data-action]");
  anchor = form && { form, top: form.getBoundingClientRect().top };
  places = placesOfButtons();
});

addEventListener("updated", ({ detail }) => {
  restoreDrafts();
  for (const problem of document.querySelectorAll("[data-passing]")) {
    problem.textContent = "Connected again. If that did not go through, try once more.";
    problem.removeAttribute("data-passing");
  }
  if (anchor?.form.isConnected && !detail.moved) scrollBy(0, anchor.form.getBoundingClientRect().top - anchor.top);
  for (const [name, { x, y }] of placesOfButtons()) {
    const before = places.get(name);
    if (!before || Math.hypot(x - before.x, y - before.y) > 8) movedAt.set(name, Date.now());
  }
  const name = nameOf(underPointer(BUTTON));
  if (name && name !== aimedAt && name !== arrived?.name) arrived = { name, at: Date.now() };
});

// The last click is kept for the tab, since the second half of a double click may land on another page.
addEventListener("click", (event) => {
  if (!event.detail) return; // from the keyboard, which cannot miss
  const { clientX: x, clientY: y } = event, at = Date.now(), last = JSON.parse(sessionStorage.click ?? "null");
  const repeated = last && at - last.at < SETTLE_MS && Math.hypot(x - last.x, y - last.y) < 12;
  if (!repeated) sessionStorage.click = JSON.stringify({ x, y, at });
  const button = event.target.closest(BUTTON);
  if (!button) return;
  if (repeated || event.detail > 1) event.preventDefault();
  else if (arrived?.name === nameOf(button) || touched && at - movedAt.get(nameOf(button)) < SETTLE_MS) {
    event.preventDefault();
    [aimedAt, arrived] = [nameOf(button), null];
    tell(button.form, { problem: "This moved under the pointer, so nothing was sent. Check it, and click again." });
  }
}, true);
