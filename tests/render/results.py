"""Exploration results that are constructed by hand, so that no test here needs a server."""

from dataclasses import replace

from writeskew.trace.events import Effect, Event, EventKind
from writeskew.trace.exploration_result import (
    Anomaly,
    Counterexample,
    ExplorationResult,
    History,
    RuleKind,
    RuleViolation,
    SearchStop,
    StopReason,
    UnexecutedStatement,
)
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict

ASSUMPTION = "No transaction pooler lies between a session and the server."
ROW = "stock (id = 7)"
ORM_COLUMNS = ", ".join(f'"shop_stock"."column_{index}"' for index in range(30))
ORM_SELECT = f'SELECT {ORM_COLUMNS} FROM "shop_stock" WHERE "shop_stock"."id" = 7'
UPDATED = StatementResult("UPDATE 1", row_count=1)
WIDE_ROW = StatementResult(
    "SELECT 1", tuple(f"column_{index}" for index in range(30)), (("12345",) * 30,), 1
)
VIOLATION = RuleViolation(
    RuleKind.INVARIANT,
    "SELECT false",
    StatementResult("SELECT 1", ("holds",), (("f",),), 1),
    'No. 1 is "unique". Always',
    SourceLocation("shop.py", 90),
)
SAFE_RESULT = ExplorationResult(
    Verdict.SAFE,
    "18.1 (Debian)",
    isolation="repeatable_read",
    session_count=2,
    has_rules=True,
    execution_count=12,
    seconds=0.25,
    handled_errors=["40001"],
    assumptions=[ASSUMPTION],
    observed={(("1", None),): History(["a"], [Event(1, 0, EventKind.STATEMENT, line=3)])},
    unexecuted_statements=[UnexecutedStatement(SourceLocation("a.sql", 9), "ROLLBACK")],
)
BOUNDED_RESULT = replace(
    SAFE_RESULT,
    verdict=Verdict.BOUNDED,
    stop=SearchStop(StopReason.PREEMPTION_BOUND, "Others were not run."),
    preemptions_covered=2,
)


def create_event(actor, kind, sql="", line=1, **fields):
    return Event(0, actor, kind, sql=sql, file="shop.py", line=line, **fields)


def create_unsafe_result(events, **counterexample_fields):
    history = History(["buyer 1", "buyer 2"], events)
    return replace(
        SAFE_RESULT,
        verdict=Verdict.UNSAFE,
        stop=SearchStop(StopReason.VIOLATION_FOUND, ""),
        observed={},
        unexecuted_statements=[],
        counterexample=Counterexample(history, "1 2 1", 1, VIOLATION, **counterexample_fields),
    )


def create_unrelated_events(actor, count):
    return [
        create_event(
            actor,
            EventKind.STATEMENT,
            f"UPDATE unrelated SET n = {index}",
            100 + index,
            result=UPDATED,
            is_conflicting=False,
        )
        for index in range(count)
    ]


def create_checkout_result(filler_count):
    """Return a lost update, with `filler_count` unrelated steps before each read and each write."""
    library_line = SourceLocation("/venv/site-packages/oscar/apps/partner/models.py", 212)
    reads, writes = [], []
    for actor in (0, 1):
        reads += [
            create_event(actor, EventKind.BEGIN, "BEGIN", 10, is_conflicting=False),
            *create_unrelated_events(actor, filler_count),
            create_event(
                actor, EventKind.STATEMENT, ORM_SELECT, 11, result=WIDE_ROW, sent_from=library_line
            ),
        ]
        writes += [
            *create_unrelated_events(actor, filler_count),
            create_event(actor, EventKind.STATEMENT, "UPDATE stock SET n = 0", 12, result=UPDATED),
            create_event(actor, EventKind.COMMIT, "COMMIT", 13, is_conflicting=False),
        ]
    return create_unsafe_result(reads + writes, anomaly=Anomaly.LOST_UPDATE, conflicting_rows=[ROW])


LONG_RESULT = create_checkout_result(48)
CRASH_MESSAGE, STALL_MESSAGE = "The connection is lost after the commit.", "31 s pass."
EFFECT_MESSAGE = "The effect charge happens."
FAULTS_RESULT = create_unsafe_result(
    [
        create_event(0, EventKind.PAUSE, "SELECT pay(1)", function=SourceLocation("pay", 44)),
        create_event(1, EventKind.PAUSE, "UPDATE stock SET n = 0", row=ROW),
        create_event(1, EventKind.WAIT, "UPDATE stock SET n = 0", row=ROW, waits_for=(0,)),
        create_event(0, EventKind.EFFECT, message=EFFECT_MESSAGE, effect=Effect("charge", None)),
        create_event(0, EventKind.STATEMENT, "SELECT pay(1)", result=UPDATED),
        create_event(0, EventKind.STALL, message=STALL_MESSAGE),
        create_event(0, EventKind.COMMIT, "COMMIT"),
        create_event(1, EventKind.STATEMENT, "UPDATE stock SET n = 0", result=UPDATED),
        create_event(0, EventKind.CRASH, message=CRASH_MESSAGE),
    ],
    anomaly=Anomaly.WRITE_SKEW,
)
