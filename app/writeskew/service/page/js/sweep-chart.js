// One small chart for each guard, all on the same scales, so that no line needs a colour key.

import { h, svg } from "./dom.js";
import { amount, number, spaced, title } from "./words.js";

const WIDTH = 300;
const [LEFT, RIGHT, TOP, BOTTOM] = [34, 296, 10, 62];
const RANGES_NAMED = 2;

export function sweepCharts({ axes: [axis], series }, metric) {
  const figures = series.flatMap(({ cells }) => cells.map((cell) => cell[metric]));
  const highest = figures.reduce((a, b) => Math.max(a, b), 1);
  return h(
    "div",
    { class: "charts" },
    series.map((each) => chart(each, axis, metric, highest)),
  );
}

function chart({ guard, cells, boundaries, caveat }, { field, values }, metric, highest) {
  const x = (index) => LEFT + ((RIGHT - LEFT) * index) / cells.length;
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / highest;
  const label = (text, left, top, anchor) =>
    svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const unsafe = unsafeRanges(cells);
  const judgedValues = values.filter((_, index) => !cells[index].starts_over_limit);
  const sign = unsafe.length || caveat ? "broken" : judgedValues.length ? "held" : "unknown";
  const line = cells.map((cell, index) => `V${y(cell[metric])}H${x(index + 1)}`).join("");
  const [first, last] = [cells[0], cells.at(-1)].map((cell) => amount(metric, cell[metric]));
  return h(
    "figure",
    {},
    h(
      "figcaption",
      {},
      h("strong", { class: sign }, spaced(guard)),
      h("span", { class: "muted" }, ` ${inWords(unsafe, field, values, boundaries, judgedValues)}`),
      caveat && h("p", { class: "hint" }, caveat),
    ),
    svg(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${BOTTOM + 18}`,
        role: "img",
        "aria-label": `${title(metric)}: ${first} at the start, ${last} at the end`,
      },
      unsafe.map(([from, to]) =>
        svg("rect", {
          class: "unsafe",
          x: x(from),
          y: 2,
          width: x(to + 1) - x(from),
          height: BOTTOM - 2,
        }),
      ),
      cells.map(
        (cell, index) =>
          cell.starts_over_limit &&
          svg("rect", {
            class: "excluded",
            x: x(index),
            y: 2,
            width: x(1) - LEFT,
            height: BOTTOM - 2,
          }),
      ),
      svg("path", { class: "base", d: `M${LEFT} ${BOTTOM}H${RIGHT}` }),
      svg("path", { class: "line", d: `M${LEFT} ${y(cells[0][metric])}${line}` }),
      label(highest.toLocaleString("en", { notation: "compact" }), LEFT - 7, TOP + 4, "end"),
      label("0", LEFT - 7, BOTTOM + 3, "end"),
      label(number(values[0]), LEFT, BOTTOM + 15, "start"),
      label(title(field).toLowerCase(), (LEFT + RIGHT) / 2, BOTTOM + 15, "middle"),
      label(amount(field, values.at(-1)), RIGHT, BOTTOM + 15, "end"),
    ),
  );
}

/** The first and last index of each stretch of cells in which the invariant broke. */
function unsafeRanges(cells) {
  const ranges = [];
  cells.forEach(({ invariant_held: held, starts_over_limit: startsOverLimit }, index) => {
    if (held || startsOverLimit) return;
    if (ranges.at(-1)?.[1] === index - 1) ranges.at(-1)[1] = index;
    else ranges.push([index, index]);
  });
  return ranges;
}

/** `judged` is `values` without those at which the customer starts over the limit. */
function inWords(ranges, field, values, boundaries, judged) {
  if (!judged.length) return "not judged: every value starts over the limit";
  const only = judged.length < values.length ? "that starts within the limit" : "tried";
  const tried =
    judged.length > 1
      ? `at all ${number(judged.length)} values from ${number(judged[0])} to ${amount(field, judged.at(-1))}`
      : `at ${amount(field, judged[0])}, the only value ${only}`;
  if (!ranges.length) return `holds ${tried}`;
  if (ranges[0][1] - ranges[0][0] === judged.length - 1) return `breaks ${tried}`;
  if (ranges.length > RANGES_NAMED) return `breaks in ${ranges.length} stretches`;
  // The service has searched between the cells for the exact edges.
  const edges = boundaries.map(({ breaks_at: [value] }) => value);
  const worded = ([from, to]) => {
    const near = edges.filter(
      (edge) => edge > (values[from - 1] ?? -1) && edge < (values[to + 1] ?? Infinity),
    );
    const [low, high] = [Math.min(values[from], ...near), Math.max(values[to], ...near)];
    return low === high
      ? `at ${amount(field, low)}`
      : `from ${number(low)} to ${amount(field, high)}`;
  };
  return `breaks ${ranges.map(worded).join(" and ")}`;
}
