// The answer in words and figures: the sentence, the metrics and the table of runs.

import { raceOf } from "./catalog.js";
import { $, fill, h, showPager, table } from "./dom.js";
import { inFormWords } from "./phrasing.js";
import { amount, ms, number, spaced, title } from "./words.js";

const ROWS_PER_PAGE = 20;

const PREMISES = {
  credit_limit: ({ limit }) =>
    `A help desk may grant a customer ${number(limit)} goodwill credit${limit === 1 ? "" : "s"} a month. ` +
    "Each agent run reads the count, thinks, then writes.",
  single_operation: () =>
    "An operation must take effect once. Each node reads its state, thinks, then writes.",
};

/** Once the headline has scrolled away, a bar repeats it, so that every edit's effect is in view. */
export function startGlance() {
  const follow = (entries) => ($("glance").hidden = entries.at(-1).isIntersecting);
  new IntersectionObserver(follow).observe($("result"));
}

export function showAnswer(answer) {
  const { inputs, headline, explanation, went_well: wentWell, metrics } = answer;
  $("premise").textContent = PREMISES[inputs.scenario](inputs);
  for (const line of [$("result"), $("result-again")]) {
    line.textContent = headline;
    line.className = wentWell ? "held" : "broken";
  }
  $("why").textContent = ` ${inFormWords(explanation)}`;
  document.title = `${headline} · writeskew`;
  showMetrics(metrics, raceOf(inputs).metrics);
  showRuns(answer, 1);
}

function showMetrics({ outcomes, credits_by_customer: byCustomer, ...figures }, schemas) {
  const tile = (name, text, style) =>
    h(
      "div",
      { "data-metric": name, class: style, title: inFormWords(schemas[name].description ?? "") },
      h("dt", {}, title(name)),
      h("dd", { class: /^0( ms)?$/.test(text) && "zero" }, text),
    );
  const worded = (name, value) =>
    typeof value === "number"
      ? amount(name, value)
      : ({ true: "Yes", false: "No" }[value] ?? value);
  const ends = Object.entries(outcomes).filter(([, count]) => count);
  fill(
    $("metrics"),
    Object.entries(figures).map(([name, value]) => tile(name, worded(name, value))),
    tile(
      "outcomes",
      ends.map(([name, count]) => `${number(count)} ${spaced(name)}`).join(" · "),
      "whole",
    ),
    byCustomer?.length > 1 &&
      tile("credits_by_customer", byCustomer.map(number).join(" · "), "whole"),
  );
}

const COLUMNS = [
  ["Run"],
  ["Channel", "label"],
  ["Read at", "number"],
  ["Saw"],
  ["Began at", "number"],
  ["Finished at", "number"],
  ["Lock wait", "number"],
  ["Attempts", "number"],
  ["Write tool returned"],
];

function showRuns(answer, page) {
  const { runs, back_office: backOffice } = answer;
  const rows = runs.slice((page - 1) * ROWS_PER_PAGE, page * ROWS_PER_PAGE).map(runCells);
  if (backOffice) rows.push(["Back office", "–", "–", "–", ...writeCells(backOffice)]);
  fill($("runs"), table(COLUMNS, rows));
  showPager($("runs-pager"), page, Math.ceil(runs.length / ROWS_PER_PAGE), (to) =>
    showRuns(answer, to),
  );
}

const aside = (text) => h("span", { class: "muted" }, ` · ${text}`);

const runCells = (run) => [
  [run.run, run.redispatch_of && aside(`repeats ${run.redispatch_of}`)],
  [h("bdi", {}, run.channel), run.customer && aside(`customer ${run.customer}`)],
  ms(run.read_at_ms),
  reading(run.saw),
  ...writeCells(run),
];

const writeCells = (run) => [
  ms(run.write_at_ms),
  ms(run.finished_at_ms),
  ms(run.lock_wait_ms),
  run.attempts ?? 1,
  [h("code", {}, run.outcome), run.reconciled && aside(`reread ${reading(run.reconciled)}`)],
];

const reading = (seen) =>
  typeof seen === "number"
    ? number(seen)
    : `${seen.state ?? seen.credits}, version ${seen.version}`;
