// The guard as steps. It starts as the chosen guard's, and the first edit makes it the user's own.

import { builtIn, isObject, raceOf, valueOf } from "./catalog.js";
import { $, button, h } from "./dom.js";
import { control, field } from "./fields.js";
import { inFormWords } from "./phrasing.js";
import { change, scenario } from "./store.js";
import { spaced } from "./words.js";

const LISTS = { steps: "In the write transaction", trigger: "In a trigger on the credits" };

/** The guard as an object with steps as objects, however the scenario gives it. */
function ownGuard() {
  const given = valueOf(scenario, "guard");
  const { name: _, ...copy } = builtIn(scenario, given)?.guard ?? {};
  const guard = Array.isArray(given) ? { steps: given } : isObject(given) ? { ...given } : copy;
  for (const list of listNames()) {
    guard[list] = [guard[list] ?? []].flat().map((step) => (isObject(step) ? step : { step }));
  }
  return guard;
}

const listNames = () => Object.keys(LISTS).filter((name) => name in raceOf(scenario).guardFields);
const edit = (fields, source) => change({ guard: { ...ownGuard(), ...fields } }, source);

export function stepEditor() {
  const guard = ownGuard();
  const settings = Object.entries(raceOf(scenario).guardFields).filter(
    ([name]) => !(name in LISTS),
  );
  const setting = ([name, schema]) => {
    const set = (value, source) => edit({ [name]: value }, source);
    return field(`guard.${name}`, schema, guard[name], set, { label: `Guard's ${spaced(name)}` });
  };
  return [listNames().map((list) => stepList(list, guard[list])), settings.map(setting)];
}

function stepList(list, steps) {
  const kinds = raceOf(scenario).steps.filter((kind) => list === "steps" || kind.in_trigger);
  const picker = h(
    "select",
    { id: `${list}-kind`, "aria-label": `Step to add ${LISTS[list].toLowerCase()}` },
    kinds.map(({ step, description }) =>
      h("option", { value: step, title: description }, spaced(step)),
    ),
  );
  const add = () => edit({ [list]: [...ownGuard()[list], { step: picker.value }] });
  const hasRoom = steps.length < raceOf(scenario).guardFields[list].maxItems;
  return [
    h("h3", {}, LISTS[list]),
    steps.length > 0 &&
      h(
        "ol",
        { class: "steps", id: `${list}-list` },
        steps.map((_, index) => stepItem(list, steps, index)),
      ),
    h(
      "div",
      { class: "bar adder" },
      picker,
      button({ id: `${list}-add`, enabled: hasRoom }, add, "Add step"),
    ),
  ];
}

function stepItem(list, steps, index) {
  const step = steps[index];
  const kind = raceOf(scenario).steps.find((each) => each.step === step.step);
  const name = spaced(String(step.step));
  const move = (way, to, sign) => {
    const swap = () => {
      const now = ownGuard()[list];
      edit({ [list]: now.with(index, now[to]).with(to, now[index]) });
      $(`${list}-${to}-${way}`).focus();
    };
    const naming = { id: `${list}-${index}-${way}`, "aria-label": `Move ${name} ${way}` };
    return button({ ...naming, class: "small", enabled: to in steps }, swap, sign);
  };
  const remove = () => {
    edit({ [list]: ownGuard()[list].toSpliced(index, 1) });
    $(`${list}-kind`).focus();
  };
  const options = (kind?.options ?? []).filter(({ type }) => list === "steps" || type === "choice");
  return h(
    "li",
    { class: "step", "data-path": `guard.${list}[${index}]` },
    h(
      "div",
      { class: "bar" },
      h("strong", {}, `${index + 1}. ${name}`),
      move("up", index - 1, "↑"),
      move("down", index + 1, "↓"),
      button({ class: "small", "aria-label": `Remove ${name}` }, remove, "✕"),
    ),
    h("p", { class: "hint" }, kind?.description),
    h(
      "div",
      { class: "options" },
      options.map((option) => stepOption(list, index, step, option)),
    ),
    h("p", { class: "fault" }),
  );
}

function stepOption(list, index, step, { name, description, type, choices }) {
  const set = (value, source) => {
    const now = ownGuard()[list];
    edit(
      { [list]: now.with(index, { ...now[index], [name]: value === false ? undefined : value }) },
      source,
    );
  };
  const schema = choices ? { enum: choices, default: choices[0] } : { type, default: null };
  const input = control(`${list}-${index}-${name}`, schema, step[name], set);
  return h(
    "label",
    { title: inFormWords(description) },
    type === "boolean" ? [input, spaced(name)] : [name, input],
  );
}
