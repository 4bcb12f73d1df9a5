"""One report as HTML: its verdict, its counterexample, the evidence, and the fixes.

The service's page shows it too, and finds the fixes by the classes `fix` and `about-fixes`.
"""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from writeskew.render import messages
from writeskew.render.drawing.embed import VERDICT_CLASSES
from writeskew.render.drawing.markup import create_element, create_preformatted
from writeskew.render.report.step_table import build_stepper
from writeskew.trace.events import Trace
from writeskew.trace.exploration_report import ExplorationReport, Fix
from writeskew.trace.exploration_result import RuleViolation
from writeskew.trace.exploration_trace import build_trace
from writeskew.trace.statement_result import StatementResult

_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "muted"}
_DIFF_HEADER_LINE_COUNT = 2
_ELEMENTS_PER_STEP = 8
"""Besides a cell for each session, a step has its text and its marks in the drawings."""


def build_article(report: ExplorationReport, element_id: str) -> Element:
    """Return `report` as an `article` element whose id is `element_id`."""
    trace = build_trace(report.result)
    caption = f"{trace.caption} {messages.describe_expectation(report)}".rstrip()
    header = create_element(
        "header",
        create_element("p", report.name, class_="file"),
        create_element("h1", trace.headline, class_=VERDICT_CLASSES[trace.verdict]),
        create_element("p", trace.explanation),
        create_element("p", " ".join(trace.notes), class_="conditions"),
        create_element("p", caption, class_="muted"),
    )
    return create_element("article", header, *_iter_sections(report, trace), id=element_id)


def estimate_element_count(report: ExplorationReport) -> int:
    """Return roughly how many elements the article of `report` has, without building it."""
    count = sum(fix.diff.count("\n") + 1 for fix in report.fixes or ())
    if counterexample := report.result.counterexample:
        session_names, events = counterexample.history
        count += len(events) * (len(session_names) + _ELEMENTS_PER_STEP)
        for table in counterexample.tables.values():
            count += sum(len(row) + 1 for row in (table.columns, *table.rows))
    return count


def _iter_sections(report: ExplorationReport, trace: Trace) -> Iterator[Element]:
    result, counterexample = report.result, report.result.counterexample
    if trace.events:
        yield _build_section("The order that shows it", *build_stepper(trace))
    if counterexample and counterexample.violation:
        yield _build_evidence_section(counterexample.violation, counterexample.tables)
    if result.unexecuted_statements:
        statements = create_preformatted(messages.format_unexecuted_statements(result))
        yield _build_section("Statements that never ran", statements)
    if result.observed:
        observed = create_preformatted(messages.format_observed(result))
        yield _build_section("Observed results", observed)
    for number, fix in enumerate(report.fixes or (), 1):
        yield _build_fix_section(number, fix)
    if report.fixes_note:
        note = create_element("p", report.fixes_note)
        yield _build_section("About fixes", note, css_class="about-fixes")


def _build_section(title: str, *content: Element, css_class: str = "") -> Element:
    return create_element("section", create_element("h2", title), *content, class_=css_class)


def _build_evidence_section(
    violation: RuleViolation, tables: Mapping[str, StatementResult]
) -> Element:
    figures = (
        _build_table(messages.format_table_title(name, violation), rows)
        for name, rows in tables.items()
    )
    figure_list = create_element("div", *figures, class_="tables")
    if violation.is_implicit:
        return _build_section("How it differs from a serial order", figure_list)
    sentences = (create_element("p", text) for text in messages.describe_rule_result(violation))
    return _build_section("The rule", create_preformatted(violation.sql), *sentences, figure_list)


def _build_table(title: str, result: StatementResult) -> Element:
    row_count = result.row_count or 0
    quantity = f"{len(result.rows)} of {row_count:,}" if row_count > len(result.rows) else "The"
    subject = f"{quantity} rows" if row_count else "No rows"
    heading = create_element("tr", *(create_element("th", column) for column in result.columns))
    rows = (create_element("tr", *map(_build_cell, row)) for row in result.rows)
    caption = create_element("figcaption", f"{subject} of {title}")
    return create_element("figure", caption, create_element("table", heading, *rows), tabindex=0)


def _build_cell(value: str | None) -> Element:
    if value is None:
        return create_element("td", "NULL", class_="muted")
    return create_element("td", value)


def _build_fix_section(number: int, fix: Fix) -> Element:
    diff_lines = (
        create_preformatted(line.removesuffix("\r"), _DIFF_CLASSES.get(line[:1], ""))
        for line in fix.diff.removesuffix("\n").split("\n")[_DIFF_HEADER_LINE_COUNT:]
    )
    summary = create_element("summary", "The whole file")
    return _build_section(
        f"Fix {number}: {fix.title}",
        create_element("p", messages.describe_fix(fix)),
        create_element("div", *diff_lines, class_="diff"),
        create_element("details", summary, create_preformatted(fix.race)),
        css_class="fix",
    )
