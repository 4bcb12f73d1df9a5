// Exploring the text in the editor: the verdict first, and then the search for fixes.

import { Latest } from "../api.js";
import { $, button, fill, h } from "../dom.js";
import { showProblem } from "../messages.js";
import { panel } from "../panel.js";
import { editor, openRace, request } from "./race.js";
import { showFixes, showSections } from "./report.js";
import { explore } from "./waiting.js";

const FAULTY_VERDICTS = ["unsafe", "fails"];

/** Gives `run`, and what to call when the text was `edited` or was `replaced` by another. */
export function startExploration(limits) {
  const mostSeconds = limits.seconds;
  const fixSearch = new Latest((problem) =>
    offerFixSearch(`The search for fixes failed. ${inWords(problem)}`),
  );
  /** The request whose answer is on show. The fixes belong to it, whatever is typed meanwhile. */
  let shownFor;
  /** The schedule of its counterexample, which the search for fixes replays. */
  let shownOrder;

  // The user's SQL runs only when the user asks, so an outage gets a button and no retries.
  const { load, interrupt, isCurrent } = panel("exploration", {
    inputs: request,
    outlastsOutage: false,
    ask: (signal) => {
      const doing = "Running the sessions in every order…";
      const holder = $("exploration-status");
      return explore(request(), { holder, doing, mostSeconds, stop, signal });
    },
    show,
    explain,
  });

  function run() {
    if ($("fixes-status").ariaBusy === "true") stopFixSearch();
    edited();
    load();
    $("exploration-status").scrollIntoView({ block: "nearest" });
  }

  function stop() {
    interrupt();
    fill(
      $("exploration-status"),
      h("p", { class: "waiting" }, "Stopped before there was a verdict."),
    );
    $("explore").focus();
  }

  function edited() {
    interrupt();
    editor.markError();
    fill($("exploration-status"));
    if (isCurrent()) showAnswer(true);
  }

  function replaced() {
    edited();
    showAnswer(isCurrent());
  }

  function show({ verdict, order, header, findings }) {
    fixSearch.cancel();
    shownFor = request();
    shownOrder = order;
    showAnswer(true);
    fill($("exploration-verdict"), header);
    showSections($("exploration-findings"), findings);
    showSections($("exploration-fixes"), []);
    fill($("fixes-status"));
    if (FAULTY_VERDICTS.includes(verdict)) searchForFixes();
    $("exploration-verdict").scrollIntoView({ block: "nearest" });
  }

  function searchForFixes() {
    const holder = $("fixes-status");
    const doing = "Looking for fixes, and proving each one…";
    const body = { ...shownFor, order: shownOrder, suggest: true };
    holder.ariaBusy = true;
    fixSearch.run(
      (signal) => explore(body, { holder, doing, mostSeconds, stop: stopFixSearch, signal }),
      (answer) => {
        if (answer.fixes?.length) showFixes($("exploration-fixes"), answer, "Apply fix", apply);
        announceFixes(answer);
      },
    );
  }

  function stopFixSearch() {
    fixSearch.cancel();
    offerFixSearch("The search for fixes was stopped.");
  }

  function offerFixSearch(reason) {
    sayOfFixes(reason, button({}, searchForFixes, "Look for fixes"));
  }

  function apply(fix) {
    openRace(fix.race, shownFor);
    editor.markChangesSince(shownFor.race);
    $("explore").focus({ preventScroll: true });
    run();
  }

  return { run, edited, replaced };
}

function showAnswer(isShown) {
  $("exploration-answer").hidden = !isShown;
  $("introduction").hidden = isShown;
}

function announceFixes({ fixes, fixes_note: note }) {
  const count = fixes?.length ?? 0;
  if (!count) return sayOfFixes(note ?? "No fix was proved safe.");
  const goToFixes = () => {
    $("exploration-fixes").scrollIntoView();
    $("exploration-fixes").querySelector("button").focus({ preventScroll: true });
  };
  sayOfFixes(
    count === 1 ? "One fix was proved safe." : `${count} fixes were proved safe.`,
    button({ class: "primary" }, goToFixes, count === 1 ? "See the fix" : "See the fixes"),
  );
}

function sayOfFixes(words, action) {
  $("fixes-status").ariaBusy = false;
  fill($("fixes-status"), h("div", { class: "bar waiting" }, h("span", {}, words), action));
}

/** As the service wrote it, since it may quote the user's SQL. */
const inWords = (problem) => problem.faults[0]?.message ?? problem.message;

function explain(holder, problem) {
  const line = problem.faults[0]?.line;
  const goToLine = () => {
    $("race-text").focus({ preventScroll: true });
    editor.moveCaretToLine(line);
  };
  showProblem(holder, problem, {
    heading: line && `Line ${line}:`,
    words: inWords(problem),
    remedies: line ? [{ label: `Go to line ${line}`, act: goToLine, keeps: true }] : [],
  });
  editor.markError(line ?? 0);
}
