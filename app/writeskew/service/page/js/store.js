// The scenario being edited, kept in step with the address and the browser's history.

import { fromAddress, toAddress } from "./address.js";
import { essence, lessonWith } from "./catalog.js";
import { isTyped } from "./dom.js";

/** Keystrokes in one field make one step of history, until a pause this long or Enter. */
const PAUSE_MS = 1000;

export let scenario = {};

/** The scenario with its defaults filled in, or null until the service has run it. */
export let accepted = null;

/** The latest scenario that the service accepted since the address was read, or {}. */
export let lastValidScenario = {};

/**
 * What the history keeps beside the address: `lesson`, the id of the tour's last opened lesson,
 * and `shelvedGuard`, the user's own steps while a row of the comparison stands in for them.
 */
export let place = {};

const changeListeners = [];
const acceptListeners = [];
let typing = null;

/** A listener gets the control that made the change, if one did. */
export const onChange = (listener) => changeListeners.push(listener);
export const onAccept = (listener) => acceptListeners.push(listener);

const placeOf = (opened) => ({ lesson: lessonWith(opened)?.id });

export function replace(next, nextPlace = placeOf(next), source = null) {
  const isSamePlace = JSON.stringify(nextPlace) === JSON.stringify(place);
  scenario = essence(next);
  place = nextPlace;
  const address = toAddress(scenario);
  if (!isSamePlace || address !== location.pathname + location.search + location.hash) {
    const continues = typing?.source === source && Date.now() - typing.at < PAUSE_MS;
    history[continues ? "replaceState" : "pushState"](place, "", address);
    typing = isTyped(source) ? { source, at: Date.now() } : null;
  }
  announce(source);
}

addEventListener("change", () => (typing = null));

export const change = (fields, source) => replace({ ...scenario, ...fields }, place, source);

export function readAddress() {
  scenario = essence(fromAddress());
  place = history.state ?? placeOf(scenario);
  lastValidScenario = {};
  typing = null;
  announce(null);
}

/** An address may say "Quota Row". The controls need the name as the service spells it back. */
export function accept(inputs) {
  const misspelled = Object.keys(scenario).filter(
    (name) => typeof scenario[name] === "string" && scenario[name] !== inputs[name],
  );
  if (misspelled.length) {
    const spelled = Object.fromEntries(misspelled.map((name) => [name, inputs[name]]));
    history.replaceState(history.state, "", toAddress({ ...scenario, ...spelled }));
    return readAddress();
  }
  accepted = inputs;
  lastValidScenario = scenario;
  for (const listener of acceptListeners) listener();
}

function announce(source) {
  accepted = null;
  for (const listener of changeListeners) listener(source);
}
