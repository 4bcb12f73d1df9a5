// What the service says about itself: fields from its spec, guards, steps and presets.

import { get } from "./api.js";

/** By name: {fields, runFields, guardFields, metrics, sweepable, guards, steps}. */
export const races = {};
export const presets = [];
export const service = { defaultRace: "", exportVersion: 0 };

export async function loadCatalog() {
  const [spec, guards, listed] = await Promise.all(["openapi.json", "guards", "presets"].map(get));
  const named = (part) => spec.components.schemas[part.$ref?.split("/").pop()];
  // A set of choices that fields share has a name in the spec. A control needs it spelled out.
  const withChoices = (field) => {
    const [form, other] = field.oneOf ?? [field];
    const choices = named(form)?.enum;
    if (!choices || (other && other.type !== "null")) return field;
    return { ...field, type: "string", enum: other ? [...choices, null] : choices };
  };
  const resolve = (part) =>
    Object.fromEntries(
      Object.entries(named(part).properties).map(([name, field]) => [name, withChoices(field)]),
    );
  const shapes = (holder) => holder.content["application/json"].schema.oneOf.map(resolve);
  const { requestBody, responses } = spec.paths["/export"].post;

  shapes(requestBody).forEach((fields, index) => {
    const name = fields.scenario.const;
    const exported = shapes(responses[200])[index];
    const { vary } = shapes(spec.paths["/sweep"].post.requestBody)[index];
    races[name] = {
      fields,
      runFields: resolve(fields.runs.oneOf.find((form) => form.items).items),
      guardFields: resolve(fields.guard.oneOf.find((form) => named(form)?.properties)),
      metrics: resolve(exported.metrics.allOf?.[0] ?? exported.metrics),
      sweepable: resolve(vary.items).field.enum,
      ...guards[name],
    };
    service.defaultRace ||= fields.scenario.default;
    [service.exportVersion] = exported.format_version.examples;
  });
  presets.push(...listed.presets);
}

/** An address may name no race at all. The service will say so; meanwhile the default one shows. */
export const raceName = (scenario) =>
  Object.hasOwn(races, scenario.scenario) ? scenario.scenario : service.defaultRace;

export const raceOf = (scenario) => races[raceName(scenario)];

export const valueOf = (scenario, name) => scenario[name] ?? raceOf(scenario).fields[name]?.default;

export const builtIn = (scenario, name) =>
  raceOf(scenario).guards.find((guard) => guard.name === name);

/** The same scenario without its defaults, and with its fields in the spec's order. */
export function essence(scenario) {
  const { fields } = raceOf(scenario);
  const names = new Set([...Object.keys(fields), ...Object.keys(scenario)]);
  const entries = [...names].map((name) => [name, scenario[name]]);
  const kept = Object.fromEntries(
    entries.filter(([name, value]) => value !== undefined && value !== fields[name]?.default),
  );
  if (Array.isArray(kept.runs)) kept.runs = kept.runs.map(withoutNulls);
  return kept;
}

export const isSame = (one, other) =>
  Boolean(one) && JSON.stringify(essence(one)) === JSON.stringify(essence(other));

/** The first preset that has this scenario, broken or fixed. */
export const lessonWith = (scenario) =>
  presets.find(({ request, fixed }) => isSame(request, scenario) || isSame(fixed, scenario));

export const isObject = (value) => value?.constructor === Object;

const withoutNulls = (run) =>
  isObject(run)
    ? Object.fromEntries(Object.entries(run).filter(([, value]) => value != null))
    : run;
