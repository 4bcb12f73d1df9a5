"""The sentences about a report that several formats share."""

from collections.abc import Iterator

from writeskew.render.statement_text import format_rows, format_statement_result
from writeskew.text_format import format_count
from writeskew.trace.exploration_json import sort_observed
from writeskew.trace.exploration_report import ExplorationReport, Fix
from writeskew.trace.exploration_result import ExplorationResult, RuleViolation

NO_RESULT = "no answer"
"""Replaces the verdict of a file that has an input failure."""


def format_outcome(report: ExplorationReport) -> str:
    """Return the verdict of `report` for an overview, and whether it was the expected one."""
    result, expected_verdict = report.result, report.expected_verdict
    parts: list[str] = [result.verdict]
    if expected_verdict:
        parts.append("as expected" if report.has_passed else f"but expected {expected_verdict}")
    if not (result.has_rules or result.counterexample):
        parts.append("with no rule")
    return ", ".join(parts)


def describe_expectation(report: ExplorationReport) -> str:
    """Return a sentence on the file's `@expect`, or an empty string if it has none."""
    if report.expected_verdict is None:
        return ""
    return f"The file expects {report.expected_verdict}."


def describe_rule_result(violation: RuleViolation) -> Iterator[str]:
    """Yield a sentence on the violated rule's result, and one on each result that it allows."""
    result = violation.result
    is_false = result.rows == (("f",),) and not violation.serial_results
    yield "It gives false." if is_false else f"It gives: {format_statement_result(result)}"
    for rows in violation.serial_results:
        yield f"One after another, the sessions can give: {format_rows(rows, result.columns)}"


def format_table_title(name: str, violation: RuleViolation | None) -> str:
    """Return the title of the table `name` that is evidence of `violation`."""
    return name if violation and violation.is_implicit else f"{name}, at that moment"


def describe_fix(fix: Fix) -> str:
    """Return the sentences on the proof, the cost and the assumptions of `fix`."""
    return f"It was proved safe in {format_count(fix.orders, 'order')}. {fix.cost} {fix.assumes}"


def format_unexecuted_statements(result: ExplorationResult) -> str:
    """Return the statements that never ran as SQL, each after a comment with its line."""
    statements = result.unexecuted_statements
    return "\n".join(f"-- line {location.line}\n{sql}" for location, sql in statements)


def format_observed(result: ExplorationResult) -> str:
    """Return the observed results of `result`, one on each line."""
    return "\n".join(map(format_rows, sort_observed(result.observed)))
