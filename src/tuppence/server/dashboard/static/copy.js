// The button beside a text that is meant to be pasted.
"use strict";

addEventListener("click", async ({ target }) => {
  const button = target.closest(".copyable button");
  if (!button) return;
  const text = button.parentNode.querySelector("pre");
  getSelection().selectAllChildren(text);
  // A page that is served without TLS to another machine has no `navigator.clipboard`.
  const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false) || document.execCommand("copy");
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});
