"""Response schemas of a simulation, for the OpenAPI document. Tests validate against them."""

from collections.abc import Mapping

from writeskew.limits import MAX_EVENTS, MAX_LABEL_LENGTH, MAX_PAGE, MAX_PAGE_SIZE
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import RaceName
from writeskew.schemas.fields import (
    Boolean,
    Choice,
    Field,
    Integer,
    Label,
    List,
    Nested,
    Object,
    Text,
    make_object_schema,
)
from writeskew.schemas.guard import make_component_name
from writeskew.schemas.scenario import SCENARIO
from writeskew.trace.events import EVENT_KINDS

OPERATION_STATES = ("absent", "committed")
_EXAMPLE_HEADLINE = "3 credits, over the limit by 1."
_EXAMPLE_CAUSE = "Run 2 counted before run 1 committed."


def _format_enum_descriptions(names: Mapping[str, str]) -> str:
    return "".join(f"\n- `{name}`: {description}" for name, description in names.items())


def _make_outcome_field(race: RaceName) -> Field:
    return Choice(
        RACES[race].outcomes,
        f"How it ended.\n{_format_enum_descriptions(RACES[race].outcomes)}",
        RACES[race].success,
    )


class Event(Object):
    seq = Integer("Its position in the whole trace.", 1, low=1)
    at_ms = Integer("When it happened.", 0)
    run = Integer("Whose event it is. Null for the back office.", 1, low=1, nullable=True)
    kind = Choice(EVENT_KINDS, f"What happened.\n{_format_enum_descriptions(EVENT_KINDS)}", "read")
    message = Text("The event in plain English.", "Run 1 reads the customer's credits: 1 of 2.")


class Trace(Object):
    events = List(Nested(Event), "Events, in the order that they happened.")
    total = Integer(f"Events in the whole trace, which is held to about {MAX_EVENTS:,}.", 8)


class TracePage(Trace):
    page = Integer("This page's number.", 1, low=1, high=MAX_PAGE)
    page_size = Integer("Events on a full page.", 100, low=1, high=MAX_PAGE_SIZE)
    total_pages = Integer("Pages in the whole trace.", 1)


class OperationRow(Object):
    state = Choice(OPERATION_STATES, "The operation's state.", "absent")
    version = Integer("The row's version.", 100)


class CustomerRow(Object):
    credits = Integer("The customer's credits.", 2)
    version = Integer("The version of the customer's row.", 1)


class BackOffice(Object):
    write_at_ms = Integer("When it began.", 3000)
    finished_at_ms = Integer("When it ended.", 3020)
    lock_wait_ms = Integer("Time that it waited for locks.", 0)
    outcome = _make_outcome_field("credit_limit")


_RACE_METRIC_FIELDS: Mapping[RaceName, Mapping[str, Field]] = {
    "credit_limit": {
        "final_credits": Integer("Credits at the end: the most that any one customer holds.", 3),
        "over_limit_by": Integer("How far `final_credits` is past the limit.", 1),
        "credits_by_customer": List(Integer(), "Each customer's credits at the end.", [3], low=1),
        "version_checks_passed": Integer("Version checks and version-bound updates passed.", 0),
        "version_checks_failed": Integer("Those that found a stale version.", 0),
    },
    "single_operation": {
        "effects": Integer("Effects committed.", 2),
        "final_state": Choice(OPERATION_STATES, "The operation's state at the end.", "committed"),
        "final_version": Integer("The version of its row at the end.", 102),
    },
}

_RACE_RUN_FIELDS: Mapping[RaceName, Mapping[str, Field]] = {
    "credit_limit": {
        "saw": Integer("The credits that its first read counted.", 1),
        "customer": Integer("Whom it credits, where there are several.", 1, low=1, optional=True),
        "reconciled": Nested(CustomerRow, "What it reread after a stale version.", optional=True),
    },
    "single_operation": {
        "saw": Nested(OperationRow, "The row as it first read it."),
        "reconciled": Nested(OperationRow, "The row as reread after its rollback.", optional=True),
    },
}


