"""Exploration reports as a JUnit XML file, for CI."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from writeskew.render.exploration_text import format_report
from writeskew.render.messages import NO_RESULT, describe_expectation
from writeskew.text_format import escape_text
from writeskew.trace.exploration_report import ExplorationReport, InputFailure, ReportEntry
from writeskew.trace.exploration_summary import format_headline
from writeskew.trace.verdict import Verdict


def format_junit(entries: Sequence[ReportEntry], suite_name: str = "writeskew explore") -> str:
    """Return a test suite with one test case for each of `entries`."""
    suite = Element("testsuite", name=suite_name, tests=str(len(entries)))
    for entry in entries:
        name, file = escape_text(entry.name), escape_text(entry.file)
        case = SubElement(suite, "testcase", classname="writeskew", name=name, file=file)
        if isinstance(entry, InputFailure):
            SubElement(case, "error", type=NO_RESULT, message=escape_text(entry.message))
        else:
            _add_result(case, entry)
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("errors", str(len(suite.findall("*/error"))))
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return f"<?xml version='1.0' encoding='utf-8'?>\n{tostring(suites, 'unicode')}"


def _add_result(case: Element, report: ExplorationReport) -> None:
    """Add the text report to `case`. A passed case has it too, as it states the assumptions."""
    result = report.result
    case.set("time", f"{result.seconds:.3f}")
    if report.has_passed:
        element = SubElement(case, "system-out")
    else:
        tag = "error" if result.verdict is Verdict.INCONCLUSIVE else "failure"
        message = f"{format_headline(result)} {describe_expectation(report)}".rstrip()
        element = SubElement(case, tag, type=result.verdict, message=escape_text(message))
    element.text = format_report(result)
