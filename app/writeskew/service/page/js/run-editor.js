// Runs with settings of their own. One is on show at a time, so 10,000 cost no more than two.

import { isObject, raceOf, valueOf } from "./catalog.js";
import { button, fill, h } from "./dom.js";
import { field } from "./fields.js";
import { change, lastValidScenario, scenario } from "./store.js";
import { number } from "./words.js";

let chosen = 0;

const countSchema = () =>
  raceOf(scenario).fields.runs.oneOf.find((form) => form.type === "integer");
const isCount = (value) => Number.isInteger(value) && value >= 1 && value <= countSchema().maximum;
const resized = (runs, length) => Array.from({ length }, (_, index) => runs[index] ?? {});

function listedRuns() {
  const runs = valueOf(scenario, "runs");
  return Array.isArray(runs) ? runs : resized([], isCount(runs) ? runs : 0);
}

export function runCountField() {
  // Held while the number is typed, so that the 1 on the way to 12 drops no run's settings.
  const { runs } = scenario;
  const isList = Array.isArray(runs);
  const schema = {
    ...countSchema(),
    default: valueOf({ ...scenario, runs: null }, "runs"),
    description: "How many runs race.",
  };
  const validRuns = isList || isCount(runs ?? 1) ? runs : lastValidScenario.runs;
  const set = (count, source) => {
    const keepsSettings = Array.isArray(validRuns) && isCount(count);
    change({ runs: keepsSettings ? resized(validRuns, count) : count }, source);
  };
  return field("runs", schema, isList ? runs.length : runs, set);
}

export function runEditor() {
  const { length } = listedRuns();
  if (!length) return h("p", { class: "hint" }, "Give a valid number of runs first.");
  chosen = Math.min(chosen, length - 1);
  const settings = h("div", { class: "fields" }, runFields());
  const choose = (run, input) => {
    const exists = Number.isInteger(run) && run >= 1 && run <= length;
    if (exists) chosen = run - 1;
    input.ariaInvalid = !exists;
    const advice = `There is no such run. Choose one from 1 to ${number(length)}.`;
    fill(settings, exists ? runFields() : h("p", { class: "fault", role: "alert" }, advice));
  };
  const picker = {
    type: "integer",
    minimum: 1,
    maximum: length,
    description: `From 1 to ${number(length)}.`,
  };
  return [
    field("chosen_run", picker, chosen + 1, choose, { label: "Run to edit" }),
    settings,
    button({ id: "runs-alike" }, () => change({ runs: length }), "Make all runs alike"),
  ];
}

function runFields() {
  const index = chosen;
  const run = listedRuns()[index];
  return Object.entries(raceOf(scenario).runFields).map(([name, schema]) => {
    const set = (value, source) => {
      const runs = listedRuns();
      change({ runs: runs.with(index, { ...runs[index], [name]: value }) }, source);
    };
    const shape = name === "guard" ? runGuards(schema) : schema;
    const label = `Run ${index + 1}: ${name.replace(/_ms$/, " (ms)")}`;
    return field(`runs[${index}].${name}`, shape, isObject(run) ? run[name] : null, set, { label });
  });
}

function runGuards({ description }) {
  const names = raceOf(scenario)
    .guards.filter((guard) => !guard.lives_in_schema)
    .map(({ name }) => name);
  return { enum: [null, ...names], default: null, description };
}
