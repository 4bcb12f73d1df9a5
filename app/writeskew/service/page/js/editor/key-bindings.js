// The editor's keyboard shortcuts.

import { dedentSelection, indentSelection, toggleComment } from "./commands.js";

/** @import { Editor } from "./editor.js" */

/**
 * @param {Editor} editor
 * @param {HTMLTextAreaElement} textarea
 */
export function bindKeys(editor, textarea) {
  bindTabKey(editor, textarea);
  // On the document, because Apply fix and the example list leave the focus outside the textarea.
  document.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.altKey || !textarea.checkVisibility()) return;
    const key = event.key.toLowerCase();
    if (key === "z" && !event.shiftKey) editor.undo();
    else if (key === "z" || (key === "y" && event.ctrlKey)) editor.redo();
    else if (key === "/" && event.target === textarea) editor.runCommand(toggleComment);
    else return;
    event.preventDefault();
  });
}

/**
 * Make Tab indent without creating a keyboard trap: it moves the focus instead directly after
 * Escape or Ctrl+Enter, and directly after it has moved the focus into `textarea`.
 * @param {Editor} editor
 * @param {HTMLTextAreaElement} textarea
 */
function bindTabKey(editor, textarea) {
  let tabMovesFocus = false;
  document.addEventListener("pointerdown", () => {
    tabMovesFocus = false;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Shift") return;
    if (event.key !== "Tab") {
      const isSubmit = event.key === "Enter" && (event.ctrlKey || event.metaKey);
      tabMovesFocus = isSubmit || event.key === "Escape";
    } else if (event.target !== textarea) {
      tabMovesFocus = true;
    } else if (!tabMovesFocus) {
      event.preventDefault();
      editor.runCommand(event.shiftKey ? dedentSelection : indentSelection);
    }
  });
}
