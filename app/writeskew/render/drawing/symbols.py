"""The timeline's symbols. Each has a distinct shape, so none depends on colour."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

from writeskew.render.drawing.markup import create_element

RADIUS = 7
"""Half the height of a span, and about half the width of a glyph."""
TICK_LENGTH = 2
"""On either side of the time axis."""

_CIRCLE = "M-7.5 0a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0-15 0"


class Glyph(NamedTuple):
    """The symbol of an event."""

    label: str
    """Its text in the legend."""
    outline_path: str
    inner_path: str = ""


GLYPHS = {
    "read": Glyph("read", "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0"),
    "statement": Glyph("statement", "M-2.6 0a2.6 2.6 0 1 0 5.2 0a2.6 2.6 0 1 0-5.2 0"),
    "preemption": Glyph("paused inside a statement", "M-5-6h4v12h-4zM1-6h4v12h-4z"),
    "commit": Glyph("commit", _CIRCLE, "M-3.4 0l2.4 2.6l4.4-5"),
    "breach": Glyph(
        "breaks the rule", "M0-10.5l10.5 10.5l-10.5 10.5l-10.5-10.5z", "M0-4.5v5m0 3.8v.1"
    ),
    "rollback": Glyph("rollback", "M-7-7h14v14h-14z", "M-3.5 0h7"),
    "error": Glyph(
        "abort",
        "M-3-7.5h6l4.5 4.5v6l-4.5 4.5h-6l-4.5-4.5v-6z",
        "M-2.8-2.8l5.6 5.6m0-5.6l-5.6 5.6",
    ),
    "retry": Glyph("retry", _CIRCLE, "M3.8 1.5a4 4 0 1 1-.8-4.2m.8-2v2.8h-2.8"),
    "effect": Glyph("external effect", "M0-9l9 16h-18z"),
    "crash": Glyph("connection lost", "M4-11l-11 13h6l-3 9l11-13h-6z"),
    "stall": Glyph("time passes", "M-7-8h14l-5.5 8l5.5 8h-14l5.5-8z"),
}
"""By CSS class."""

SPAN_LABELS = {
    "think": "think",
    "transaction": "transaction",
    "pause": "think in transaction",
    "wait": "lock wait",
    "backoff": "backoff",
}
"""The legend's text for each state between two events of an actor, by CSS class."""


def draw_glyph(name: str) -> Element:
    """Return the glyph `name`, centered on the origin."""
    glyph = GLYPHS[name]
    paths = [create_element("path", d=glyph.outline_path)]
    if glyph.inner_path:
        paths.append(create_element("path", d=glyph.inner_path, class_="sign"))
    return create_element("g", *paths, class_=f"glyph {name}")


def draw_span(name: str, left: float, right: float, y: float) -> Element:
    """Return the span `name` from `left` to `right`, on the lane at `y`."""
    line = create_element("line", x1=left, x2=right, y1=y, y2=y)
    if name in ("think", "backoff"):
        return create_element("g", line, class_=f"span {name}")
    bar = create_element("rect", x=left, y=y - RADIUS, width=right - left, height=2 * RADIUS)
    return create_element("g", bar, line, class_=f"span {name}")


def draw_instant(left: float, right: float, top: float, axis_y: float) -> Element:
    """Return the shading of the columns from `left` to `right`, which share one millisecond."""
    x, width = left - TICK_LENGTH / 2, right - left + TICK_LENGTH
    shade = create_element("rect", x=x, y=top, width=width, height=axis_y - top, class_="shade")
    tick = create_element("rect", x=x, y=axis_y - TICK_LENGTH, width=width, height=2 * TICK_LENGTH)
    return create_element("g", shade, tick, class_="instant")


def draw_axis_break(x: float, y: float) -> Element:
    """Return the mark of a compressed interval, centered on `x` and `y`."""
    gap = create_element("path", d="M-4 5l4-10h4l-4 10z", class_="paper")
    slashes = create_element("path", d="M-4 5l4-10m4 0l-4 10", class_="axis")
    return create_element("g", gap, slashes, transform=f"translate({x:.1f} {y})", class_="break")
