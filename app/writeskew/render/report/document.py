"""The whole HTML file: its styles, its script, and a policy that lets it load nothing else."""

import re
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element

from writeskew.render import messages
from writeskew.render.drawing import timeline
from writeskew.render.drawing.embed import VERDICT_CLASSES
from writeskew.render.drawing.markup import compute_policy_hash, create_element, format_html_page
from writeskew.render.report.article import build_article
from writeskew.trace.exploration_report import ExplorationReport, InputFailure, ReportEntry
from writeskew.trace.exploration_summary import format_headline

_STATIC_DIRECTORY = files("writeskew.render") / "static"
_ICON_URL = re.compile(r"\.\./(signs/\w+\.svg)")


def format_html(
    entries: Sequence[ReportEntry],
    *,
    title: str = "The verdict of each race file",
    overview: Element | None = None,
) -> str:
    """Return a page with each report in `entries`, after `title` and `overview`.

    The default overview is a table of the verdicts. A single report has none.
    """
    style, script = create_element("style"), create_element("script", type="module")
    style.text = _ICON_URL.sub(_encode_icon, _read_static("css/theme.css", "css/report.css"))
    script.text = (
        _read_static("js/reveal.js", "js/stepping.js") + "startStepping(document, reveal);"
    )
    policy = (
        f"default-src 'none'; img-src data:; script-src {compute_policy_hash(script.text)}; "
        f"style-src {compute_policy_hash(style.text)} {compute_policy_hash(timeline.STYLE)}; "
        "base-uri 'none'"
    )
    head = [
        create_element("meta", http_equiv="Content-Security-Policy", content=policy),
        create_element("link", rel="icon", href="data:,"),
        style,
    ]
    content = [
        build_article(entry, format_article_id(index))
        for index, entry in enumerate(entries)
        if isinstance(entry, ExplorationReport)
    ]
    if overview is None and len(entries) == 1 and isinstance(entries[0], ExplorationReport):
        title = format_headline(entries[0].result)
    else:
        overview = _build_overview(entries) if overview is None else overview
        content.insert(0, create_element("nav", create_element("h1", title), overview))
    return format_html_page(title, head, [create_element("main", *content), script]) + "\n"


def format_article_id(index: int) -> str:
    """Return the element id of the article of the entry at `index`."""
    return f"file-{index + 1}"


def _build_overview(entries: Sequence[ReportEntry]) -> Element:
    heading = create_element("tr", create_element("th", "File"), create_element("th", "Verdict"))
    rows = (_build_overview_row(entry, format_article_id(i)) for i, entry in enumerate(entries))
    return create_element("table", heading, *rows)


def _build_overview_row(entry: ReportEntry, element_id: str) -> Element:
    if isinstance(entry, InputFailure):
        name = create_element("span", entry.name)
        outcome = create_element("span", f"{messages.NO_RESULT}: {entry.message}", class_="bad")
    else:
        name = create_element("a", entry.name, href=f"#{element_id}")
        css_class = VERDICT_CLASSES[entry.result.verdict]
        outcome = create_element("span", messages.format_outcome(entry), class_=css_class)
    return create_element("tr", create_element("td", name), create_element("td", outcome))


def _read_static(*paths: str) -> str:
    return "".join((_STATIC_DIRECTORY / path).read_text("utf-8") for path in paths)


def _encode_icon(match: re.Match[str]) -> str:
    encoded = b64encode((_STATIC_DIRECTORY / match[1]).read_bytes()).decode()
    return f"data:image/svg+xml;base64,{encoded}"
