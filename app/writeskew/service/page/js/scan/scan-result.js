// Parses the output of `writeskew scan --json`: one JSON line for each pair of operations.

/** @typedef {{ operations: [string, string], verdict: string }} PairResult */

/** In descending order of severity. */
export const VERDICTS = ["unsafe", "fails", "inconclusive", "bounded", "safe"];

export class ScanFormatError extends Error {}

/**
 * Return the result of each pair, or null if the first line of `text` is not such a result.
 * Throw a ScanFormatError if a later line is not, since skipping it could hide a fault.
 * @param {string} text
 */
export function parseScan(text) {
  /** @type {PairResult[]} */
  const results = [];
  for (const [index, line] of text.split("\n").entries()) {
    if (!line.trim()) continue;
    const result = parsePairResult(line);
    if (result) results.push(result);
    else if (results.length === 0) return null;
    else {
      throw new ScanFormatError(
        `Line ${index + 1} is not a JSON object with "operations" and "verdict". ` +
          "Save the whole output of writeskew scan --json, and nothing else.",
      );
    }
  }
  return results.length > 0 ? results : null;
}

/**
 * Return the first of the results with the most severe verdict.
 * @param {PairResult[]} results
 */
export function findMostSevere(results) {
  return results.reduce((worst, result) =>
    VERDICTS.indexOf(result.verdict) < VERDICTS.indexOf(worst.verdict) ? result : worst,
  );
}

/**
 * @param {string} line
 * @returns {PairResult | null}
 */
function parsePairResult(line) {
  try {
    const result = JSON.parse(line);
    const { operations, verdict } = result;
    const isPair = Array.isArray(operations) && operations.length === 2;
    const hasNames = isPair && operations.every((name) => typeof name === "string");
    return hasNames && VERDICTS.includes(verdict) ? result : null;
  } catch {
    return null;
  }
}
