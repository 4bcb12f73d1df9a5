// How much of the trace is visible. The list, the slider and the timeline all follow one position.

import { post } from "./api.js";
import { $, fill, h, showPager } from "./dom.js";
import { requestsFor } from "./messages.js";
import {
  drawingWidth,
  fetchDrawing,
  fitFrameTo,
  holds,
  scrollToMark,
  showDrawing,
} from "./timeline.js";
import { ms, number } from "./words.js";

const SETTLE_MS = 60;

/** The simulation on show: {scenario, total, pageSize, pages, overview, drawing}. */
let shown;
let position = 0;
let page = 1;
let isStepping = false;
/** Whether the drawing is the window on the first fault, or one that follows the position. */
let isOverview = true;
const requests = requestsFor("stepper-problem", { outlastsOutage: true });

export function startStepper() {
  $("start-trace").onclick = () => moveTo(1);
  $("next-step").onclick = () => position < shown?.total && moveTo(position + 1);
  $("show-all").onclick = () => moveTo(Infinity);
  $("position").oninput = ({ target }) => moveTo(target.valueAsNumber);
  new ResizeObserver(() => shown && update()).observe($("timeline"));
}

export function showTrace(scenario, trace, drawing) {
  const pages = new Map([[1, trace.events]]);
  const { total, page_size: pageSize } = trace;
  shown = { scenario, total, pageSize, pages, overview: drawing, drawing };
  $("position").max = position = total;
  page = 1;
  isStepping = false;
  isOverview = true;
  update();
}

const pageOf = (seq) => Math.ceil(seq / shown.pageSize);

function moveTo(seq) {
  if (!shown) return;
  position = Math.min(seq, shown.total);
  page = pageOf(position);
  isStepping = true;
  isOverview = seq === Infinity;
  update();
}

/** Show what is at hand at once, and fetch whichever page or window on the runs is missing. */
function update() {
  const { scenario, pages, overview } = shown;
  if (isOverview) shown.drawing = overview;
  const fits = Number(shown.drawing.getAttribute("width")) === drawingWidth();
  const needsDrawing = !fits || !(isOverview || holds(shown.drawing, position));
  const missing = [...new Set([page, isOverview ? page : pageOf(position)])].filter(
    (each) => !pages.has(each),
  );
  render();
  if (!needsDrawing && !missing.length) return requests.cancel();

  const ask = (signal) =>
    Promise.all([
      needsDrawing
        ? fetchDrawing(scenario, { at: !isOverview && position, signal })
        : shown.drawing,
      ...missing.map((each) => post(`simulate?page=${each}`, scenario, { signal })),
    ]);
  requests.run(
    ask,
    ([drawing, ...answers]) => {
      for (const { trace } of answers) pages.set(trace.page, trace.events);
      shown.drawing = drawing;
      if (isOverview) shown.overview = drawing;
      render();
    },
    SETTLE_MS,
  );
}

function render() {
  const { total, pages, overview, drawing } = shown;
  fill($("stepper-problem"));
  fitFrameTo(overview);
  showDrawing(drawing, position, total);
  if (!isOverview) scrollToMark(position);
  $("position").value = position;
  $("progress").textContent = `${number(position)} of ${number(total)} events`;
  $("next-step").ariaDisabled = position === total;
  $("show-all").ariaDisabled = isOverview;

  const event = pages.get(pageOf(position))?.find(({ seq }) => seq === position);
  fill(
    $("current-event"),
    isStepping && (event ? [h("strong", {}, `${ms(event.at_ms)} `), event.message] : "…"),
  );

  const visible = (pages.get(page) ?? []).filter(({ seq }) => seq <= position);
  fill(
    $("trace"),
    visible.map(({ seq, at_ms, message }) =>
      h(
        "li",
        { "aria-current": isStepping && seq === position && "step" },
        h("span", { class: "number" }, number(seq)),
        h("span", { class: "number" }, ms(at_ms)),
        h("span", {}, message),
      ),
    ),
  );
  const list = $("trace").parentElement;
  list.scrollTop = isStepping && page === pageOf(position) ? list.scrollHeight : 0;
  showPager($("trace-pager"), page, pageOf(position), (to) => {
    page = to;
    update();
  });
}
