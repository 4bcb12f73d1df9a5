"""A trace as SVG, for the page, the embedded view and the image alike.

The page steps through the trace without another request, by these attributes:
  data-seq             the element is shown from this event on
  data-x               the position of an event's mark, and so of the mask over later events
"""

from collections.abc import Iterator
from importlib.resources import files
from itertools import islice
from xml.etree.ElementTree import Element

from writeskew.render.drawing import symbols
from writeskew.render.drawing.chart import Chart
from writeskew.render.drawing.lanes import LanePainter
from writeskew.render.drawing.layout import GAP, MARGIN, Layout
from writeskew.render.drawing.legend import draw_legend
from writeskew.render.drawing.markup import create_element
from writeskew.render.drawing.text_layout import (
    LINE_HEIGHT,
    LabelRow,
    draw_clipped_text,
    wrap_text,
)
from writeskew.render.drawing.viewport import select_viewport
from writeskew.text_format import escape_text
from writeskew.trace.events import Trace

STYLE = files("writeskew.render.drawing").joinpath("timeline.css").read_text("utf-8")
"""Included in every drawing, so that it is a complete image. A page's policy allows it by hash."""

DEFAULT_WIDTH = 900
DEFAULT_LANES = 8
_MIN_COLUMN_WIDTH = 6
"""In pixels for each event. The viewport omits the events that would get less."""
_MAX_CAPTION_LINES = 2
_MAX_PARAGRAPH_LINES = 40


def draw_timeline(
    trace: Trace,
    width: int = DEFAULT_WIDTH,
    lanes: int = DEFAULT_LANES,
    at: int | None = None,
    titled: bool = True,
    has_legend: bool = True,
) -> Element:
    """Return an SVG of `trace`, `width` pixels wide, with about `lanes` lanes around event `at`.

    If `titled` is true, the trace's headline, caption and notes are above the lanes.
    """
    viewport = select_viewport(trace, at, lanes, width // _MIN_COLUMN_WIDTH)
    text_width, omissions = width - 2 * MARGIN, viewport.omissions
    titles = list(_iter_titles(trace, text_width)) if titled else []
    titles += [(line, "note") for note in omissions for line in wrap_text(note, text_width, "note")]
    layout = Layout(viewport, width, top=GAP + LINE_HEIGHT * len(titles))
    painter = LanePainter(layout)
    spans, marks = list(painter.draw_spans()), list(painter.draw_marks())
    chart = Chart(trace.counter, layout) if trace.counter else None

    bottom = layout.bottom + (LINE_HEIGHT if layout.axis.instants else 0)
    legends = []
    if has_legend:
        legend, bottom = draw_legend(painter.used_symbols, layout.axis, width, bottom + GAP)
        legends.append(legend)
    height = bottom + GAP
    svg = create_element(
        "svg",
        create_element("style"),
        create_element("rect", width=width, height=height, rx=GAP, class_="paper"),
        *(
            draw_clipped_text(text, MARGIN, GAP + LINE_HEIGHT * number, text_width, css_class)
            for number, (text, css_class) in enumerate(titles, 1)
        ),
        *(
            symbols.draw_instant(left, right, layout.top, layout.bottom)
            for left, right, _ in layout.axis.instants
        ),
        *painter.draw_cause(),
        *(chart.draw_line() if chart else ()),
        *spans,
        _draw_mask(layout),
        *painter.draw_labels(),
        *_draw_time_axis(layout),
        *marks,
        *(chart.draw_labels() if chart else ()),
        *legends,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        class_="timeline",
        role="img",
        aria_label=" ".join([f"Timeline of the {trace.actor_noun}.", trace.headline, *omissions]),
    )
    svg[0].text = STYLE
    return svg


def _iter_titles(trace: Trace, width: int) -> Iterator[tuple[str, str]]:
    """Yield each line above the lanes with its class. A paragraph's last line has all the rest."""
    for text, css_class, max_lines in (
        (trace.headline, "headline", _MAX_PARAGRAPH_LINES),
        (trace.caption, "muted", _MAX_CAPTION_LINES),
        (" ".join(trace.notes), "muted", _MAX_PARAGRAPH_LINES),
    ):
        remainder = escape_text(text)
        for line in islice(wrap_text(text, width, css_class), max_lines - 1):
            yield line, css_class
            remainder = remainder.removeprefix(line).lstrip()
        if remainder:
            yield remainder, css_class


def _draw_mask(layout: Layout) -> Element:
    """Return the cover over later spans, which is hidden until the page moves it."""
    top, bottom = layout.top, layout.bottom - symbols.TICK_LENGTH
    return create_element(
        "g",
        create_element("rect", y=top, width=layout.width, height=bottom - top, class_="paper"),
        *(
            create_element("line", x2=layout.width, y1=y, y2=y, class_="track")
            for y in layout.y_by_actor.values()
        ),
        create_element("line", y1=top, y2=layout.bottom, class_="cursor"),
        class_="curtain",
    )


def _draw_time_axis(layout: Layout) -> Iterator[Element]:
    if not layout.axis.instants:
        return
    y, row = layout.bottom, LabelRow(GAP, layout.width - GAP)
    yield create_element("line", x1=layout.left, x2=layout.right, y1=y, y2=y, class_="axis")
    for left, right, at_ms in layout.axis.instants:
        yield from row.add_label(f"{at_ms:,} ms", (left + right) / 2, y + LINE_HEIGHT, "time")
    for left, right, _ in layout.axis.breaks:
        yield symbols.draw_axis_break((left + right) / 2, y)
