// The race file being edited, kept in step with the address and the browser's history.

import { $ } from "../dom.js";
import { Editor } from "../editor/editor.js";
import { go } from "../views.js";

const DEFAULT_ISOLATION = "read_committed";

export const editor = new Editor($("race-text"), $("race-lines"));

/** The body of POST /explore for what is on screen. */
export const request = () => ({
  race: $("race-text").value,
  isolation: $("race-isolation").value,
  max_switches: $("race-max-switches").value ? Number($("race-max-switches").value) : undefined,
});

/** Return the [name, value] pairs of the options that differ from their defaults. */
export const listOptions = ({ isolation, max_switches }) =>
  Object.entries({ isolation, max_switches }).filter(
    ([, value]) => value != null && value !== DEFAULT_ISOLATION,
  );

/** The text goes after the #, which no server sees. */
export function addressOf(body) {
  const pairs = [["view", "sql"], ...listOptions(body), ["race", body.race]];
  return `${location.pathname}#${new URLSearchParams(pairs)}`;
}

/** `race` is null if the address holds no text. */
export function fromAddress() {
  const pairs = new URLSearchParams(location.hash.slice(1));
  return {
    race: pairs.get("race"),
    isolation: pairs.get("isolation") ?? DEFAULT_ISOLATION,
    maxSwitches: pairs.get("max_switches") ?? "",
  };
}

/** Put another text in the editor, from either view. Back returns to what was there. */
export const openRace = (race, options) => go(addressOf({ ...options, race }));