def _make_metrics_schema(race: RaceName) -> type[Object]:
    outcomes = {name: Integer(description, 0) for name, description in RACES[race].outcomes.items()}
    fields = {
        "invariant_held": Boolean(
            "Whether the credits stayed within the limit, or the effects within one.", False
        ),
        **_RACE_METRIC_FIELDS[race],
        "outcomes": Nested(
            make_object_schema(make_component_name(race, "outcomes"), outcomes),
            "How many runs ended each way.",
        ),
        "retries": Integer("Attempts after a run's first.", 0),
        "serialization_failures": Integer("Aborts with 40001, retried or not.", 0),
        "deadlocks": Integer("Aborts with 40P01, retried or not.", 0),
        "lock_timeouts": Integer("Waits ended by `lock_timeout_ms`.", 0),
        "redispatches": Integer("Runs started because another had timed out.", 0),
        "duplicate_grants": Integer("Credits or effects beyond the first for one request.", 0),
        "valid_requests_lost": Integer("Requests that went without although there was room.", 0),
        "max_lock_wait_ms": Integer("The longest that one agent run waited for locks in all.", 0),
        "total_lock_wait_ms": Integer("Time that the agent runs waited for locks, summed.", 0),
        "total_transaction_ms": Integer("Time spent in write transactions, summed.", 40),
        "max_connections": Integer("Most connections held at once.", 1),
        "duration_ms": Integer("The last finish, the back office's included.", 3620),
    }
    return make_object_schema(make_component_name(race, "metrics"), fields)


def _make_run_row_schema(race: RaceName) -> type[Object]:
    fields = {
        "run": Integer("Its number.", 1, low=1),
        "channel": Label("Its label.", "email", max_length=MAX_LABEL_LENGTH),
        "read_at_ms": Integer("When it read.", 0),
        **_RACE_RUN_FIELDS[race],
        "write_at_ms": Integer("Its first BEGIN. Null if it skipped.", 3000, nullable=True),
        "finished_at_ms": Integer("When it ended.", 3020),
        "lock_wait_ms": Integer("Time that it waited for locks, over all attempts.", 0),
        "attempts": Integer("Attempts at the write. 0 if it skipped.", 1),
        "outcome": _make_outcome_field(race),
        "redispatch_of": Integer("The run whose request it took over.", 1, low=1, optional=True),
    }
    return make_object_schema(make_component_name(race, "run_row"), fields)


METRICS = {race: _make_metrics_schema(race) for race in RACES}

_OVERVIEW_FIELDS: Mapping[RaceName, Mapping[str, Field]] = {
    race: {
        "inputs": Nested(
            SCENARIO.variants[race].schema_class,
            "The scenario with its defaults filled in. Posting it again gives the same answer.",
        ),
        "summary": Text(
            "The headline and the explanation together.", f"{_EXAMPLE_HEADLINE} {_EXAMPLE_CAUSE}"
        ),
        "headline": Text(
            "The result in one sentence, which names what went wrong.", _EXAMPLE_HEADLINE
        ),
        "explanation": Text("Why it ended so.", _EXAMPLE_CAUSE),
        "went_well": Boolean(
            "Whether the invariant held, with no request paid twice or lost, and no deadlock.",
            False,
        ),
        "metrics": Nested(METRICS[race], "Figures for the whole simulation, whatever the page."),
        "runs": List(
            Nested(_make_run_row_schema(race)), "One row for each agent run, in order.", low=1
        ),
        "back_office": Nested(BackOffice, "That writer's row, if there is one.", nullable=True),
    }
    for race in RACES
}

SIMULATIONS = [
    make_object_schema(
        make_component_name(race, "simulation"),
        {**overview, "trace": Nested(TracePage, "One page of the decision trace.")},
    )
    for race, overview in _OVERVIEW_FIELDS.items()
]

EXPORTS = [
    make_object_schema(
        make_component_name(race, "export"),
        {
            "format_version": Integer("The version of this file's format.", 1, low=1),
            **overview,
            "trace": Nested(Trace, "The whole decision trace."),
        },
    )
    for race, overview in _OVERVIEW_FIELDS.items()
]
