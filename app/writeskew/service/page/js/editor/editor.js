// A race file editor on a native textarea, which provides the caret, the selection, scrolling,
// input methods and screen reader support.

import { alignBranchEnd, insertNewline } from "./commands.js";
import { HighlightLayer } from "./highlight-layer.js";
import { bindKeys } from "./key-bindings.js";
import { UndoHistory } from "./undo-history.js";

/** @import { TextState } from "./commands.js" */
/** @typedef {TextState & { baseline: string }} EditorState Lines not in `baseline` are marked. */

/** Consecutive inputs of one of these types at the caret form one undo step. */
const MERGEABLE_INPUT_TYPE = /^(?:insertText|insertCompositionText|deleteContent.*)$/;

/** Dispatches "edit" after each change that the user makes, including undo and redo. */
export class Editor extends EventTarget {
  #textarea;
  #layer;
  #baseline = "";
  /** @type {UndoHistory<EditorState>} */
  #history = new UndoHistory();
  /** @type {EditorState} The state before the input that is in progress. */
  #previousState = { text: "", baseline: "", start: 0, end: 0 };
  /** @type {{ inputType: string, caret: number } | null} The end of an extendable undo step. */
  #lastInput = null;

  /**
   * @param {HTMLTextAreaElement} textarea
   * @param {HTMLElement} layerElement An empty element that is positioned behind `textarea`.
   */
  constructor(textarea, layerElement) {
    super();
    this.#textarea = textarea;
    this.#layer = new HighlightLayer(layerElement);
    textarea.addEventListener("beforeinput", (event) => this.#handleBeforeInput(event));
    textarea.addEventListener("input", (event) => this.#handleInput(event));
    textarea.addEventListener("scroll", () => this.#layer.scrollTo(textarea.scrollTop));
    bindKeys(this, textarea);
  }

  get canUndo() {
    return this.#history.canUndo;
  }

  get canRedo() {
    return this.#history.canRedo;
  }

  /**
   * Replace the whole text as one undo step, and clear the change markers. Dispatch no event.
   * @param {string} source
   */
  loadText(source) {
    const text = source.replaceAll(/\r\n?/g, "\n");
    if (text === this.#textarea.value) return;
    if (this.#textarea.value || this.canUndo) this.#history.record(this.#getState());
    this.#setState({ text, baseline: text, start: 0, end: 0 });
    this.#textarea.scrollTop = 0;
  }

  /**
   * Mark the lines that differ from `baseline`, and move the caret to the first of them.
   * @param {string} baseline
   */
  markChangesSince(baseline) {
    this.#setState({ ...this.#getState(), baseline });
    this.moveCaretToLine(this.#layer.findFirstChangedLine() || 1);
  }

  /** Mark `lineNumber` as the location of an error. Without an argument, clear the marker. */
  markError(lineNumber = 0) {
    this.#layer.markError(lineNumber);
    this.#textarea.ariaInvalid = lineNumber ? "true" : null;
    this.#scrollToLine(lineNumber);
  }

  /** @param {number} lineNumber 1-based. */
  moveCaretToLine(lineNumber) {
    const previousLines = this.#textarea.value.split("\n").slice(0, lineNumber - 1);
    const offset = previousLines.reduce((sum, line) => sum + line.length + 1, 0);
    this.#textarea.setSelectionRange(offset, offset);
    this.#scrollToLine(lineNumber);
  }

  /**
   * Apply `command` as one undo step.
   * @param {(state: TextState) => TextState} command
   */
  runCommand(command) {
    const state = this.#getState();
    const nextState = { ...state, ...command(state) };
    if (nextState.text === state.text) return;
    this.#history.record(state);
    this.#applyEdit(nextState);
  }

  undo() {
    if (this.canUndo) this.#applyEdit(this.#history.undo(this.#getState()));
  }

  redo() {
    if (this.canRedo) this.#applyEdit(this.#history.redo(this.#getState()));
  }

  /** @param {InputEvent} event */
  #handleBeforeInput(event) {
    this.#previousState = this.#getState();
    if (event.inputType === "historyUndo") this.undo();
    else if (event.inputType === "historyRedo") this.redo();
    else if (event.inputType === "insertLineBreak") this.runCommand(insertNewline);
    else return;
    event.preventDefault();
  }

  /** @param {Partial<InputEvent>} event A browser extension may dispatch a plain Event. */
  #handleInput({ inputType = "", data, isComposing }) {
    const { start, end } = this.#previousState;
    const isKeystroke = MERGEABLE_INPUT_TYPE.test(inputType) && (data ?? "").length <= 1;
    const isAtLastCaret = start === end && start === this.#lastInput?.caret;
    const extendsStep = isComposing || (isKeystroke && isAtLastCaret);
    if (!extendsStep || inputType !== this.#lastInput?.inputType) {
      this.#history.record(this.#previousState);
    }
    const state = this.#getState();
    this.#setState(inputType === "insertText" ? { ...state, ...alignBranchEnd(state) } : state);
    if (isKeystroke || isComposing) {
      this.#lastInput = { inputType, caret: this.#textarea.selectionEnd };
    }
    this.dispatchEvent(new Event("edit"));
  }

  /** @param {EditorState} state */
  #applyEdit(state) {
    this.#setState(state);
    this.#scrollToLine(state.text.slice(0, state.end).split("\n").length, "nearest");
    this.dispatchEvent(new Event("edit"));
  }

  /** @returns {EditorState} */
  #getState() {
    const { value, selectionStart, selectionEnd } = this.#textarea;
    return { text: value, baseline: this.#baseline, start: selectionStart, end: selectionEnd };
  }

  /** @param {EditorState} state */
  #setState(state) {
    const { text, start, end } = this.#getState();
    // A redundant assignment would cancel an input method's composition.
    if (state.text !== text || state.start !== start || state.end !== end) {
      this.#textarea.value = state.text;
      this.#textarea.setSelectionRange(state.start, state.end);
    }
    this.#baseline = state.baseline;
    this.#previousState = state;
    this.#lastInput = null;
    this.#layer.render(state.text, state.baseline);
    this.#layer.scrollTo(this.#textarea.scrollTop);
  }

  /**
   * Scroll the textarea only. `scrollIntoView` would scroll the page too.
   * @param {number} lineNumber
   * @param {"center" | "nearest"} alignment
   */
  #scrollToLine(lineNumber, alignment = "center") {
    const line = this.#layer.getLineElement(lineNumber);
    if (!line) return;
    const { scrollTop, clientHeight } = this.#textarea;
    const minScrollTop = line.offsetTop + line.offsetHeight - clientHeight;
    this.#textarea.scrollTop =
      alignment === "center"
        ? line.offsetTop - clientHeight / 2
        : Math.min(Math.max(scrollTop, minScrollTop), line.offsetTop);
  }
}
