// The presets, one lesson at a time. The history keeps which lesson was opened, since several
// share a scenario. Its words show only while the scenario is still the lesson's.

import { isSame, presets } from "./catalog.js";
import { $, button, fill, h } from "./dom.js";
import { onChange, place, replace, scenario } from "./store.js";

const GROUPS = { tour: "One change at a time", field: "Mistakes from the field" };

/** It is -1 before any lesson is opened. */
const current = () => presets.findIndex(({ id }) => id === place.lesson);

export function startTour() {
  const option = (preset, index) => h("option", { value: index }, `${index + 1}. ${preset.title}`);
  fill(
    $("preset"),
    h("option", { value: -1, hidden: true }, "Your own scenario"),
    Object.entries(GROUPS).map(([group, label]) =>
      h(
        "optgroup",
        { label },
        presets.map((preset, index) => preset.group === group && option(preset, index)),
      ),
    ),
  );
  $("preset").onchange = ({ target }) => open(Number(target.value));
  $("previous-lesson").onclick = () => open(Math.max(current(), 0) - 1);
  $("next-lesson").onclick = () => open(current() + 1);
  $("broken").onclick = () => open(current());
  $("fixed").onclick = () => open(current(), "fixed");
  onChange(show);
}

function open(index, variant = "request") {
  const preset = presets.at(index % presets.length);
  replace(preset[variant], { lesson: preset.id });
}

function show() {
  const index = current();
  const preset = presets[index];
  const isBroken = isSame(preset?.request, scenario);
  const isFixed = isSame(preset?.fixed, scenario);
  $("preset").value = isBroken || isFixed ? index : -1;
  $("variants").hidden = !preset?.fixed;
  $("broken").ariaPressed = isBroken;
  $("fixed").ariaPressed = isFixed;
  if (!preset) fill($("lesson"), "Pick a lesson to see one thing change at a time.");
  else if (isFixed) fill($("lesson"), preset.fix);
  else if (isBroken) fill($("lesson"), preset.lesson);
  else {
    fill(
      $("lesson"),
      "You have changed the scenario. ",
      button({ class: "link" }, () => open(index), `Return to lesson ${index + 1}`),
    );
  }
}
