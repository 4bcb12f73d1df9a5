// Which controls do less than they seem to, because another part of the scenario overrides them.

import { builtIn, isObject, raceOf, valueOf } from "./catalog.js";
import { change, scenario } from "./store.js";
import { number, spaced, title } from "./words.js";

/** For each control, the setting of a single run that overrides it. */
const RUNS_OWN = {
  guard: "guard",
  "guard.isolation": "isolation",
  isolation: "isolation",
  gap_ms: "start_ms",
  think_ms: "think_ms",
  write_ms: "write_ms",
  customers: "customer",
};

/** For each control, the one that must be on for it to have any effect. */
const NEEDS = {
  back_office_at_ms: "back_office",
  seed: "jitter_ms",
  max_redispatches: "run_timeout_ms",
  run_timeout_ms: "max_redispatches",
  retry_backoff_ms: "retries",
};

/** Each is {field, message}, and may have a `remedy` of {label, act}. */
export const overrides = () => [...byIsolation(), ...bySingleRuns(), ...byOrder(), ...byNeeds()];

function byIsolation() {
  const { isolation } = scenario;
  const given = valueOf(scenario, "guard");
  const guard = builtIn(scenario, given)?.guard ?? given;
  const own = guard.isolation ?? raceOf(scenario).guardFields.isolation.default;
  if (typeof isolation !== "string" || isolation === own) return [];
  const [level, ownLevel] = [isolation, String(own)].map(spaced);
  const message = `Isolation is set to ${level}, which overrides the guard's ${ownLevel}.`;
  const remedy = { label: "Use the guard's level", act: () => change({ isolation: undefined }) };
  return ["guard", "guard.isolation", "isolation"].map((field) => ({ field, message, remedy }));
}

function bySingleRuns() {
  const runs = Array.isArray(scenario.runs) ? scenario.runs : [];
  return Object.entries(RUNS_OWN).flatMap(([field, own]) => {
    const hasOwn = (run) => isObject(run) && own in run;
    const count = runs.filter(hasOwn).length;
    if (!count) return [];
    const who =
      count > 1
        ? `${number(count)} runs have their`
        : `Run ${number(runs.findIndex(hasOwn) + 1)} has its`;
    return { field, message: `${who} own ${title(own).toLowerCase()}, under Single runs.` };
  });
}

function byOrder() {
  if (!("order" in scenario)) return [];
  const message = "Order, under Workload, overrides this until its moves run out.";
  const remedy = { label: "Clear the order", act: () => change({ order: undefined }) };
  return ["gap_ms", "think_ms", "write_ms"].map((field) => ({ field, message, remedy }));
}

const byNeeds = () =>
  Object.entries(NEEDS)
    .filter(([field, needed]) => field in scenario && !valueOf(scenario, needed))
    .map(([field, needed]) => ({ field, message: `It has no effect without ${title(needed)}.` }));
