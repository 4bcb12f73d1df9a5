// The scenario's form: the main fields in view, and the rest folded.

import { parsed } from "./address.js";
import { builtIn, raceName, raceOf, races, valueOf } from "./catalog.js";
import { $, fill, h } from "./dom.js";
import { field, showOverrides } from "./fields.js";
import { overrides } from "./overrides.js";
import { inFormWords } from "./phrasing.js";
import { runCountField, runEditor } from "./run-editor.js";
import { stepEditor } from "./step-editor.js";
import { change, onChange, place, replace, scenario } from "./store.js";
import { title } from "./words.js";

const MAIN = [
  "scenario",
  "guard",
  "runs",
  "gap_ms",
  "think_ms",
  "write_ms",
  "limit",
  "existing_credits",
  "back_office",
];
const ISOLATION = ["isolation", "retries", "retry_backoff_ms"];
const TIMEOUTS = [
  "lock_timeout_ms",
  "deadlock_timeout_ms",
  "run_timeout_ms",
  "max_redispatches",
  "idempotency_key",
];

/** Whatever has no other place, so that a field new to the API appears by itself. */
const others = () =>
  Object.keys(raceOf(scenario).fields).filter(
    (name) => ![...MAIN, ...ISOLATION, ...TIMEOUTS].includes(name),
  );

const SPECIAL = { scenario: raceSwitch, guard: guardField, runs: runCountField, order: orderField };

export function startControls() {
  const main = h("div", { class: "fields" });
  const folds = [
    listFold("Isolation and retries", () => ISOLATION),
    fold("Own steps", stepEditor, () => typeof scenario.guard === "object" && "in use"),
    fold("Single runs", runEditor, () => Array.isArray(scenario.runs) && "in use"),
    listFold("Timeouts", () => TIMEOUTS),
    listFold("Workload", others),
  ];
  fill(
    $("controls"),
    main,
    folds.map(({ element }) => element),
  );
  onChange((source) => {
    refill(main, () => fieldsNamed(MAIN), source);
    for (const { update } of folds) update(source);
    showOverrides($("controls"), overrides());
  });
  $("reset").onclick = () => replace({});
}

function fold(name, content, status) {
  const note = h("span");
  const body = h("div", { class: "fields" });
  const update = (source) => {
    note.textContent = status() || "";
    refill(body, content, source);
  };
  return { element: h("details", {}, h("summary", {}, name, note), body), update };
}

function listFold(name, names) {
  const changed = () => names().filter((each) => each in scenario).length;
  return fold(
    name,
    () => fieldsNamed(names()),
    () => changed() && `${changed()} changed`,
  );
}

/** The edited control's part is left alone, which keeps a caret, or a list's type-ahead. */
function refill(part, content, source) {
  if (!part.contains(source)) fill(part, content());
}

function fieldsNamed(names) {
  const { fields } = raceOf(scenario);
  const ordinary = (name) =>
    field(name, fields[name], scenario[name], (value, source) => change({ [name]: value }, source));
  return names.filter((name) => name in fields).map((name) => (SPECIAL[name] ?? ordinary)(name));
}

function raceSwitch() {
  const option = (name) =>
    h(
      "button",
      {
        id: `race-${name}`,
        type: "button",
        "aria-pressed": String(name === raceName(scenario)),
        onclick: () =>
          name !== (scenario.scenario ?? raceName(scenario)) &&
          replace({ scenario: name }, { lesson: place.lesson }),
      },
      title(name),
    );
  return h(
    "div",
    { class: "segments", role: "group", "aria-label": "Race" },
    Object.keys(races).map(option),
  );
}

function guardField() {
  const guard = valueOf(scenario, "guard");
  const ownSteps = typeof guard === "object" ? guard : place.shelvedGuard;
  const about = (chosen) =>
    builtIn(scenario, chosen)?.description ?? "The guard that is written under Own steps.";
  const schema = {
    enum: [...raceOf(scenario).guards.map(({ name }) => name), ...(ownSteps ? [ownSteps] : [])],
    description: about(guard),
  };
  return field("guard", schema, guard, (chosen, source) => {
    fill($("field-guard-hint"), inFormWords(about(chosen)));
    change({ guard: chosen }, source);
  });
}

function orderField() {
  const schema = {
    type: "string",
    default: null,
    description: `${raceOf(scenario).fields.order.description} As JSON.`,
  };
  const set = (text, source) => change({ order: text && parsed(text) }, source);
  return field("order", schema, scenario.order, set);
}
