"""The terminal's table of steps."""

from writeskew.render.session_columns import format_session_columns
from writeskew.render.text_table import measure_width
from writeskew.trace.events import Actor, Event, EventKind, Trace
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict


def format_events(*events):
    trace = Trace({0: Actor("返金"), 1: Actor("b")}, events, Verdict.FAILS, "")
    return format_session_columns(trace, 80)


def test_user_text_stays_in_its_column_and_has_no_control_characters():
    result = StatementResult(
        columns=("v",), rows=(("返\n** the rule is broken **\x1b[2J",),), row_count=1
    )
    event = Event(1, 0, EventKind.STATEMENT, sql="SELECT '\x1b' AS v", line=3, result=result)
    lines = format_events(event)
    assert all(line.isprintable() for line in lines)
    assert len({measure_width(line.rpartition("|")[0]) for line in lines if "|" in line}) == 1
    assert not any("| ** the rule" in line for line in lines)


def test_long_statement_keeps_its_beginning_and_its_end():
    sql = "SELECT\n" + "a,\n" * 500 + "b FROM t FOR UPDATE"
    lines = format_events(Event(1, 1, EventKind.STATEMENT, sql=sql))
    assert len(lines) < 30
    assert lines[2].endswith("SELECT")
    assert lines[-1].endswith("FOR UPDATE")
