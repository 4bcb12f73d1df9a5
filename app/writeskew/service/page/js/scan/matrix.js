// Renders a scan as a symmetric matrix, with one row and one column for each operation.

import { findMostSevere, VERDICTS } from "./scan-result.js";

/** @import { PairResult } from "./scan-result.js" */

/**
 * Return a sentence with the number of pairs for each verdict.
 * @param {PairResult[]} results
 */
export function summarizeScan(results) {
  const groups = Map.groupBy(results, ({ verdict }) => verdict);
  const counts = VERDICTS.filter((verdict) => groups.has(verdict)).map(
    (verdict) => `${groups.get(verdict)?.length} ${verdict}`,
  );
  return `Scan of ${results.length} ${results.length === 1 ? "pair" : "pairs"}: ${counts.join(", ")}.`;
}

/**
 * Return the table, and a function that marks the cells of one result as selected.
 * @param {PairResult[]} results
 * @param {Record<string, string>} iconClasses The CSS class of each verdict's icon.
 * @param {(result: PairResult) => void} onSelect Called when a cell is clicked.
 */
export function createMatrix(results, iconClasses, onSelect) {
  const names = [...new Set(results.flatMap(({ operations }) => operations))];
  const resultsByPair = Map.groupBy(results, ({ operations }) => getPairKey(operations));
  /** @type {Map<HTMLButtonElement, PairResult>} */
  const resultsByButton = new Map();
  const table = document.createElement("table");
  const headerRow = table.createTHead().insertRow();
  headerRow.append(...["Operation", ...names].map((name) => createHeaderCell(name, "col")));
  const body = table.createTBody();
  for (const rowName of names) {
    const row = body.insertRow();
    row.append(createHeaderCell(rowName, "row"));
    for (const columnName of names) {
      const pairResults = resultsByPair.get(getPairKey([rowName, columnName]));
      if (!pairResults) {
        row.insertCell().append("not scanned");
        continue;
      }
      const result = findMostSevere(pairResults);
      const button = Object.assign(document.createElement("button"), {
        type: "button",
        className: iconClasses[result.verdict],
        textContent: result.verdict,
        ariaLabel: `${rowName} with ${columnName}: ${result.verdict}`,
        onclick: () => onSelect(result),
      });
      resultsByButton.set(button, result);
      row.insertCell().append(button);
    }
  }

  /** @param {PairResult} selectedResult */
  function markSelected(selectedResult) {
    for (const [button, result] of resultsByButton) {
      button.ariaCurrent = result === selectedResult ? "true" : null;
    }
  }
  return { table, markSelected };
}

/** @param {string[]} names */
const getPairKey = (names) => JSON.stringify(names.toSorted());

/**
 * @param {string} text
 * @param {"col" | "row"} scope
 */
const createHeaderCell = (text, scope) =>
  Object.assign(document.createElement("th"), { scope, textContent: text });
