// Whenever the scenario changes, simulate it, and show the answer or what stands in its way.

import { showAnswer, startGlance } from "./answer.js";
import { post } from "./api.js";
import { raceOf } from "./catalog.js";
import { $ } from "./dom.js";
import { encloses, showFaults } from "./fields.js";
import { showProblem } from "./messages.js";
import { panel } from "./panel.js";
import { placeName } from "./phrasing.js";
import { showTrace, startStepper } from "./stepper.js";
import { accept, change, lastValidScenario, onChange, scenario } from "./store.js";
import { fetchDrawing } from "./timeline.js";

const MOST_REMEDIES = 3;

export function startSimulation() {
  startGlance();
  startStepper();
  const { load } = panel("simulation", {
    holder: $("problem"),
    ask: (signal) =>
      Promise.all([post("simulate", scenario, { signal }), fetchDrawing(scenario, { signal })]),
    show: ([answer, drawing]) => {
      showFaults($("controls"), []);
      showAnswer(answer);
      showTrace(scenario, answer.trace, drawing);
      accept(answer.inputs);
    },
    explain,
  });
  onChange(load);
}

function explain(holder, problem) {
  showFaults($("controls"), problem.faults);
  const hasAnswer = Boolean($("result").className);
  if (!hasAnswer) $("result").textContent = "This scenario could not be run.";
  showProblem(holder, problem, {
    heading: hasAnswer && "The results are out of date.",
    remedies: remedies(problem.faults),
  });
}

/** A button for each refused part of the scenario, since a link can hold what no control shows. */
function remedies(faults) {
  if (!faults.length) return [];
  const isField = (name) => Object.hasOwn(raceOf(scenario).fields, name);
  return Object.keys(scenario)
    .filter((name) => !isField(name) || faults.some(({ field }) => encloses(name, field)))
    .slice(0, MOST_REMEDIES)
    .map((name) => ({
      label: isField(name) ? `Reset ${placeName(name)}` : `Drop "${name}"`,
      act: () => change({ [name]: getResetValue(name) }),
    }));
}

/** Return the field's last valid value, or undefined (the default) if that is the rejected one. */
function getResetValue(name) {
  const isRejected = JSON.stringify(lastValidScenario[name]) === JSON.stringify(scenario[name]);
  return isRejected ? undefined : lastValidScenario[name];
}
