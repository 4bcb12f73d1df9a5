"""A scan's report as one web page, whose matrix links to each pair."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from writeskew.render.drawing.embed import VERDICT_CLASSES
from writeskew.render.drawing.markup import create_element
from writeskew.render.report.document import format_article_id, format_html
from writeskew.render.scan.matrix import build_matrix, format_totals, format_verdict_label
from writeskew.trace.exploration_report import ExplorationReport


def format_scan_html(reports: Sequence[ExplorationReport], error_message: str | None) -> str:
    """Return the page. `error_message` says why the scan ended before its last pair."""
    rows = build_matrix(reports)
    ordered = sorted(reports, key=lambda report: report.has_passed)
    article_ids = {id(report): format_article_id(index) for index, report in enumerate(ordered)}

    def build_cell(report: ExplorationReport | None) -> Element:
        if report is None:
            return create_element("td", format_verdict_label(report))
        verdict = report.result.verdict
        label = create_element("span", verdict, class_=VERDICT_CLASSES[verdict])
        link = create_element("a", label, href=f"#{article_ids[id(report)]}", title=report.name)
        return create_element("td", link)

    headings = ["Operation", *(str(index + 1) for index in range(len(rows)))]
    table = create_element(
        "table", create_element("tr", *(create_element("th", h, scope="col") for h in headings))
    )
    for row in rows:
        heading = create_element("th", row.label, scope="row")
        table.append(create_element("tr", heading, *map(build_cell, row.cells)))
    overview = create_element("figure", table, tabindex="0")
    if error_message:
        overview.insert(0, create_element("p", error_message, class_="bad"))
    title = "The scan did not finish." if error_message else format_totals(reports)
    return format_html(ordered, title=title, overview=overview)
