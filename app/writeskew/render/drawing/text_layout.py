"""Estimate the width of text, and clip, wrap and position it.

No font can be measured here. The widths are those of DejaVu Sans, the widest font that a viewer is
likely to use, so text that fits by them fits in the others.
"""

from collections.abc import Iterator
from itertools import accumulate, takewhile
from unicodedata import east_asian_width
from xml.etree.ElementTree import Element

from writeskew.render.drawing.markup import create_element
from writeskew.text_format import escape_text

LINE_HEIGHT = 20
ASCENT = 15
"""The height of the largest text above its baseline."""
BASELINE_OFFSET = 4
"""From the vertical center of a line of text to its baseline."""

_EMS_BY_CHARACTER = {
    **dict.fromkeys("fijlIJ .,:;·'|/-", 0.34),
    **dict.fromkeys("rt()[]!", 0.41),
    **dict.fromkeys("mwMW%@…#+<=>^~&", 1.0),
}
_LOWERCASE_EMS, _DEFAULT_EMS, _FULL_WIDTH_EMS = 0.63, 0.74, 1.0
"""A lowercase letter or digit; a capital or a letter of another alphabet; an East Asian one."""
_BOLD_FACTOR = 1.14
_DEFAULT_FONT_SIZE = 11.5
_FONT_SIZES = {
    "headline": 15 * _BOLD_FACTOR,
    "name": 13 * _BOLD_FACTOR,
    "value": 12 * _BOLD_FACTOR,
    "over": _DEFAULT_FONT_SIZE * _BOLD_FACTOR,
    "word": 11,
    "time": 11,
}
"""In pixels, for each class in timeline.css that changes the font."""
_LABEL_GAP = 8


def estimate_width(text: str, css_class: str = "") -> float:
    """Return an upper estimate of the width in pixels of `text` in the font of `css_class`."""
    sizes = (_FONT_SIZES[name] for name in css_class.split() if name in _FONT_SIZES)
    return max(sizes, default=_DEFAULT_FONT_SIZE) * sum(map(_estimate_ems, text))


def draw_text(text: str, x: float, y: float, css_class: str) -> Element:
    """Return `text` with its baseline at `y`."""
    return create_element("text", text, x=x, y=y, class_=css_class)


def draw_clipped_text(text: str, x: float, y: float, width: float, css_class: str) -> Element:
    """Return `text` truncated to `width`, in a viewport that clips letters wider than estimated."""
    visible_text, content = escape_text(text), []
    if estimate_width(visible_text, css_class) > width:
        prefix_width = width - estimate_width("…", css_class)
        visible_text = _take_prefix(visible_text, prefix_width, css_class) + "…"
        content.append(create_element("title", text))
    content.append(draw_text(visible_text, width if "end" in css_class else 0, ASCENT, css_class))
    return create_element("svg", *content, x=x, y=y - ASCENT, width=width, height=LINE_HEIGHT)


def wrap_text(text: str, width: float, css_class: str) -> Iterator[str]:
    """Yield the lines of `text`, each at most `width` pixels wide."""
    remainder = escape_text(text)
    while remainder:
        line = _take_prefix(remainder, width, css_class)
        if len(line) < len(remainder):
            line = line.rpartition(" ")[0] or line
        yield line
        remainder = remainder[len(line) :].lstrip()


class LabelRow:
    """Centered labels on one line, between `left` and `right`."""

    def __init__(self, left: float, right: float) -> None:
        self._left, self._right = left, right
        self._extents: list[tuple[float, float]] = []
        """The center and the half width of each label."""

    def add_label(self, text: str, x: float, y: float, css_class: str) -> list[Element]:
        """Return the label `text` near `x`, or nothing if it would touch an earlier label."""
        half_width = estimate_width(text, css_class) / 2
        x = max(self._left + half_width, min(x, self._right - half_width))
        if any(
            abs(x - other_x) < half_width + _LABEL_GAP + other_half_width
            for other_x, other_half_width in self._extents
        ):
            return []
        self._extents.append((x, half_width))
        return [draw_text(text, x, y, f"{css_class} middle")]


def _estimate_ems(character: str) -> float:
    if character.isascii() or character in _EMS_BY_CHARACTER:
        default = _DEFAULT_EMS if character.isupper() else _LOWERCASE_EMS
        return _EMS_BY_CHARACTER.get(character, default)
    return _FULL_WIDTH_EMS if east_asian_width(character) in "WF" else _DEFAULT_EMS


def _take_prefix(text: str, width: float, css_class: str) -> str:
    ends = accumulate(estimate_width(character, css_class) for character in text)
    return text[: sum(1 for _ in takewhile(lambda end: end <= width, ends))]
