"""An exploration's JSON, which POST /explore returns and which may be sent back to be drawn."""

from typing import Any, ClassVar

from marshmallow import post_load

from writeskew.json_object import Json
from writeskew.limits import MAX_PAGE, MAX_PAGE_SIZE
from writeskew.schemas.counterexample import RaceCounterexample
from writeskew.schemas.exploration_fields import (
    EXAMPLE_RACE,
    ExtensibleObject,
    MultilineText,
    Seconds,
    create_count_field,
    create_list_field,
    create_rows_field,
)
from writeskew.schemas.fields import (
    Body,
    Boolean,
    Choice,
    Integer,
    Nested,
)
from writeskew.schemas.validation_errors import Reason, make_validation_error
from writeskew.trace.exploration_report import deserialize_report
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.verdict import Verdict

_EXAMPLE_RESULT: Json = {
    "verdict": "fails",
    "summary": "Fails: divide gets the error 22012.",
    "server_version": "17.6",
    "orders": 1,
    "seconds": 0.01,
    "complete": True,
    "switches_covered": 0,
    "errors": ["22012"],
    "observed": [],
    "observed_orders": [],
    "never_ran": [],
    "counterexample": {
        "sessions": ["divide"],
        "switches": 0,
        "steps": [
            {
                "seq": 1,
                "session": "divide",
                "kind": "error",
                "file": "race.sql",
                "line": 2,
                "sql": "SELECT 1 / 0",
                "note": None,
                "tag": None,
                "columns": [],
                "rows": [],
                "row_count": None,
                "error": {"sqlstate": "22012", "message": "division by zero", "detail": ""},
                "waits_for": [],
            }
        ],
        "rule": None,
        "tables": [],
    },
}


class RaceTurn(ExtensibleObject):
    session = MultilineText("Whose turn it is.", "book 1")
    lines = create_list_field(create_count_field(nullable=True), "The lines that it runs.", [4])


class UnusedStatement(ExtensibleObject):
    file = MultilineText("The file that holds it.", "race.sql")
    line = create_count_field("The line at which it begins.", 4, nullable=True)
    sql = MultilineText("The statement as it is written.", "ROLLBACK")


class RaceFix(ExtensibleObject):
    title = MultilineText("The repair, in a few words.", "Take an advisory lock first")
    race = MultilineText("The whole text of the repaired file.", EXAMPLE_RACE)
    diff = MultilineText(
        "What has changed, as a unified diff.", "+SELECT pg_advisory_xact_lock(1);"
    )
    cost = MultilineText("What it costs in waits or retries.", "Sessions wait for each other.")
    assumes = MultilineText("What must hold for it to work.", "Every writer takes the same lock.")
    orders = create_count_field("The orders that were run to prove it.", 3)


class StepPage(ExtensibleObject):
    page = Integer("This page's number.", 1, low=1, high=MAX_PAGE)
    page_size = Integer("Steps on a full page.", 100, low=1, high=MAX_PAGE_SIZE)
    total = create_count_field("Steps in the whole counterexample. 0 if there is none.", 4)
    total_pages = create_count_field("Pages in the whole counterexample.", 1)


class Exploration(ExtensibleObject, Body):
    """What `writeskew explore --json` prints. Keys that version 2.0.0 lacked are optional."""

    examples: ClassVar = {"A statement fails": _EXAMPLE_RESULT}

    file = MultilineText("The race file's name.", "race.sql", optional=True)
    operations = create_list_field(
        MultilineText(),
        "In a scan's result, the names of the pair.",
        ["refund", "refund"],
        optional=True,
    )
    expect = Choice(list(Verdict), "The file's `@expect`.", "unsafe", nullable=True, optional=True)
    passed = Boolean(
        "Whether the verdict is that one, or else `safe` or `bounded`.", False, optional=True
    )
    verdict = Choice(list(Verdict), "`safe` only if every order was covered.", "unsafe")
    headline = MultilineText(
        "The first sentence of `summary`.", "Fails: an order ends in a deadlock.", optional=True
    )
    summary = MultilineText(
        "The verdict in words.", 'Unsafe: an order breaks "one seat is booked".'
    )
    server_version = MultilineText("The PostgreSQL that ran it.", "17.6")
    isolation = MultilineText(
        "The level of every transaction that names none.", "read_committed", optional=True
    )
    session_count = create_count_field("The sessions, copies included.", 2, optional=True)
    has_rules = Boolean(
        "If false, and with no `@observe`, each order had to end as some serial order does.",
        True,
        optional=True,
    )
    orders = create_count_field("How many orders were run on the server.", 3)
    seconds = Seconds("How long the search took.", 0.05)
    complete = Boolean("Whether every order was covered.", False)
    stop_reason = Choice(
        list(StopReason),
        "Why the search ended early. Null if it is complete.",
        "violation_found",
        nullable=True,
        optional=True,
    )
    stop_message = MultilineText(
        "That reason in words.", "The budget of 9 s ran out.", nullable=True, optional=True
    )
    switches_covered = create_count_field(
        "Every order with up to this many switches was covered.", 0, nullable=True
    )
    errors = create_list_field(
        MultilineText(), "The SQLSTATEs that were met and not handled.", ["40P01"]
    )
    handled_errors = create_list_field(
        MultilineText(),
        "The SQLSTATEs that the sessions met and handled.",
        ["40001"],
        optional=True,
    )
    assumptions = create_list_field(
        MultilineText(),
        "What the verdict relies on for this race.",
        ["Crashes were not tried."],
        optional=True,
    )
    observed = create_list_field(
        create_rows_field(), "With `@observe`, each distinct result.", [[["2"]]]
    )
    observed_orders = create_list_field(
        create_list_field(Nested(RaceTurn)), "For each of those, an order that gives it."
    )
    never_ran = create_list_field(Nested(UnusedStatement), "The statements that no order ran.")
    order = MultilineText(
        "The counterexample's schedule. A request with it replays the counterexample.",
        "1 2 1 2",
        nullable=True,
        optional=True,
    )
    counterexample = Nested(RaceCounterexample, "The simplest order with a fault.", nullable=True)
    fixes = create_list_field(
        Nested(RaceFix), "With `suggest`, the proven repairs.", nullable=True, optional=True
    )
    fixes_note = MultilineText(
        "Why there are none, or what was not tried.", "It is safe.", nullable=True, optional=True
    )
    script = MultilineText(
        "With `script_format`, a script that reproduces the counterexample.",
        "BEGIN;",
        nullable=True,
        optional=True,
    )
    script_note = MultilineText(
        "With `script_format`, why there is no script.",
        "There is no order to write a script of.",
        nullable=True,
        optional=True,
    )
    trace = Nested(StepPage, "Which page of the steps this is. Only over HTTP.", optional=True)

    @post_load
    def load_report(self, data: Json, **_: Any) -> Json:
        try:
            report = deserialize_report(data)
        except ValueError as error:
            message = f"This is not an explorer's answer: {error}."
            raise make_validation_error(message, reason=Reason.NO_COUNTEREXAMPLE) from None
        step_count = len(data["counterexample"]["steps"]) if data["counterexample"] else 0
        if "trace" in data and step_count < data["trace"]["total"]:
            message = "This is one page of the steps. Send them all."
            raise make_validation_error(message, "counterexample.steps", Reason.NO_COUNTEREXAMPLE)
        return {"report": report}
