"""The legend of the symbols that a drawing uses."""

from collections.abc import Collection, Iterator
from xml.etree.ElementTree import Element

from writeskew.render.drawing import symbols
from writeskew.render.drawing.axis import Axis
from writeskew.render.drawing.layout import GAP, MARGIN
from writeskew.render.drawing.markup import create_element
from writeskew.render.drawing.text_layout import (
    BASELINE_OFFSET,
    LINE_HEIGHT,
    draw_text,
    estimate_width,
)

_SYMBOL_HALF_WIDTH = 9
_LABEL_OFFSET = 15
"""From the center of a symbol to its label."""


def draw_legend(
    used_symbols: Collection[str], axis: Axis, width: int, top: int
) -> tuple[Element, int]:
    """Return the legend, starting at `top` and wrapped to `width`, and the y of its bottom."""
    legend, x, y = create_element("g", class_="legend"), float(MARGIN), top + LINE_HEIGHT
    for symbol, text in _iter_entries(used_symbols, axis):
        entry_width = _SYMBOL_HALF_WIDTH + _LABEL_OFFSET + estimate_width(text)
        if x + entry_width > width - MARGIN:
            x, y = MARGIN, y + LINE_HEIGHT + BASELINE_OFFSET
        label = draw_text(text, _LABEL_OFFSET, BASELINE_OFFSET, "muted")
        transform = f"translate({x + _SYMBOL_HALF_WIDTH:.1f} {y})"
        legend.append(create_element("g", symbol, label, transform=transform))
        x += entry_width + 2 * GAP
    return legend, y + GAP


def _iter_entries(used_symbols: Collection[str], axis: Axis) -> Iterator[tuple[Element, str]]:
    for name, label in symbols.SPAN_LABELS.items():
        if name in used_symbols:
            yield symbols.draw_span(name, -_SYMBOL_HALF_WIDTH, _SYMBOL_HALF_WIDTH, 0), label
    for name, glyph in symbols.GLYPHS.items():
        if name in used_symbols:
            yield symbols.draw_glyph(name), glyph.label
    if axis.breaks:
        yield symbols.draw_axis_break(0, 0), "time compressed"
    if axis.instants:
        radius = symbols.RADIUS
        yield symbols.draw_instant(-radius, radius, -radius, radius), "same millisecond"
