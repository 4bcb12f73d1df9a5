"""An exploration's JSON and its inverse."""

import json
from dataclasses import replace

import pytest

from tests.render.results import (
    BOUNDED_RESULT,
    FAULTS_RESULT,
    LONG_RESULT,
    SAFE_RESULT,
    VIOLATION,
    create_event,
)
from writeskew.render.exploration_text import format_report
from writeskew.render.report.document import format_html
from writeskew.trace.events import EventKind
from writeskew.trace.exploration_json import deserialize_result, serialize_result
from writeskew.trace.exploration_report import (
    ExplorationReport,
    Fix,
    InputFailure,
    combine_exit_codes,
    deserialize_report,
    serialize_report,
)
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict

FAILURE = create_event(1, EventKind.ERROR, result=StatementResult(sqlstate="23505", message="dup"))
FAILED_RESULT = replace(
    FAULTS_RESULT,
    verdict=Verdict.FAILS,
    counterexample=replace(
        FAULTS_RESULT.counterexample, violation=None, failure=FAILURE, advice="Allow it."
    ),
)


@pytest.mark.parametrize(
    "result", [SAFE_RESULT, BOUNDED_RESULT, LONG_RESULT, FAULTS_RESULT, FAILED_RESULT]
)
def test_deserialized_report_gives_the_same_json_text_and_html(result):
    fixes = [Fix("Lock", "race", "diff", "Cost.", "Assumes.", 3)]
    report = ExplorationReport(result, "a.sql", Verdict.SAFE, fixes, "Note.", ["pay", "refund"])
    data = json.loads(json.dumps(serialize_report(report)))
    restored = deserialize_report(data)
    assert serialize_report(restored) == data
    assert format_report(restored.result) == format_report(result)
    assert format_html([restored]) == format_html([report])


def test_json_has_the_conditions_of_the_verdict():
    data = serialize_result(BOUNDED_RESULT)
    assert (data["verdict"], data["complete"], data["stop_reason"]) == (
        "bounded",
        False,
        "preemption_bound",
    )
    assert (data["isolation"], data["handled_errors"]) == ("repeatable_read", ["40001"])
    assert data["assumptions"] == BOUNDED_RESULT.assumptions
    assert serialize_result(SAFE_RESULT)["stop_reason"] is None


def test_headline_keeps_the_full_stops_of_a_title():
    data = serialize_result(LONG_RESULT)
    assert data["headline"].endswith(f'"{VIOLATION.title}".')
    assert data["summary"].startswith(data["headline"])


@pytest.mark.parametrize("change", [{"verdict": "fine"}, {"observed": [[]]}])
def test_inconsistent_json_is_rejected(change):
    with pytest.raises(ValueError, match=r"Verdict|observed"):
        deserialize_result(serialize_result(LONG_RESULT) | change)


@pytest.mark.parametrize(
    ("verdicts", "expected_verdict", "exit_code"),
    [
        ([Verdict.SAFE, Verdict.BOUNDED], None, 0),
        ([Verdict.BOUNDED], Verdict.SAFE, 1),
        ([Verdict.SAFE], Verdict.UNSAFE, 1),
        ([Verdict.INCONCLUSIVE], Verdict.INCONCLUSIVE, 0),
        ([Verdict.SAFE, Verdict.INCONCLUSIVE], None, 2),
        ([Verdict.FAILS, Verdict.INCONCLUSIVE], None, 1),
    ],
)
def test_exit_code_combines_the_verdicts(verdicts, expected_verdict, exit_code):
    reports = [
        ExplorationReport(replace(SAFE_RESULT, verdict=verdict), "", expected_verdict)
        for verdict in verdicts
    ]
    assert combine_exit_codes(reports) == exit_code
    assert combine_exit_codes([*reports, InputFailure("a.sql", "")]) == 2
