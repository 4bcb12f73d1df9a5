// Taking a scenario away and bringing one back.

import { parsed } from "./address.js";
import { post, Problem } from "./api.js";
import { isObject, raceOf, service } from "./catalog.js";
import { copies } from "./clipboard.js";
import { chooses, download, textOf } from "./disk.js";
import { $, fill } from "./dom.js";
import { importFile, isForExplorer } from "./explorer/files.js";
import { requestsFor } from "./messages.js";
import { onChange, replace, scenario } from "./store.js";

const MOST_MISSPELLED = 3;
/** What a scenario file may hold for the command or an editor, and the API does not take. */
const NOTES = ["description", "$schema", "budget"];

export function startFiles() {
  const exports = requestsFor("file-problem", { heading: "Not exported." });
  const imports = requestsFor("file-problem", { heading: "Not imported." });
  copies($("copy-link"), () => location.href);
  $("export").onclick = () =>
    exports.run(
      (signal) => post("export", scenario, { signal, read: "blob" }),
      (blob) => download(blob, "writeskew.json"),
    );
  chooses($("import"), $("import-file"), (file) =>
    imports.run(
      (signal) => open(file, signal),
      (answer) => (answer ? replace(answer.inputs) : handToExplorer(file)),
    ),
  );
  onChange(() => {
    imports.cancel();
    fill($("file-problem"));
  });
}

function handToExplorer(file) {
  $("to-explorer").click();
  importFile(file);
}

/**
 * Anything but an export goes to the service as it is, to be read under the API's input rules.
 * It gives nothing for a file that belongs in the other view.
 */
async function open(file, signal) {
  const text = await textOf(file);
  const saved = parsed(text);
  if (isForExplorer(file, text)) return null;
  const version = saved?.format_version ?? service.exportVersion;
  if (version !== service.exportVersion) {
    throw new Problem(
      `Its format_version is ${JSON.stringify(version)}; this page reads version ${service.exportVersion}.`,
    );
  }
  if (isForeign(saved?.inputs ?? saved)) {
    throw new Problem("The file holds no scenario. Choose one that Export JSON made.");
  }
  return post("simulate?page_size=1", saved?.inputs ?? withoutNotes(saved) ?? file, { signal });
}

/** It gives nothing for a file that has none, which can then be sent as it is. */
function withoutNotes(saved) {
  if (!isObject(saved) || !NOTES.some((name) => name in saved)) return null;
  return Object.fromEntries(Object.entries(saved).filter(([name]) => !NOTES.includes(name)));
}

/** Such as a package.json. A file with a few misspelled names is better told which they are. */
function isForeign(saved) {
  const names = isObject(saved) ? Object.keys(withoutNotes(saved) ?? saved) : [];
  if (isObject(saved) && !names.length) return true; // It would only reset the scenario.
  return names.length > MOST_MISSPELLED && !names.some((name) => name in raceOf(saved).fields);
}
