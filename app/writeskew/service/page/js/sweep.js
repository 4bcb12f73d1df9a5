// The sweep's settings and its request.

import { post } from "./api.js";
import { raceName, raceOf, valueOf } from "./catalog.js";
import { $, fill, h } from "./dom.js";
import { field, showFaults } from "./fields.js";
import { showProblem } from "./messages.js";
import { lazyPanel } from "./panel.js";
import { inFormWords } from "./phrasing.js";
import { onChange, scenario } from "./store.js";
import { sweepCharts } from "./sweep-chart.js";
import { title, titleWithUnit } from "./words.js";

const POINTS = 30;
const SEEDS = 10;
const EVERY_GUARD = "every_guard";
const SHORTEST_RANGE = 10;

/** A gap of about one write time is where the guards first differ. */
const FIRST_RANGE = { field: "gap_ms", from: 0, to: 60, step: 2 };

let range = FIRST_RANGE;
let scope = EVERY_GUARD;
let metric;
let race;
let refresh;

export function startSweep() {
  onChange(() => {
    if (raceName(scenario) === race) return;
    race = raceName(scenario);
    range = FIRST_RANGE;
    [metric] = numericMetrics();
    showSettings();
  });
  refresh = lazyPanel("sweep", {
    inputs: () => [scenario, range, scope, metric],
    ask: (signal) => {
      const guards = scope === EVERY_GUARD ? raceOf(scenario).guards.map(({ name }) => name) : null;
      return post("sweep", { ...scenario, guards, vary: [range], seeds: SEEDS }, { signal });
    },
    show: (answer) => {
      showFaults($("sweep-controls"), []);
      const notes = h("p", { class: "override" }, inFormWords(answer.notes.join(" ")));
      fill($("sweep-chart"), notes, sweepCharts(answer, metric), footnote(answer));
    },
    explain: (holder, problem) => {
      showFaults($("sweep-controls"), problem.faults);
      showProblem(holder, problem);
    },
  });
}

function footnote({ series }) {
  const hasJitter = series[0].cells.some((cell) => "break_share" in cell);
  const shading = `The line is ${title(metric).toLowerCase()}; where it is shaded red, the guard broke`;
  const seeds = hasJitter ? ` with at least one of ${SEEDS} seeds` : "";
  const hasExcluded = series[0].cells.some((cell) => cell.starts_over_limit);
  const excluded = hasExcluded ? " In the grey area, the customer starts over the limit." : "";
  return h("p", { class: "hint" }, `${shading}${seeds}.${excluded}`);
}

const numericMetrics = () =>
  Object.entries(raceOf(scenario).metrics)
    .filter(([, { type }]) => type === "integer")
    .map(([name]) => name);

function setting(path, schema, value, set, label) {
  const update = (chosen, source) => {
    set(chosen);
    showFaults($("sweep-controls"), []);
    refresh(source);
  };
  return field(path, schema, value, update, { label, stacked: true });
}

function showSettings() {
  const choice = (names) => ({ enum: names, naming: titleWithUnit });
  const bounds = h("div", { class: "bounds" }, boundFields());
  const vary = (name) => {
    range = firstRange(name);
    fill(bounds, boundFields());
  };
  fill(
    $("sweep-controls"),
    setting("vary[0].field", choice(raceOf(scenario).sweepable), range.field, vary, "Vary"),
    bounds,
    setting("metric", choice(numericMetrics()), metric, (name) => (metric = name), "Plot"),
    setting("scope", choice([EVERY_GUARD, "this_guard"]), scope, (name) => (scope = name), "For"),
  );
}

const boundFields = () =>
  ["from", "to", "step"].map((name) =>
    setting(
      `vary[0].${name}`,
      { type: "integer" },
      range[name],
      (value) => (range = { ...range, [name]: value }),
    ),
  );

/** It has the scenario's own value in its middle. A time that is off or unset spans the race. */
function firstRange(name) {
  const schema = raceOf(scenario).fields[name];
  const { minimum, maximum } = schema.oneOf?.[0] ?? schema;
  const middle = amountOf(name) || (name.endsWith("_ms") ? raceLength() : 0);
  const to = Math.min(maximum, Math.max(SHORTEST_RANGE, 2 * middle));
  return { field: name, from: minimum, to, step: Math.ceil((to - minimum) / POINTS) };
}

const raceLength = () =>
  (amountOf("runs") - 1) * amountOf("gap_ms") + amountOf("think_ms") + amountOf("write_ms");

/** A list of runs counts as its length, and what is no number as 0. */
function amountOf(name) {
  const value = valueOf(scenario, name);
  return Array.isArray(value) ? value.length : Number(value) || 0;
}
