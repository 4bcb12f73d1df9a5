// Asking the service to explore, which may take a while and may have to wait its turn.

import { Busy, post, Problem, RESPONSE_TIMEOUT_SECONDS } from "../api.js";
import { button, fill, h } from "../dom.js";
import { number } from "../words.js";
import { withReport } from "./report.js";

/** MAX_PAGE_SIZE in limits.py. */
const PAGE_SIZE = 1000;
/** A longer counterexample would exceed MAX_REPORT_PARTS in limits.py. */
const MOST_STEPS = 2000;
const SECOND_MS = 1000;
const QUEUED = "The service is busy with other explorations. The page keeps asking for a turn.";

/**
 * While it lasts, `holder` says what it is `doing` and for how long, and has a button that calls
 * `stop`. The service ends an exploration whose request is aborted.
 */
export async function explore(body, { holder, doing, mostSeconds, stop, signal }) {
  const words = h("span", { role: "status" }, doing);
  const clock = h("span", { class: "muted", "aria-hidden": true });
  const line = h("div", { class: "bar waiting" }, words, clock, button({}, stop, "Stop"));
  const say = (text, time = "") => {
    if (words.textContent !== text) words.textContent = text; // A screen reader says each change.
    clock.textContent = time;
  };
  signal.addEventListener("abort", () => line.remove());
  fill(holder, line);
  while (true) {
    let seconds = 0;
    const tick = () => say(doing, `${++seconds} s of at most ${mostSeconds} s`);
    const ticking = setInterval(tick, SECOND_MS);
    const outcome = await ask(body, signal, mostSeconds).catch((error) => error);
    clearInterval(ticking);
    if (!(outcome instanceof Busy)) {
      line.remove();
      if (outcome instanceof Error) throw outcome;
      return outcome;
    }
    say(QUEUED);
    await new Promise((resume) => setTimeout(resume, outcome.retryAfterS * SECOND_MS));
  }
}

async function ask(body, signal, mostSeconds) {
  const options = { signal, timeoutSeconds: mostSeconds + RESPONSE_TIMEOUT_SECONDS };
  const answer = await post(`explore?page_size=${PAGE_SIZE}`, body, options);
  if (answer.trace.total > MOST_STEPS) {
    throw new Problem(
      `${answer.summary} That order has ${number(answer.trace.total)} steps, which is more ` +
        "than this page shows. Run the command to see them.",
    );
  }
  const replay = { ...body, order: answer.order, suggest: false };
  for (let page = 2; page <= answer.trace.total_pages; page++) {
    const next = await post(`explore?page_size=${PAGE_SIZE}&page=${page}`, replay, options);
    if (next.trace.total !== answer.trace.total) {
      throw new Problem(`${answer.summary} Its replay took other steps. Run the command instead.`);
    }
    answer.counterexample.steps.push(...next.counterexample.steps);
  }
  return withReport(answer, signal);
}
