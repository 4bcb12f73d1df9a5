"""The drawing's dimensions in pixels. Names are beside wide lanes, and above narrow ones."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from writeskew.render.drawing.axis import compute_axis
from writeskew.render.drawing.text_layout import (
    BASELINE_OFFSET,
    LINE_HEIGHT,
    LabelRow,
    draw_clipped_text,
    estimate_width,
    wrap_text,
)
from writeskew.render.drawing.viewport import Viewport

MARGIN = 16
GAP = 8
LABEL_ABOVE, LABEL_BELOW = -13, 22
"""From a lane to the baselines of the labels above and below it."""

_MIN_WIDE_WIDTH = 640
_SIDE_WIDTH = 124
"""Of the names on the left, and of the outcomes on the right."""
_INSET = 20.0
"""From each end of a lane to its nearest mark."""
_HEADING_OFFSET = -17
"""From a narrow lane to the baseline of its name."""
_NAME_OFFSET, _DESCRIPTION_OFFSET = -1, 14
"""From a wide lane to the baselines of the two lines beside it."""
_LANE_HEIGHT, _COMPACT_LANE_HEIGHT = 62, 52
_MIN_COMPACT_LANE_COUNT = 3
_CHART_HEIGHT = 76


class Layout:
    def __init__(self, viewport: Viewport, width: int, top: int) -> None:
        self.viewport = viewport
        self.width = width
        self.is_wide = width >= _MIN_WIDE_WIDTH
        self.left = MARGIN + (_SIDE_WIDTH if self.is_wide else 0)
        self.right = width - self.left
        self.axis = compute_axis(viewport.events, self.left + _INSET, self.right - _INSET)

        lanes, cause = viewport.lanes, viewport.trace.cause
        is_compact = self.is_wide and len(lanes) >= _MIN_COMPACT_LANE_COUNT
        self.lane_height = height = _COMPACT_LANE_HEIGHT if is_compact else _LANE_HEIGHT
        self.cause_lines = list(wrap_text(cause.label, width - 2 * MARGIN, "over")) if cause else []
        self.top = top + GAP + LINE_HEIGHT * len(self.cause_lines)
        first_y = self.top + height // 2 + (0 if self.is_wide else GAP)
        self.y_by_actor = {actor: first_y + height * index for index, actor in enumerate(lanes)}
        self.chart_y = first_y + height * len(lanes)
        self.bottom = self.chart_y + (_CHART_HEIGHT if viewport.trace.counter else -height // 2)

    def get_x(self, seq: int) -> float:
        """Return the x coordinate of event `seq`, or the nearer edge if the viewport omits it."""
        edge = self.left if seq < self.viewport.events[0].seq else self.right
        return self.axis.x_by_seq.get(seq, float(edge))

    def create_label_row(self) -> LabelRow:
        """Return a row that extends a little past the lanes, but not into the text beside them."""
        return LabelRow(self.left - GAP, self.right + GAP)

    def draw_heading(self, y: int, name: str, description: str) -> Iterator[Element]:
        """Yield the `name` and the `description` of the lane or chart at `y`."""
        if self.is_wide:
            width = _SIDE_WIDTH - GAP
            yield draw_clipped_text(name, MARGIN, y + _NAME_OFFSET, width, "name")
            yield draw_clipped_text(description, MARGIN, y + _DESCRIPTION_OFFSET, width, "muted")
            return
        y, width = y + _HEADING_OFFSET, self.right - self.left - _SIDE_WIDTH - GAP
        indent = min(estimate_width(name, "name") + GAP, width)
        yield draw_clipped_text(name, MARGIN, y, indent, "name")
        if width - indent > estimate_width("…"):
            yield draw_clipped_text(description, MARGIN + indent, y, width - indent, "muted")

    def draw_end_label(self, y: float, text: str, css_class: str) -> Element:
        """Return `text` at the right end of the line at `y`."""
        if self.is_wide:
            x, y = self.right + GAP, y + BASELINE_OFFSET
            return draw_clipped_text(text, x, y, _SIDE_WIDTH + GAP, css_class)
        x, y = self.right - _SIDE_WIDTH, y + _HEADING_OFFSET
        return draw_clipped_text(text, x, y, _SIDE_WIDTH, f"{css_class} end")
