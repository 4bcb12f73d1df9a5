// Line-by-line comparison of two texts.

/** Above this size of the LCS table, every line between the common ends counts as changed. */
const MAX_TABLE_CELLS = 1_000_000;

/**
 * Return the lengths of the common prefix and the common suffix, which do not overlap.
 * @param {string[]} oldLines
 * @param {string[]} newLines
 */
export function measureCommonEnds(oldLines, newLines) {
  const maxLength = Math.min(oldLines.length, newLines.length);
  let prefixLength = 0;
  let suffixLength = 0;
  while (prefixLength < maxLength && oldLines[prefixLength] === newLines[prefixLength]) {
    prefixLength++;
  }
  while (
    prefixLength + suffixLength < maxLength &&
    oldLines.at(-1 - suffixLength) === newLines.at(-1 - suffixLength)
  ) {
    suffixLength++;
  }
  return { prefixLength, suffixLength };
}

/**
 * Map each index of `newLines` that differs from `oldLines` to "changed", and each index that
 * follows deleted lines to "after-deletion". The indexes are in ascending order.
 * @param {string[]} oldLines
 * @param {string[]} newLines
 */
export function findChangedLines(oldLines, newLines) {
  const { prefixLength, suffixLength } = measureCommonEnds(oldLines, newLines);
  const oldMiddle = oldLines.slice(prefixLength, oldLines.length - suffixLength);
  const newMiddle = newLines.slice(prefixLength, newLines.length - suffixLength);
  /** @type {Map<number, "changed" | "after-deletion">} */
  const changes = new Map();
  let [oldIndex, newIndex] = [0, 0];
  const middleEnd = [oldMiddle.length, newMiddle.length];
  for (const [oldMatch, newMatch] of [...findCommonSubsequence(oldMiddle, newMiddle), middleEnd]) {
    if (newIndex === newMatch && oldIndex < oldMatch) {
      changes.set(Math.min(prefixLength + newIndex, newLines.length - 1), "after-deletion");
    }
    for (; newIndex < newMatch; newIndex++) changes.set(prefixLength + newIndex, "changed");
    [oldIndex, newIndex] = [oldMatch + 1, newMatch + 1];
  }
  return changes;
}

/**
 * Yield the [old index, new index] pairs of a longest common subsequence (LCS).
 * @param {string[]} oldLines
 * @param {string[]} newLines
 */
function* findCommonSubsequence(oldLines, newLines) {
  if (oldLines.length * newLines.length > MAX_TABLE_CELLS) return;
  // lengths[i][j] is the LCS length of oldLines.slice(i) and newLines.slice(j).
  const lengths = Array.from(
    { length: oldLines.length + 1 },
    () => new Uint16Array(newLines.length + 1),
  );
  for (let i = oldLines.length - 1; i >= 0; i--) {
    for (let j = newLines.length - 1; j >= 0; j--) {
      lengths[i][j] =
        oldLines[i] === newLines[j]
          ? lengths[i + 1][j + 1] + 1
          : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  for (let i = 0, j = 0; i < oldLines.length && j < newLines.length;) {
    if (oldLines[i] === newLines[j]) yield [i++, j++];
    else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
}
