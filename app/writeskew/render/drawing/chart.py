"""The chart below the lanes: the committed count against its limit."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from writeskew.render.drawing.layout import GAP, Layout
from writeskew.render.drawing.markup import create_element
from writeskew.render.drawing.text_layout import ASCENT, BASELINE_OFFSET, estimate_width
from writeskew.trace.events import LimitedCounter


class _Level(NamedTuple):
    x: float
    seq: int
    value: int


class Chart:
    def __init__(self, counter: LimitedCounter, layout: Layout) -> None:
        self._counter = counter
        self._layout = layout
        events = layout.viewport.events
        samples = [(float(layout.left), events[0].seq - 1)]
        samples += [(layout.get_x(event.seq), event.seq) for event in events]
        # Whatever the viewport omits, the line ends at the final count.
        samples.append((layout.get_x(events[-1].seq) + GAP, len(layout.viewport.trace.events)))
        self._levels: list[_Level] = []
        for x, seq in samples:
            change_seq, value = counter.values[bisect_left(counter.values, (seq + 1,)) - 1]
            if not self._levels or value != self._levels[-1].value:
                self._levels.append(_Level(x, change_seq, value))
        values = [counter.limit, *(level.value for level in self._levels)]
        self._min_value, self._max_value = min(values), max(values)

    def draw_line(self) -> Iterator[Element]:
        """Yield the step line of the count, and a shaded area wherever it exceeds the limit."""
        limit_y = self._compute_y(self._counter.limit)
        path = f"M{self._layout.left} {self._compute_y(self._levels[0].value):.1f}"
        end_xs = [*(level.x for level in self._levels[1:]), self._layout.right]
        for (x, _, value), end_x in zip(self._levels, end_xs, strict=True):
            y = self._compute_y(value)
            path += f"V{y:.1f}H{end_x:.1f}"
            if value > self._counter.limit:
                width, height = end_x - x, limit_y - y
                yield create_element("rect", x=x, y=y, width=width, height=height, class_="excess")
        yield create_element("path", d=path, class_="count")

    def draw_labels(self) -> Iterator[Element]:
        """Yield the limit's line, the chart's heading, and the values.

        A value that would touch another is hidden. reveal.js shows it while it is the current one.
        """
        layout, counter = self._layout, self._counter
        y = self._compute_y(counter.limit)
        yield create_element("line", x1=layout.left, x2=layout.right, y1=y, y2=y, class_="limit")
        yield from layout.draw_heading(layout.chart_y, counter.name, counter.description)
        label_y = y if layout.is_wide else layout.chart_y
        yield layout.draw_end_label(label_y, f"limit {counter.limit:,}", "muted")
        row = layout.create_label_row()
        # The last value matters most, so it is added first.
        for x, seq, value in (self._levels[-1], *self._levels[:-1]):
            text, css_class = f"{value:,}", "value over" if value > counter.limit else "value"
            center_x = x + (GAP + estimate_width(text, css_class)) / 2
            label_y = self._compute_y(value) - BASELINE_OFFSET - 1
            labels = row.add_label(text, center_x, label_y, css_class)
            if not labels:
                labels = layout.create_label_row().add_label(text, center_x, label_y, css_class)
                labels[0].set("display", "none")
            labels[0].set("data-seq", str(seq))
            yield labels[0]

    def _compute_y(self, value: int) -> float:
        # The top leaves space for a value below a narrow chart's heading.
        bottom, top = self._layout.bottom - ASCENT, self._layout.chart_y + GAP
        value_range = self._max_value - self._min_value or 1
        return bottom - (bottom - top) * (value - self._min_value) / value_range
