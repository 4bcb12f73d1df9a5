// A block of code, with a button that copies it.

import { copies } from "./clipboard.js";
import { h } from "./dom.js";

export function listing(heading, text, action) {
  const lines = text.split(/(?<=\n)/);
  const copy = copies(h("button", { type: "button", class: "small" }, action), () => text);
  return h(
    "div",
    { class: "card listing" },
    h("div", { class: "bar spread" }, h("h3", {}, heading), copy),
    h(
      "pre",
      {},
      lines.map((line) => h("code", {}, line)),
    ),
  );
}
