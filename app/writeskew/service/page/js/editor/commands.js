// Editing commands, as pure functions from one text and selection to the next.

/** @typedef {{ text: string, start: number, end: number }} TextState `start`, `end`: the selection. */

const INDENT = "  ";
const BLOCK_START = /^\s*\\(?:if|elif|else)\b|\(\s*$/i;
const BRANCH_END = /^\s+\\(?:elif|else|endif)$/i;

/** @param {string} line */
const getIndentation = (line) => line.slice(0, line.length - line.trimStart().length);

/**
 * @param {string} text
 * @param {number} offset
 */
const findLineStart = (text, offset) => text.slice(0, offset).lastIndexOf("\n") + 1;

/**
 * Insert a newline with the current line's indentation, plus one level after `\if` or `(`.
 * @param {TextState} state
 */
export function insertNewline(state) {
  const line = state.text.slice(findLineStart(state.text, state.start), state.start);
  return replaceSelection(
    state,
    `\n${getIndentation(line)}${BLOCK_START.test(line) ? INDENT : ""}`,
  );
}

/**
 * Indent the selected lines, or insert one level at the caret if the selection is empty.
 * @param {TextState} state
 */
export function indentSelection(state) {
  if (state.start === state.end) return replaceSelection(state, INDENT);
  return transformSelectedLines(state, (lines) => lines.map((line) => line && INDENT + line));
}

/** @param {TextState} state */
export function dedentSelection(state) {
  return transformSelectedLines(state, (lines) =>
    lines.map((line) => line.replace(/^(?:\t| {1,2})/, "")),
  );
}

/**
 * Comment out the selected lines, or uncomment them if all are comments. Section lines, which
 * are comments to SQL, are not changed.
 * @param {TextState} state
 */
export function toggleComment(state) {
  /** @param {string} line */
  const isSkipped = (line) => /^\s*(?:$|--\s*@)/.test(line);
  return transformSelectedLines(state, (lines) => {
    const areComments = lines.every((line) => isSkipped(line) || /^\s*--/.test(line));
    return lines.map((line) => {
      if (isSkipped(line)) return line;
      return areComments ? line.replace(/-- ?/, "") : line.replace(/^\s*/, "$&-- ");
    });
  });
}

/**
 * Align an `\elif`, `\else` or `\endif` that ends at the caret with its `\if`.
 * @param {TextState} state
 */
export function alignBranchEnd(state) {
  const lineStart = findLineStart(state.text, state.start);
  const line = state.text.slice(lineStart, state.start);
  if (!BRANCH_END.test(line)) return state;
  const openIndentations = [];
  for (const previousLine of state.text.slice(0, lineStart).split("\n")) {
    if (/^\s*\\if\b/i.test(previousLine)) openIndentations.push(getIndentation(previousLine));
    if (/^\s*\\endif\b/i.test(previousLine)) openIndentations.pop();
  }
  const indentation = openIndentations.at(-1) ?? getIndentation(line);
  return replaceSelection({ ...state, start: lineStart }, indentation + line.trimStart());
}

/**
 * @param {TextState} state
 * @param {string} replacement
 * @returns {TextState}
 */
function replaceSelection({ text, start, end }, replacement) {
  const caret = start + replacement.length;
  return { text: text.slice(0, start) + replacement + text.slice(end), start: caret, end: caret };
}

/**
 * Replace the lines that the selection touches with the result of `transform`.
 * @param {TextState} state
 * @param {(lines: string[]) => string[]} transform
 * @returns {TextState}
 */
function transformSelectedLines({ text, start, end }, transform) {
  const blockStart = findLineStart(text, start);
  // A selection that ends at the start of a line does not include that line.
  const blockEnd = `${text}\n`.indexOf("\n", Math.max(start, end - 1));
  const block = transform(text.slice(blockStart, blockEnd).split("\n")).join("\n");
  const newEnd = Math.max(blockStart, end + block.length - (blockEnd - blockStart));
  return {
    text: text.slice(0, blockStart) + block + text.slice(blockEnd),
    start: start === end ? newEnd : blockStart,
    end: newEnd,
  };
}
