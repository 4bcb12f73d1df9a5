"""The compact view for an iframe: the verdict and the timeline, with no script."""

from xml.etree.ElementTree import Element

from writeskew.render.drawing.markup import create_element, format_html_page
from writeskew.render.drawing.timeline import draw_timeline
from writeskew.trace.events import Trace
from writeskew.trace.verdict import Verdict

VERDICT_CLASSES = {
    Verdict.SAFE: "held",
    Verdict.UNSAFE: "broken",
    Verdict.FAILS: "broken",
    Verdict.INCONCLUSIVE: "unknown",
    Verdict.BOUNDED: "unknown",
}
"""The class that gives each verdict its icon in theme.css."""

_WIDTHS_BY_CLASS = {"narrow": 340, "medium": 660, "wide": 1000}
_MAX_LANES = 3
"""As many as fit in the documented iframe. With that many, the legend is omitted."""


def format_embed_page(trace: Trace, query: str) -> str:
    """Return the HTML page for `trace`. `query` is its scenario, for the link to the full page."""
    head = [
        create_element("link", rel="icon", href="static/icon.svg"),
        create_element("link", rel="stylesheet", href="static/css/theme.css"),
        create_element("link", rel="stylesheet", href="static/css/embed.css"),
    ]
    main = create_element(
        "main",
        create_element("h1", trace.headline, class_=VERDICT_CLASSES[trace.verdict]),
        create_element("p", trace.explanation),
        *draw_responsive_timelines(trace, _MAX_LANES, has_legend=len(trace.actors) < _MAX_LANES),
    )
    link = create_element(
        "a", "Open in writeskew", href=f"./#{query}", target="_blank", rel="noopener"
    )
    footer = create_element("footer", create_element("span", trace.caption), link)
    return format_html_page(trace.headline, head, [main, footer])


def draw_responsive_timelines(
    trace: Trace, max_lanes: int, has_legend: bool = True
) -> list[Element]:
    """Return a drawing of `trace` for each width. A style sheet shows the one that fits."""
    return [
        create_element(
            "div",
            draw_timeline(trace, width, max_lanes, titled=False, has_legend=has_legend),
            class_=css_class,
        )
        for css_class, width in _WIDTHS_BY_CLASS.items()
    ]
