// The theme follows the system's until one is chosen.
"use strict";

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

addEventListener("click", ({ target }) => {
  if (!target.closest("#theme")) return;
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
});
