// The page that reviews one request: its keys, its lists, and the faults beside its fields.
"use strict";

const reviewForm = () => document.querySelector("#review form");
const byId = (id) => document.getElementById(id);
const EDITABLE = "#fields :is(input, select, textarea)[name]";

// Nothing is decided until the document has been on the screen for a moment in which nobody tried to decide.
// Each try starts that moment again, so a key that is held or hammered decides nothing after its first request.

const SEEN_MS = 1000;
let quietSince = Infinity, missingPage = false, heldKey = false;

function noteShown() {
  const first = document.querySelector("#sheets img");
  if (document.hidden || first && !first.complete) quietSince = Infinity;
  else quietSince = Date.now();
  missingPage = Boolean(first?.complete && !first.naturalWidth);
}

function whyNotYet(button) {
  const early = !(Date.now() - quietSince >= SEEN_MS);
  if (quietSince !== Infinity) quietSince = Date.now();
  if (missingPage && button.name === "approve") return "The document could not be shown, so nothing was sent. Reload the page.";
  if (quietSince === Infinity) return "The document is still loading, so nothing was sent.";
  if (heldKey) return "The key is held down, so nothing was sent.";
  return early && "That came too soon, so nothing was sent. Check this one, and try again in a second.";
}

addEventListener("submit", (event) => {
  const form = event.target, button = event.submitter;
  if (form !== reviewForm() || !button) return;
  const problem = !form.ariaBusy && whyNotYet(button);
  if (form.ariaBusy || problem) {
    event.preventDefault();
    event.stopPropagation();
    if (problem) tell(form, { problem });
    return;
  }
  for (const field of form.querySelectorAll(EDITABLE)) {
    field.toggleAttribute("data-unsent", button.name !== "approve" || !isEdited(field));
  }
}, true);

document.addEventListener("visibilitychange", noteShown);
addEventListener("pageshow", ({ persisted }) => persisted && (noteShown(), refresh()));

// Keys

addEventListener("keydown", (event) => {
  const form = reviewForm(), { target, key } = event;
  if (event.isComposing) return;
  heldKey = event.repeat;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && !target.matches("a")) {
    event.preventDefault();
    if (target === form.elements.reject) tell(form, { problem: "Nothing was sent. Press Enter alone to reject." });
    else if (form.elements.approve?.disabled === false) form.requestSubmit(form.elements.approve);
  } else if (key === "Enter" && target.matches("#review :is(input, select)")) {
    event.preventDefault(); // the browser would approve
    if (event.repeat) return;
    const stops = [...form.querySelectorAll(`${EDITABLE}:not([type=checkbox]), [name=comment]`)];
    enter(stops.find((stop) => target.compareDocumentPosition(stop) & Node.DOCUMENT_POSITION_FOLLOWING));
  } else if (event.altKey && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    // With Option, a Mac gives another character.
    const letter = /^[a-z]$/.test(key) ? key : event.code.replace("Key", "").toLowerCase();
    const act = {
      j: () => byId("next").click(),
      k: () => byId("previous").click(),
      z: () => byId("zoom")?.click(),
      r: () => form.elements.reject?.focus(),
    }[letter];
    if (act) event.preventDefault();
    if (act && !event.repeat) act();
  } else if (["PageUp", "PageDown"].includes(key) && byId("sheets") && !event.ctrlKey) {
    event.preventDefault();
    byId("sheets").scrollBy(0, (key === "PageUp" ? -0.8 : 0.8) * byId("sheets").clientHeight);
  }
});

addEventListener("pointerdown", () => { heldKey = false; });
addEventListener("keyup", () => setTimeout(() => { heldKey = false; })); // after the click that a space makes

function enter(field) {
  field?.focus();
  if (field?.matches("input")) field.select();
}

// Fields

function isEdited(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.matches("select")) return !field.selectedOptions[0]?.defaultSelected;
  return field.value !== field.defaultValue.replace(/\r\n?/g, "\n");
}

function markEdits() {
  for (const field of document.querySelectorAll(EDITABLE)) field.classList.toggle("edited", isEdited(field));
}

function blame(field, message) {
  byId(field.id.replace("field", "fault")).textContent = message;
  if (!field.matches("fieldset")) field.ariaInvalid = message ? "true" : null;
}

addEventListener("input", ({ target }) => {
  if (!target.matches(EDITABLE)) return;
  target.classList.toggle("edited", isEdited(target));
  if (target.id) blame(target, "");
});

addEventListener("answered", ({ detail: { ok, answer } }) => {
  if (ok) sessionStorage.removeItem(addedKey());
  let first = null;
  for (const field of document.querySelectorAll("#fields [id^=field]")) {
    const message = answer.fields?.[field.id.slice("field".length)] ?? "";
    blame(field, message);
    if (message) first ??= field;
  }
  enter(first);
  // The reviewer has seen this one, so a mended field can be sent at once.
  if (first) quietSince = 0;
});

// Lists. The items that were added are kept for the tab, so that their drafts have somewhere to go.

const addedKey = () => `added ${reviewForm().id}`;
const added = () => JSON.parse(sessionStorage.getItem(addedKey()) ?? "[]");

function addItem(blank) {
  const holder = document.querySelector(`[data-adds="${CSS.escape(blank)}"]`)?.parentElement;
  if (!holder) return null;
  const list = holder.querySelector("ol"), name = blank.slice(0, -1) + list.children.length;
  list.insertAdjacentHTML("beforeend", holder.querySelector(":scope > template").innerHTML.replaceAll(blank, name));
  return list.lastElementChild;
}

addEventListener("click", ({ target }) => {
  if (target.id === "zoom") target.ariaPressed = byId("sheets").classList.toggle("zoomed");
  if (!target.dataset?.adds) return;
  enter(addItem(target.dataset.adds).querySelector("input, select, textarea"));
  sessionStorage[addedKey()] = JSON.stringify([...added(), target.dataset.adds]);
});

addEventListener("DOMContentLoaded", () => {
  added().forEach(addItem);
  restoreDrafts();
  markEdits();
  for (const end of ["load", "error"]) document.querySelector("#sheets img")?.addEventListener(end, noteShown);
  noteShown();
  // On a phone, focus would bring up the keyboard and scroll the document away.
  const first = matchMedia("(min-width: 961px)").matches && document.querySelector(EDITABLE);
  (first || byId("answers")).focus({ preventScroll: true });
});
