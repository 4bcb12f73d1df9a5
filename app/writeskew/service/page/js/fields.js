// Controls made from the spec's schemas, and the service's refusals shown beside them.
// Nothing is validated here: what was typed is sent, and the service says what is wrong with it.

import { button, fill, h } from "./dom.js";
import { faultInWords, inFormWords } from "./phrasing.js";
import { spaced, titleWithUnit } from "./words.js";

const ARROW_STEPS = { ArrowUp: 1, ArrowDown: -1 };

/** `set` gets the value (undefined for none) and the control. */
export function control(id, schema, value, set) {
  const type = [schema.type].flat()[0];
  if (schema.enum) return choice(id, schema, value ?? schema.default, set);
  if (type === "boolean") {
    const onchange = ({ target }) => set(target.checked, target);
    return h("input", { id, type: "checkbox", checked: value === true, onchange });
  }
  const isOptional = schema.default === null;
  const read = type === "integer" ? wholeNumber : String;
  // Even a number is typed as text, since a browser's number field drops the "s" of "3s" unseen.
  const input = h("input", {
    id,
    type: "text",
    inputmode: type === "integer" && "numeric",
    autocomplete: "off",
    value: value === undefined ? schema.default : written(value),
    placeholder: isOptional && "auto",
    oninput: () => set(isOptional && !input.value.trim() ? undefined : read(input.value), input),
  });
  if (type === "integer") input.onkeydown = (event) => stepByArrow(event, schema);
  return input;
}

const written = (value) => (value && typeof value === "object" ? JSON.stringify(value) : value);

/** It may have commas, as the page's own figures do. Anything else stays text, to be refused. */
function wholeNumber(typed) {
  const text = typed.trim();
  return /^-?(\d{1,15}|[1-9]\d{0,2}(,\d{3})+)$/.test(text)
    ? Number(text.replaceAll(",", ""))
    : text;
}

function stepByArrow(event, { minimum = 0, maximum = Infinity }) {
  const { key, target } = event;
  const value = wholeNumber(target.value);
  if (!(key in ARROW_STEPS) || typeof value !== "number") return;
  event.preventDefault();
  target.value = Math.max(minimum, Math.min(value + ARROW_STEPS[key], maximum));
  target.oninput();
}

function choice(id, schema, value, set) {
  const values =
    schema.enum.includes(value) || value == null ? schema.enum : [...schema.enum, value];
  const option = (each) => {
    const selected = each === value;
    if (typeof each !== "string")
      return h("option", { value: "", selected }, each === null ? "auto" : "own steps");
    return h("option", { value: each, selected }, (schema.naming ?? spaced)(each));
  };
  const onchange = ({ target }) => set(values[target.selectedIndex] ?? undefined, target);
  return h("select", { id, onchange }, values.map(option));
}

/** A labelled control. `path` is the field as the service's refusals name it. */
export function field(
  path,
  schema,
  value,
  set,
  { label, stacked = schema.enum || schema.type === "string" } = {},
) {
  const id = `field-${path}`;
  const input = control(id, schema, value, set);
  input.setAttribute("aria-describedby", `${id}-hint ${id}-override ${id}-fault`);
  return h(
    "div",
    { class: stacked ? "field stacked" : "field", "data-path": path },
    h("label", { for: id }, label ?? titleWithUnit(path.split(".").pop())),
    input,
    schema.description &&
      h("p", { id: `${id}-hint`, class: "hint" }, inFormWords(schema.description)),
    h("p", { id: `${id}-override`, class: "override" }),
    h("p", { id: `${id}-fault`, class: "fault" }),
  );
}

/** Say at each field what overrides it. */
export function showOverrides(root, overrides) {
  const worded = ({ message, remedy }) => [
    `${message} `,
    remedy && [button({ class: "link" }, remedy.act, remedy.label), " "],
  ];
  for (const note of root.querySelectorAll(".override")) {
    const { path } = note.parentElement.dataset;
    fill(note, overrides.filter(({ field }) => field === path).map(worded));
  }
}

/** Put each fault at the nearest enclosing field on show. */
export function showFaults(root, faults) {
  for (const note of root.querySelectorAll("[data-path] > .fault")) note.textContent = "";
  for (const input of root.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
  const holders = [...root.querySelectorAll("[data-path]")];
  holders.sort((a, b) => b.dataset.path.length - a.dataset.path.length);
  for (const fault of faults) {
    const holder = holders.find((each) => encloses(each.dataset.path, fault.field));
    if (!holder) continue;
    const isExact = holder.dataset.path === fault.field;
    const words = isExact ? inFormWords(fault.message) : faultInWords(fault);
    holder.querySelector(":scope > .fault").textContent += `${words} `;
    holder.querySelector(":scope > :is(input, select)")?.setAttribute("aria-invalid", true);
    holder.closest("details")?.setAttribute("open", "");
  }
}

export const encloses = (outer, path) =>
  path === outer || [".", "["].some((joint) => path.startsWith(outer + joint));
