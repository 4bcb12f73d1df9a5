// Every guard on the scenario's workload.

import { post } from "./api.js";
import { isSame } from "./catalog.js";
import { $, button, fill, h, table } from "./dom.js";
import { lazyPanel } from "./panel.js";
import { inFormWords } from "./phrasing.js";
import { accepted, place, replace, scenario } from "./store.js";
import { amount, spaced, title, VERDICT_SIGNS } from "./words.js";

const COSTS = ["total_lock_wait_ms", "retries", "valid_requests_lost"];
const COLUMNS = [
  ["Guard"],
  ["This timing"],
  ["Every timing"],
  ["A writer skips it"],
  ...COSTS.map((name) => [title(name), "number"]),
];

/** The service adds a row for the scenario's own steps. Shelved ones keep theirs in this way. */
function workload() {
  const hasOwnSteps = typeof scenario.guard === "object";
  return hasOwnSteps ? scenario : { ...scenario, guard: place.shelvedGuard };
}

export const startCompare = () =>
  lazyPanel("compare", {
    inputs: () => [scenario, place.shelvedGuard],
    ask: (signal) => post("compare", workload(), { signal }),
    show,
  });

/** Run just what the row ran, which has no order and no guards of single runs. */
function choose(compared, guard) {
  if ($("comparison").closest("[data-stale]")) {
    // The row is for older inputs, so only its guard is taken. Later edits are kept.
    compared = workload();
    if (typeof guard === "object") guard = compared.guard ?? guard;
  }
  const shelvedGuard = typeof compared.guard === "object" ? compared.guard : undefined;
  replace({ ...compared, guard }, { ...place, shelvedGuard });
}

const signed = (sign, text) => h("span", { class: sign }, text);

function holding(held) {
  if (held === null) return signed("unknown", "Not known");
  return held ? signed("held", "Holds") : signed("broken", "Breaks");
}

function show({ rows, notes, recommendation, inputs }) {
  const cells = ({ guard, definition, metrics, verdict, caveat, survives_bypass }, index) => [
    [
      button(
        { id: `use-guard-${index}`, class: "link" },
        () => choose(inputs, definition),
        spaced(guard),
      ),
      guard === recommendation.guard && h("span", { class: "badge" }, "Recommended"),
    ],
    holding(metrics?.invariant_held ?? null),
    [
      signed(VERDICT_SIGNS[verdict], title(verdict)),
      caveat && h("p", { class: "hint" }, inFormWords(caveat)),
    ],
    "back_office" in inputs ? holding(survives_bypass) : "–",
    ...COSTS.map((name) => (metrics ? amount(name, metrics[name]) : "–")),
  ];
  const isCurrent = (index) => isSame({ ...inputs, guard: rows[index].definition }, accepted);
  fill($("recommendation"), inFormWords([recommendation.reason, ...notes].join(" ")));
  fill($("comparison"), table(COLUMNS, rows.map(cells), isCurrent), assumptions(rows));
}

/** Each assumption once, with the guards that it is for. A counterexample needs none. */
function assumptions(rows) {
  const judged = rows.filter(({ verdict }) => verdict !== "unsafe");
  const worded = (assumption) => {
    const own = judged.filter((row) => row.assumptions.includes(assumption));
    const names = own.map(({ guard }) => spaced(guard)).join(", ");
    return own.length < judged.length ? `${assumption} (${names})` : assumption;
  };
  const all = [...new Set(judged.flatMap((row) => row.assumptions))];
  return (
    all.length > 0 &&
    h("p", { class: "hint" }, inFormWords(["The verdicts assume:", ...all.map(worded)].join(" ")))
  );
}
