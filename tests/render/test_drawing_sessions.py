"""The SVG timeline of an explorer trace, which has SQL and no timestamps."""

from dataclasses import replace

import pytest

from tests.render.test_timeline import find_by_class, get_lane_names, get_mark_positions, get_texts
from writeskew.render.drawing.labels import list_label_candidates
from writeskew.render.drawing.timeline import draw_timeline
from writeskew.trace.events import Actor, Event, EventKind, Trace
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict

SUM = "SELECT coalesce(sum(amount), 0)\n  FROM refunds WHERE order_id = 1"
UPDATE = "UPDATE public.orders SET touched = now() WHERE id = 1"
INSERT = "INSERT INTO refunds (order_id, amount) VALUES (1, 60)"
STEPS = [
    (0, EventKind.STATEMENT, "BEGIN", StatementResult("BEGIN")),
    (0, EventKind.STATEMENT, SUM, StatementResult("SELECT 1", ("coalesce",), (("0",),), 1)),
    (0, EventKind.STATEMENT, UPDATE, StatementResult("UPDATE 1", row_count=1)),
    (1, EventKind.STATEMENT, "BEGIN", StatementResult("BEGIN")),
    (1, EventKind.STATEMENT, SUM, StatementResult("SELECT 1", ("coalesce",), (("0",),), 1)),
    (1, EventKind.WAIT, UPDATE, None),
    (0, EventKind.STATEMENT, INSERT, StatementResult("INSERT 0 1", row_count=1)),
    (0, EventKind.COMMIT, "COMMIT", StatementResult("COMMIT")),
    (1, EventKind.STATEMENT, "", StatementResult("UPDATE 1", row_count=1)),
    (1, EventKind.STATEMENT, INSERT, StatementResult("INSERT 0 1", row_count=1)),
    (1, EventKind.COMMIT, "COMMIT", StatementResult("COMMIT")),
]
REFUNDS = Trace(
    {0: Actor("refund 1", outcome="committed"), 1: Actor("refund 2", outcome="committed")},
    [Event(seq, *step[:2], sql=step[2], result=step[3]) for seq, step in enumerate(STEPS, 1)],
    Verdict.UNSAFE,
    'An order breaks "refunds stay within the payment".',
    violation_seqs=[11],
)


def get_wait_span(svg):
    bar = find_by_class(svg, "wait")[0][0]
    return float(bar.get("x")), float(bar.get("x")) + float(bar.get("width"))


def test_each_step_has_a_mark_in_its_sessions_lane_with_a_label_from_its_sql():
    svg = draw_timeline(REFUNDS)
    assert get_lane_names(svg) == ["refund 1", "refund 2"]
    marks = {int(mark.get("data-seq")): mark for mark in find_by_class(svg, "mark")}
    assert [get_texts(marks[seq]) for seq in (4, 5, 6, 9, 10, 11)] == [
        ["BEGIN"],
        ["SELECT refunds"],
        ["UPDATE orders"],
        ["UPDATE 1"],
        ["INSERT refunds"],
        ["COMMIT"],
    ]
    assert [seq for seq, mark in marks.items() if find_by_class(mark, "breach")] == [11]
    assert get_wait_span(svg) == pytest.approx(
        (get_mark_positions(svg)[6], get_mark_positions(svg)[9]), abs=0.2
    )


def test_trace_without_timestamps_has_no_time_axis_or_chart():
    svg = draw_timeline(REFUNDS)
    assert not [name for name in ("time", "instant", "count", "limit") if find_by_class(svg, name)]


def test_unfinished_wait_extends_past_last_event():
    svg = draw_timeline(replace(REFUNDS, events=REFUNDS.events[:7], violation_seqs=[]))
    assert get_wait_span(svg)[1] > max(get_mark_positions(svg).values())


def test_session_without_events_has_empty_lane():
    assert get_lane_names(
        draw_timeline(replace(REFUNDS, events=REFUNDS.events[:1], violation_seqs=[]))
    )[1:] == ["refund 2"]
    assert not get_mark_positions(draw_timeline(replace(REFUNDS, events=[], violation_seqs=[])))


@pytest.mark.parametrize(
    ("sql", "label"),
    [
        ("-- from here\n/* update x */ select 'from y' FROM \"Doctors\"", "SELECT Doctors"),
        ("SELECT pg_advisory_xact_lock(1)", "SELECT pg_advisory_xact_l…"),
        ("delete from only app.jobs", "DELETE jobs"),
        ("SAVEPOINT a", "SAVEPOINT"),
        ("/* a /* b */ c */ SELECT $$ from x $$, E'\\' from y' FROM t", "SELECT t"),
        ("SELECT a FROM t WHERE b = 'truncated", "SELECT t"),
    ],
)
def test_label_is_command_and_target(sql, label):
    assert list_label_candidates(Event(1, 0, EventKind.STATEMENT, sql=sql), None)[0] == label
