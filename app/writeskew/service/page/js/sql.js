// The statements that the scenario's runs send, and the schema that they need.

import { post } from "./api.js";
import { builtIn, valueOf } from "./catalog.js";
import { $, fill, h } from "./dom.js";
import { openRace } from "./explorer/race.js";
import { listing } from "./listing.js";
import { requestsFor } from "./messages.js";
import { lazyPanel } from "./panel.js";
import { onChange, scenario } from "./store.js";
import { number, spaced } from "./words.js";

export function startSql() {
  lazyPanel("sql", { ask: (signal) => post("guards/sql", scenario, { signal }), show });
  const raceFiles = requestsFor("race-file-problem", { heading: "Not opened." });
  $("to-race-file").onclick = () =>
    raceFiles.run(
      (signal) => post("export?format=race", scenario, { signal, read: "text" }),
      openRace,
    );
  onChange(() => {
    raceFiles.cancel();
    fill($("race-file-problem"));
  });
}

function show({ schema_text, guards }) {
  const holdsWhen = builtIn(scenario, valueOf(scenario, "guard"))?.holds_when;
  const users = ({ runs }) =>
    guards.length > 1
      ? ` · run ${runs[0]}${runs.length > 1 ? ` and ${number(runs.length - 1)} more` : ""}`
      : "";
  fill(
    $("listings"),
    holdsWhen && h("p", { class: "muted" }, h("strong", {}, "When it holds: "), holdsWhen),
    h("p", { class: "muted" }, "To try it, paste the schema into psql, and then the guard."),
    guards.map((guard) =>
      listing(`Guard: ${spaced(guard.name)}${users(guard)}`, guard.sql_text, "Copy SQL"),
    ),
    listing("Schema", schema_text, "Copy schema"),
    [...new Set(guards.map((guard) => guard.refund_text))]
      .filter(Boolean)
      .map((text) => listing("Refund", text, "Copy refund")),
  );
}
