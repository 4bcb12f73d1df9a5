// A failure, said briefly, with the ways on from it.

import { Latest } from "./api.js";
import { $, button, fill, h } from "./dom.js";
import { faultInWords, inFormWords } from "./phrasing.js";

const MOST_FAULTS = 2;

/**
 * `remedies` are buttons, each as {label, act}. One closes the message, unless it `keeps` it.
 * Without `words`, the problem is put into the words of the simulator's form.
 */
export function showProblem(holder, problem, { heading, words, remedies = [] } = {}) {
  const retry = problem.retry ? [{ label: "Try again", act: problem.retry }] : [];
  const actions = [...retry, ...remedies, { label: "Close", act: () => {} }];
  const actionButton = ({ label, act, keeps }) => {
    const closeAndAct = () => {
      if (!keeps) fill(holder);
      act();
    };
    return button({ class: "small" }, closeAndAct, label);
  };
  fill(
    holder,
    h("p", {}, heading && h("strong", {}, `${heading} `), words ?? summary(problem)),
    h("div", { class: "bar" }, actions.map(actionButton)),
  );
}

/** A line of requests whose failures are shown in the element with this id. */
export const requestsFor = (id, { heading, outlastsOutage } = {}) =>
  new Latest((problem) => showProblem($(id), problem, { heading }), {
    outlastsOutage,
    clearProblem: () => fill($(id)),
  });

function summary({ message, faults }) {
  if (!faults.length) return inFormWords(message);
  const named = faults.slice(0, MOST_FAULTS).map(faultInWords).join(" ");
  return faults.length > MOST_FAULTS ? `${named} There are more faults.` : named;
}
