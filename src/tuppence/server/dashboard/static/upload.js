// The files of a new run. They are uploaded when it is started, and join its input as those of `--file` do.
"use strict";

const chosen = new Map(); // each row of the list, and its file

function choose(files) {
  for (const file of files) {
    const row = document.getElementById("one-chosen").content.firstElementChild.cloneNode(true);
    row.querySelector("bdi").textContent = file.name;
    row.querySelector("input").ariaLabel = `The name of ${file.name} in the input`;
    row.querySelector("button").ariaLabel = `Remove ${file.name}`;
    row.querySelector("button").addEventListener("click", () => {
      chosen.delete(row);
      row.remove();
      document.querySelector(".drop input").focus();
    });
    chosen.set(row, { file });
    document.getElementById("chosen").append(row);
  }
}

addEventListener("change", ({ target }) => {
  if (target.type !== "file") return;
  choose([...target.files]);
  target.value = "";
});

// A file that is dropped anywhere is taken, since the browser would otherwise leave the page to show it.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files") || !document.getElementById("chosen")) return;
    event.preventDefault();
    if (type === "drop") choose(event.dataTransfer.files);
  });
}

async function upload(row, file) {
  const address = `${location.origin}/v1/files?${new URLSearchParams({ name: file.name })}`;
  const response = await fetch(address, { method: "POST", body: file }).catch(() => null);
  const answer = await response?.json().catch(() => null), ok = response?.ok && answer;
  row.querySelector(".problem").textContent = ok ? "" : answer?.error ?? "It did not reach the server.";
  return ok ? answer : null;
}

// The typed JSON stays text, because JavaScript's numbers would round a long id.
async function inputWithFiles({ elements: { input, json } }) {
  const text = input.value.trim(), named = new Map();
  let typed = text ? { text } : {};
  if (json.checked && text) {
    try {
      typed = JSON.parse(text);
    } catch (error) {
      throw new Error(`The input is not JSON: ${error.message}`);
    }
    if (typed?.constructor !== Object) throw new Error("With files, an input in JSON must be an object.");
  }
  for (const [row, one] of chosen) {
    const name = row.querySelector("input").value.trim();
    if (Object.hasOwn(typed, name)) throw new Error(`The input already has “${name}”. Give ${one.file.name} another name.`);
    one.reference ??= await upload(row, one.file);
    named.set(name, [...named.get(name) ?? [], one.reference]);
  }
  if ([...chosen.values()].some((one) => !one.reference)) throw new Error("Not started: a file was refused.");
  const files = [...named].map(([name, all]) => `${JSON.stringify(name)}:${JSON.stringify(all[1] ? all : all[0])}`);
  const others = json.checked ? text.slice(1, -1).trim() : text && `"text":${JSON.stringify(input.value)}`;
  return { input: `{${[others, ...files].filter(Boolean).join(",")}}` };
}

addEventListener("sending", ({ target, detail }) => {
  if (chosen.size) detail.fields = inputWithFiles(target);
});
