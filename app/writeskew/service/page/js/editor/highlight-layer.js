// The element behind the transparent textarea. It has one child for each line, which wraps as the
// textarea's line does and shows the line number, the syntax colors and the markers.

import { findChangedLines, measureCommonEnds } from "./line-diff.js";
import { tokenizeLines } from "./tokenizer.js";

/** @import { Token } from "./tokenizer.js" */

export class HighlightLayer {
  #element;
  /** @type {string[]} The serialized tokens of each rendered line. */
  #lineKeys = [];

  /** @param {HTMLElement} element */
  constructor(element) {
    this.#element = element;
  }

  /**
   * Render `text`, and mark the lines that differ from `baseline`. Unchanged elements are reused.
   * @param {string} text
   * @param {string} baseline
   */
  render(text, baseline) {
    const lines = tokenizeLines(text);
    const lineKeys = lines.map((tokens) => JSON.stringify(tokens));
    const { prefixLength, suffixLength } = measureCommonEnds(this.#lineKeys, lineKeys);
    const oldElements = [...this.#element.children];
    const suffixStart = oldElements.length - suffixLength;
    for (const element of oldElements.slice(prefixLength, suffixStart)) element.remove();
    for (const tokens of lines.slice(prefixLength, lines.length - suffixLength)) {
      this.#element.insertBefore(createLineElement(tokens), oldElements[suffixStart] ?? null);
    }
    this.#lineKeys = lineKeys;

    const changes = findChangedLines(baseline.split("\n"), text.split("\n"));
    for (const [index, element] of [...this.#element.children].entries()) {
      for (const marker of ["changed", "after-deletion"]) {
        element.classList.toggle(marker, changes.get(index) === marker);
      }
    }
  }

  /** @param {number} lineNumber 1-based. */
  getLineElement(lineNumber) {
    return /** @type {HTMLElement | undefined} */ (this.#element.children[lineNumber - 1]);
  }

  /** Return the number of the first line with a change marker, or 0 if there is none. */
  findFirstChangedLine() {
    const lines = [...this.#element.children];
    return lines.findIndex((line) => line.matches(".changed, .after-deletion")) + 1;
  }

  /** @param {number} lineNumber The only line to mark, or 0 for none. */
  markError(lineNumber) {
    this.#element.querySelector(".error")?.classList.remove("error");
    this.getLineElement(lineNumber)?.classList.add("error");
  }

  /** @param {number} scrollTop */
  scrollTo(scrollTop) {
    this.#element.scrollTop = scrollTop;
  }
}

/** @param {Token[]} tokens */
function createLineElement(tokens) {
  const line = document.createElement("div");
  for (const { kind, text } of tokens) {
    const properties = { className: `token-${kind}`, textContent: text };
    line.append(kind ? Object.assign(document.createElement("span"), properties) : text);
  }
  return line;
}
