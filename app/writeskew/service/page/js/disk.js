// Files on the user's own machine.

import { Problem } from "./api.js";
import { h } from "./dom.js";

/** Make a button ask for a file through a hidden input, and hand it to `use`. */
export function chooses(button, input, use) {
  button.onclick = () => input.click();
  input.onchange = () => {
    const [file] = input.files;
    input.value = ""; // So that choosing the same file again counts as a change.
    if (file) use(file);
  };
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href));
}

/** Unlike Blob.text(), a FileReader heeds a byte order mark. */
export function textOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Problem("The file could not be read."));
    reader.readAsText(file);
  });
}
