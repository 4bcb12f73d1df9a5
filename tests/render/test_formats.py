"""What every format of an exploration's report shows."""

from dataclasses import replace
from xml.etree.ElementTree import fromstring, tostring

import pytest

from tests.render.results import (
    ASSUMPTION,
    BOUNDED_RESULT,
    CRASH_MESSAGE,
    EFFECT_MESSAGE,
    FAULTS_RESULT,
    LONG_RESULT,
    ORM_SELECT,
    ROW,
    SAFE_RESULT,
    STALL_MESSAGE,
    create_checkout_result,
    create_event,
    create_unrelated_events,
    create_unsafe_result,
)
from writeskew.explore.race_file.replay_script import format_replay_script
from writeskew.render.drawing.timeline import draw_timeline
from writeskew.render.exploration_text import format_report, format_source_lines
from writeskew.render.junit import format_junit
from writeskew.render.markdown import format_markdown
from writeskew.render.report.document import format_html
from writeskew.render.script_steps import UnscriptableError
from writeskew.render.statement_text import abbreviate_select_lists
from writeskew.render.step_text import describe_steps
from writeskew.trace.events import EventKind
from writeskew.trace.exploration_report import ExplorationReport
from writeskew.trace.exploration_summary import format_summary
from writeskew.trace.exploration_trace import build_trace

REPORT_FORMATTERS = {
    "text": lambda result: format_report(result, 200),
    "junit": lambda result: format_junit([ExplorationReport(result)]),
    "markdown": lambda result: format_markdown([ExplorationReport(result)]),
    "markdown of several": lambda result: format_markdown([ExplorationReport(result)] * 2),
    "html": lambda result: format_html([ExplorationReport(result)]),
}
COUNTEREXAMPLE_FORMATTERS = {
    "svg": lambda result: " ".join(
        fromstring(tostring(draw_timeline(build_trace(result)))).itertext()
    ),
    "sql": lambda result: format_replay_script(result, [], "sql").replace("\n--", ""),
    "spec": lambda result: format_replay_script(result, [], "isolationtester").replace("\n#", ""),
}
FORMATTERS = REPORT_FORMATTERS | COUNTEREXAMPLE_FORMATTERS


@pytest.mark.parametrize(
    ("format_name", "result"),
    [
        *((name, LONG_RESULT) for name in FORMATTERS),
        *((name, result) for name in REPORT_FORMATTERS for result in (SAFE_RESULT, BOUNDED_RESULT)),
    ],
)
def test_format_states_verdict_isolation_handled_errors_and_assumptions(format_name, result):
    text = FORMATTERS[format_name](result)
    assert result.verdict in text.lower()
    for expected in ("REPEATABLE READ", "40001", ASSUMPTION):
        assert expected in text


@pytest.mark.parametrize("format_name", [*REPORT_FORMATTERS, "svg"])
def test_format_shows_function_lines_rows_effects_crashes_and_stalls(format_name):
    text = FORMATTERS[format_name](FAULTS_RESULT)
    for expected in ("line 44 of pay", ROW, EFFECT_MESSAGE, CRASH_MESSAGE[:30], STALL_MESSAGE):
        assert expected in text


def test_statement_with_several_events_shows_its_sql_once():
    texts = describe_steps(build_trace(FAULTS_RESULT))
    assert [seq for seq, text in texts.items() if text.sql] == [1, 2, 7]


def test_long_counterexample_fits_on_one_screen_and_names_the_conflict():
    assert len(LONG_RESULT.counterexample.history.steps) == 200
    text = format_report(LONG_RESULT)
    assert len(text.splitlines()) <= 60
    assert "unrelated" not in text
    for expected in ("lost update", ROW, "partner/models.py:212", '"id" = 7'):
        assert expected in text


def test_source_lines_are_those_of_unfolded_steps():
    lines = format_source_lines(LONG_RESULT).splitlines()[1:]
    assert [int(line.split(":")[1]) for line in lines] == [10, 11, 212, 12, 13]


def test_folding_keeps_the_boundaries_of_a_conflicting_transaction():
    trace = build_trace(LONG_RESULT)
    visible_events = [event for event in trace.events if event.seq not in trace.folded_seqs]
    assert [event.line for event in visible_events] == [10, 11, 10, 11, 12, 13, 12, 13]
    marks = draw_timeline(trace).findall(".//*[@class='mark']")
    assert {int(mark.get("data-seq")) for mark in marks} == {e.seq for e in visible_events}


def test_short_counterexample_is_not_folded():
    assert not build_trace(create_checkout_result(4)).folded_seqs


def test_statement_whose_first_pauses_are_folded_still_shows_its_sql():
    pause = create_event(0, EventKind.PAUSE, "UPDATE stock SET n = 0", is_conflicting=False)
    events = [
        *[pause] * 30,
        replace(pause, is_conflicting=True),
        *create_unrelated_events(1, 2),
        replace(pause, kind=EventKind.STATEMENT),
        create_event(0, EventKind.COMMIT, "COMMIT"),
    ]
    trace = build_trace(create_unsafe_result(events))
    assert trace.folded_seqs == {*range(1, 31), 32, 33}
    texts = describe_steps(trace)
    assert (texts[31].sql, texts[34].sql) == (pause.sql, "")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT t.a, t.b, t.c FROM t",
        "SELECT t.a, t.b, t.c, t.d, t.e, app.take_lock(1) FROM t",
        "INSERT INTO t (a, b, c, d, e, f, g) VALUES (1, 2, 3, 4, 5, 6, 7)",
    ],
)
def test_only_long_lists_of_plain_columns_are_abbreviated(sql):
    assert abbreviate_select_lists(sql) == sql
    abbreviated = abbreviate_select_lists(ORM_SELECT)
    assert "28 more" in abbreviated
    assert abbreviated.endswith(ORM_SELECT.partition(" FROM ")[2])


def test_summary_names_the_steps_of_the_crash_and_the_stall():
    summary = format_summary(FAULTS_RESULT)
    assert f"step 6: {STALL_MESSAGE}" in summary
    assert "connection at step 9" in summary


def test_summary_mentions_overlap_only_for_a_serial_counterexample():
    counterexample = replace(LONG_RESULT.counterexample, preemption_count=0)
    for is_serial in (False, True):
        result = replace(LONG_RESULT, counterexample=replace(counterexample, is_serial=is_serial))
        assert ("overlap" in format_summary(result)) is is_serial


@pytest.mark.parametrize(
    "result",
    [
        create_unsafe_result([create_event(0, EventKind.PAUSE, "SELECT pay(1)")]),
        create_unsafe_result([create_event(0, EventKind.STALL, message=STALL_MESSAGE)]),
        create_unsafe_result([create_event(0, EventKind.COMMIT, "COMMIT")], is_inferred=True),
    ],
)
def test_script_is_refused_if_it_cannot_reproduce_the_counterexample(result):
    with pytest.raises(UnscriptableError, match="--order '1 2 1'"):
        format_replay_script(result, [], "sql")


def test_wide_row_of_a_folded_trace_keeps_the_columns_of_the_rule():
    trace = replace(build_trace(LONG_RESULT), rule_sql="SELECT column_17 > 0 FROM shop_stock")
    seq = next(event.seq for event in trace.events if event.sql == ORM_SELECT)
    for folded_seqs, is_complete in ((trace.folded_seqs, False), (frozenset(), True)):
        outcome = describe_steps(replace(trace, folded_seqs=folded_seqs))[seq].outcome
        assert "column_17 = " in outcome
        assert ("column_18 = " in outcome) == is_complete
