// The service's drawing, revealed as far as the trace has come.

import { post } from "./api.js";
import { $ } from "./dom.js";
import { reveal } from "./reveal.js";

const NARROWEST = 280;
const WIDEST = 2400;
/** A phone's screen holds this many lanes together with the stepper's buttons. */
const PHONE = { width: 480, lanes: 3 };
const [MIN_LANES, MAX_LANES] = [3, 8];
const LANE_HEIGHT = 52;
/** The viewport height that the stepper, the count chart and the legend need besides the lanes. */
const RESERVED_HEIGHT = 440;

function computeLaneCount() {
  if (drawingWidth() < PHONE.width) return PHONE.lanes;
  const count = Math.floor((innerHeight - RESERVED_HEIGHT) / LANE_HEIGHT);
  return Math.max(MIN_LANES, Math.min(count, MAX_LANES));
}

export const drawingWidth = () => Math.max(NARROWEST, Math.min($("timeline").offsetWidth, WIDEST));

export async function fetchDrawing(scenario, { at, titled = false, signal }) {
  const query = new URLSearchParams({ width: drawingWidth(), titled });
  if (at) query.set("at", at);
  query.set("lanes", computeLaneCount());
  const text = await post(`timeline.svg?${query}`, scenario, { signal, read: "text" });
  return new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
}

/** Whether the event is in the drawing's window on the runs. */
export const holds = (drawing, seq) => drawing.querySelector(`.mark[data-seq="${seq}"]`) !== null;

/** The frame keeps this drawing's height for the others, so the buttons under it stay still. */
export function fitFrameTo(drawing) {
  $("timeline").style.height = `${drawing.getAttribute("height")}px`;
}

/** Scroll the frame, and not the page, to an event's mark. */
export function scrollToMark(seq) {
  const mark = $("timeline").querySelector(`.mark[data-seq="${seq}"]`)?.getBoundingClientRect();
  const frame = $("timeline").getBoundingClientRect();
  if (mark && (mark.top < frame.top || mark.bottom > frame.bottom)) {
    $("timeline").scrollTop += mark.top - frame.top - frame.height / 2;
  }
}

export function showDrawing(drawing, position, total) {
  if (drawing.parentElement !== $("timeline")) $("timeline").replaceChildren(drawing);
  reveal(drawing, position, total);
}
