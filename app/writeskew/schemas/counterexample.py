"""The counterexample in an exploration's JSON. Keys that version 2.0.0 lacked are optional."""

from writeskew.schemas.exploration_fields import (
    ExtensibleObject,
    MultilineText,
    create_count_field,
    create_list_field,
    create_rows_field,
)
from writeskew.schemas.fields import Boolean, Choice, Nested
from writeskew.trace.events import EVENT_KINDS

_EXAMPLE_QUERY = "SELECT count(*) <= 1 FROM seats"


class ServerError(ExtensibleObject):
    sqlstate = MultilineText("PostgreSQL's code for it.", "40001")
    message = MultilineText("PostgreSQL's message.", "could not serialize access")
    detail = MultilineText("Its detail and hint. It may be empty.", "")


class ServerResult(ExtensibleObject):
    tag = MultilineText("The server's word for what was done.", "SELECT 1", nullable=True)
    columns = create_list_field(MultilineText(), "The names of the columns.", ["count"])
    rows = create_rows_field("The first rows, each value as the server's text or null.", [["1"]])
    row_count = create_count_field(
        "How many rows were returned or changed in all.", 1, nullable=True
    )
    error = Nested(ServerError, "The error, if there was one.", nullable=True)


class FunctionLine(ExtensibleObject):
    name = MultilineText("The function, procedure or trigger function.", "transfer")
    line = create_count_field("The line of its body.", 4, nullable=True)


class SourceLine(ExtensibleObject):
    file = MultilineText("The source file.", "shop/checkout.py")
    line = create_count_field("The line in it.", 42, nullable=True)


class RaceEffect(ExtensibleObject):
    name = MultilineText("The effect's name.", "charge")
    key = MultilineText("Its idempotency key.", "order-1", nullable=True)


class RaceStep(ServerResult):
    seq = create_count_field("Its position in the whole order.", 1, low=1)
    session = MultilineText("Whose step it is.", "book 1")
    kind = Choice(EVENT_KINDS, "What happened.", "statement")
    file = MultilineText("The file that holds the statement.", "race.sql")
    line = create_count_field("The line at which the statement begins.", 4, nullable=True)
    sql = MultilineText("The statement, with its variables filled in.", "COMMIT")
    note = MultilineText(
        "Explains a step that the file does not hold.", "Disconnects.", nullable=True
    )
    waits_for = create_list_field(MultilineText(), "The sessions that block it.", [])
    function = Nested(
        FunctionLine,
        "Where it is paused or blocked, or fails, inside a function.",
        nullable=True,
        optional=True,
    )
    row = MultilineText(
        "The row at which it is paused or blocked.", "seats (id = 1)", nullable=True, optional=True
    )
    sent_from = Nested(
        SourceLine,
        "The line of a library or application that sent it.",
        nullable=True,
        optional=True,
    )
    effect = Nested(RaceEffect, "What an `effect` step records.", nullable=True, optional=True)
    is_conflicting = Boolean(
        "False if it takes no part in the conflict, so that a report may fold it.",
        True,
        optional=True,
    )


class BrokenRule(ServerResult):
    kind = MultilineText(
        "The name of its section: `invariant`, `finally` or `serial`.", "invariant"
    )
    title = MultilineText("Its title.", "one seat is booked at most", nullable=True)
    file = MultilineText("The file that holds it.", "race.sql", nullable=True, optional=True)
    is_function = Boolean("Whether it is a Python function and not a query.", False, optional=True)
    line = create_count_field("The line at which its query begins.", 6, nullable=True)
    sql = MultilineText("Its query.", _EXAMPLE_QUERY)
    serial_results = create_list_field(
        create_rows_field(), "For a `serial` rule, the results that it allows.", []
    )


class RaceTable(ServerResult):
    name = MultilineText("The table's name.", "seats")


class RaceFailure(ServerResult):
    session = MultilineText("The session that it ends.", "book 1")
    line = create_count_field("The line of the statement that fails.", 4, nullable=True)


class RaceCounterexample(ExtensibleObject):
    sessions = create_list_field(
        MultilineText(), "The sessions that take part.", ["book 1", "book 2"]
    )
    switches = create_count_field("How often one session interrupts another.", 1)
    steps = create_list_field(
        Nested(RaceStep), "The steps in order. POST /explore gives one page of them."
    )
    rule = Nested(BrokenRule, "The rule that is broken, if one is.", nullable=True)
    failure = Nested(
        RaceFailure, "The unhandled error, if there is one.", nullable=True, optional=True
    )
    is_serial = Boolean("Whether the sessions run one after another in it.", False, optional=True)
    anomaly = MultilineText(
        "`lost update`, `write skew`, `read skew` or `deadlock`, if it is one of those.",
        "write skew",
        nullable=True,
        optional=True,
    )
    conflicting_rows = create_list_field(
        MultilineText(),
        "The rows over which the sessions conflict.",
        ["seats (id = 1)"],
        optional=True,
    )
    advice = MultilineText(
        "What to write in the race file if the failure is intended.",
        "Add allow=23505.",
        nullable=True,
        optional=True,
    )
    tables = create_list_field(Nested(RaceTable), "The tables that the rule reads, at that moment.")
