// Saving the race file, and importing a race file or an explorer's answer.

import { parsed } from "../address.js";
import { Latest, Problem } from "../api.js";
import { copies } from "../clipboard.js";
import { chooses, download, textOf } from "../disk.js";
import { $, fill, h } from "../dom.js";
import { showProblem } from "../messages.js";
import { createMatrix, summarizeScan } from "../scan/matrix.js";
import { findMostSevere, parseScan, ScanFormatError } from "../scan/scan-result.js";
import { VERDICT_SIGNS } from "../words.js";
import { addressOf, openRace, request } from "./race.js";
import { showFixes, showSections, withReport } from "./report.js";

export const FILE_NAME = "my.race.sql";
/** MAX_HOSTED_RACE_LENGTH in limits.py. */
const LONGEST_RACE = 256 * 1024;

const imports = new Latest((problem) =>
  showProblem($("exploration-problem"), problem, {
    heading: "Not imported.",
    words: problem.message,
  }),
);
const pairReports = new Latest(
  (problem) => showProblem($("scan-problem"), problem, { words: problem.message }),
  { clearProblem: () => fill($("scan-problem")) },
);

export function startFiles() {
  copies($("copy-race-link"), () => new URL(addressOf(request()), location.href).href);
  $("save-race").onclick = () => download(new Blob([request().race]), FILE_NAME);
  chooses($("import-race"), $("import-race-file"), importFile);
  $("close-imported").onclick = () => {
    closeImport();
    $("import-race").focus();
  };
}

/** Whether a file that was given to the simulator is one for this view. */
export const isForExplorer = (file, text) =>
  isRaceFile(file, text) || isAnswer(parsed(text)) || isAnswer(parsed(text.split("\n", 1)[0]));

/** An HTML report quotes race files, so it has section lines too. */
const isRaceFile = (file, text) =>
  !/^\s*</.test(text) && (/\.sql$/i.test(file.name) || /^[ \t]*--[ \t]*@/m.test(text));

const isAnswer = (saved) => Boolean(saved?.server_version && saved.verdict);

export function importFile(file) {
  imports.run(
    (signal) => read(file, signal),
    ({ race, answer, scan }) => {
      if (race) return openRace(race);
      showImported(file);
      if (scan) showScan(scan);
      else showReport(answer);
    },
  );
}

export function closeImport() {
  imports.cancel();
  pairReports.cancel();
  $("imported").hidden = true;
}

async function read(file, signal) {
  const text = await textOf(file);
  const saved = parsed(text);
  const scan = readScan(text);
  if (scan) return { scan };
  if (isAnswer(saved)) return { answer: await withReport(saved, signal) };
  if (/^\s*[{[]/.test(text)) {
    throw new Problem(
      "This JSON is not what writeskew explore --json prints for one race file, or what " +
        "writeskew scan --json prints. Save the output of one of those commands.",
    );
  }
  if (/[\0\ufffd]/.test(text)) throw new Problem("The file is not UTF-8 text. Save it as UTF-8.");
  if (!text.trim()) throw new Problem("The file is empty. Choose a .race.sql file.");
  if (!isRaceFile(file, text)) {
    throw new Problem(
      "This is not a race file. Choose a .race.sql file, or a result that was saved with --json.",
    );
  }
  if (text.length > LONGEST_RACE) {
    throw new Problem("The file is too long for this page. Give it to writeskew explore.");
  }
  return { race: text };
}

function readScan(text) {
  try {
    return parseScan(text);
  } catch (error) {
    throw error instanceof ScanFormatError ? new Problem(error.message) : error;
  }
}

/** It takes the editor's place, because it is not an answer for the text there. */
function showImported(file) {
  fill($("exploration-problem"));
  fill($("imported-name"), file.name);
  $("scan").hidden = true;
  $("imported").hidden = false;
  $("close-imported").focus();
}

function showScan(results) {
  const { table, markSelected } = createMatrix(results, VERDICT_SIGNS, (result) =>
    openPair(result, () => $("imported-verdict").scrollIntoView({ block: "nearest" })),
  );
  function openPair(result, onShown) {
    markSelected(result);
    $("imported-report").hidden = true;
    pairReports.run(
      (signal) => withReport(result, signal),
      (answer) => {
        showReport(answer);
        onShown?.();
      },
    );
  }
  const mostSevere = findMostSevere(results);
  const icon = VERDICT_SIGNS[mostSevere.verdict];
  fill($("scan-summary"), h("h1", { class: icon }, summarizeScan(results)));
  fill($("scan-matrix"), table);
  $("scan").hidden = false;
  openPair(mostSevere);
}

function showReport(answer) {
  const [first, second] = (answer.operations ?? []).map((name) => h("bdi", {}, name));
  const pair = first && h("p", {}, h("strong", {}, first, " with ", second));
  fill($("imported-verdict"), pair, answer.header);
  showSections($("imported-findings"), answer.findings);
  showFixes($("imported-fixes"), answer, "Open fix", (fix) => {
    openRace(fix.race, { isolation: answer.isolation });
    $("race-text").focus();
  });
  $("imported-report").hidden = false;
}
