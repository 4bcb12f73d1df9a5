// The service's sentences speak of JSON. Here they are put into the words of the form.

import { races } from "./catalog.js";
import { spaced, title } from "./words.js";

const isField = (name) => Object.values(races).some(({ fields }) => Object.hasOwn(fields, name));

/** The names that the form offers in its lists, and the fields of a single run. */
const listedNames = () =>
  Object.entries(races).flatMap(([race, { fields, runFields, guards, steps }]) => [
    race,
    ...Object.values(fields).flatMap((field) => field.enum ?? []),
    ...Object.keys(runFields),
    ...guards.map(({ name }) => name),
    ...steps.map(({ step }) => step),
  ]);

const REWORDINGS = [
  [/ Allowed here: .*/, ""],
  [/Got "";/, "It is empty;"],
  [/with "scenario": "(\w+)"/, "to the race $1"],
  [/\bNull\b/g, "Empty"],
  [/ is false\b/, " is off"],
  [/`/g, ""],
];

/** What stands in quotes is the user's own text, and stays as it is. So do PostgreSQL's names. */
export function inFormWords(text) {
  const reworded = REWORDINGS.reduce((sofar, [from, to]) => sofar.replace(from, to), text);
  return reworded.replace(/"[^"]*"|\w+_\w+/g, (name) => {
    if (isField(name)) return title(name);
    return listedNames().includes(name) ? spaced(name.replace(/_ms$/, "")) : name;
  });
}

const ITEMS = { runs: "run", steps: "step", trigger: "trigger step", order: "move" };

/** "runs[1].think_ms" is "Run 2, think (ms)". A name that is no field's is quoted as it came. */
export function placeName(path) {
  if (path === "scenario") return "Race";
  if (path.startsWith("vary[0].")) return title(path.split(".").pop());
  if (!isField(path.split(/[.[]/)[0])) return `"${path}"`;
  const parts = path.split(".").map((part) => {
    const [, list, index] = part.match(/^(\w+)\[(\d+)\]$/) ?? [];
    return list ? `${ITEMS[list]} ${Number(index) + 1}` : part.replace(/_ms$/, " (ms)");
  });
  return title(parts.join(", "));
}

export const faultInWords = ({ field, message }) =>
  (field && `${placeName(field)}: `) + inFormWords(message);
