"""Response schemas of check, compare and sweep, used only for the OpenAPI document."""

from collections.abc import Mapping

from writeskew.json_object import Json
from writeskew.limits import MAX_SEED
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.analysis.sweep import NESTED_METRICS
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import RaceName
from writeskew.model.scenario import DEFAULT_SCENARIOS
from writeskew.schemas.analysis_requests import get_numeric_fields
from writeskew.schemas.fields import (
    Boolean,
    Choice,
    Field,
    Integer,
    List,
    Nested,
    Object,
    SchemaConverter,
    Text,
    make_object_schema,
)
from writeskew.schemas.guard import ISOLATIONS, make_component_name, make_guard_field
from writeskew.schemas.scenario import SCENARIO
from writeskew.schemas.simulation import METRICS, Event
from writeskew.trace.verdict import Verdict


class Fraction(Field):
    types = (float,)
    expected = "a number from 0 to 1"

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"type": "number", "minimum": 0, "maximum": 1}


_VERDICT_FIELD = Choice(
    list(Verdict),
    "`unsafe` if some timing breaks the limit or makes the effect twice, as given or from a "
    "contested start. `fails` if none was found that does, but the guard can deadlock, pay one "
    "request twice or never grant. `inconclusive` if the budget ran out first. Never `bounded`, "
    "which only an exploration gives.",
    "unsafe",
)
_ASSUMPTIONS_FIELD = List(
    Text(),
    "What the verdict takes for granted.",
    ["No writer skips the guard or runs it at another level."],
    low=1,
)
_START_FIELD = Text(
    "Which start this is: the scenario as given, or a contested one.", "from no rows"
)
_NOTES_FIELD = List(
    Text(),
    "What was left out of the scenario, or overrides something in it.",
    ["Every guard runs at repeatable_read, whatever its own level."],
)
_VARIED_FIELD = Choice(
    (name for race in RACES for name in get_numeric_fields(race)), "The field varied.", "gap_ms"
)


def _make_scenario_field(race: RaceName, description: str) -> Field:
    return Nested(SCENARIO.variants[race].schema_class, description)


def _make_property_field(description: str, example: bool) -> Field:
    return Boolean(f"{description} Null if the budget ran out first.", example, nullable=True)


def _make_point_field(description: str, example: int) -> Field:
    return List(Integer(), f"{description}: a value for each axis.", [example], low=1, high=2)


class Bounds(Object):
    runs = Integer("Runs. The verdict says nothing about more.", 2, low=1)
    dispatches_per_run = Integer("Dispatches of one request, the first included.", 1, low=1)
    retries = Integer("Further attempts of each.", 3)
    customers = Integer("Customers.", 1, low=1)
    back_office = Boolean("Whether the back office writes too.", False)


class Properties(Object):
    granted_at_most_once = _make_property_field("Whether no timing grants one request twice.", True)
    valid_request_can_succeed = _make_property_field(
        "Whether some timing grants one within the limit.", True
    )
    deadlock_possible = _make_property_field("Whether some timing has a deadlock.", False)


class JudgedGuard(Object):
    guard = Text("The guard's name.", "advisory_lock")
    isolation = Choice(ISOLATIONS, "The level that it runs at.", "read_committed")


class SearchedStart(Object):
    start = _START_FIELD
    limit = Integer("Its limit, in credit_limit.", 2, optional=True)
    existing_credits = Integer(
        "The credits that it starts with, in credit_limit.", 0, optional=True
    )
    runs = Integer("Its runs.", 3, low=1)
    customers = Integer("Its customers, in credit_limit.", 1, low=1, optional=True)
    verdict = _VERDICT_FIELD


class Change(Object):
    field = Text("A field of the scenario.", "existing_credits")
    given = Integer("Its value as it was sent.", 1)
    used = Integer("Its value in the counterexample.", 0)


CounterexampleStep = make_object_schema(
    "CounterexampleStep",
    {name: Event().get_field(name) for name in ("seq", "run", "kind", "message")},
)


def _make_check_schema(race: RaceName) -> type[Object]:
    counterexample = {
        "fault": Choice([kind.value for kind in FaultKind], "What goes wrong.", "breach"),
        "steps": List(Nested(CounterexampleStep), "The shortest order of steps that shows it."),
        "cause": Text("Why it happens.", "Run 2 counted before run 1 committed."),
        "request": _make_scenario_field(
            race, "A body for POST /simulate that goes wrong in this way."
        ),
        "start": _START_FIELD,
        "changes": List(Nested(Change), "How that start differs from the scenario as given."),
        "replayable": Boolean("Whether a replay on a real server can force this order.", True),
        "note": Text("If it cannot, why.", "This rests on which waiter wins.", nullable=True),
    }
    fields = {
        "inputs": _make_scenario_field(race, "The scenario with its defaults filled in."),
        "verdict": _VERDICT_FIELD,
        "summary": Text("The verdict in words.", "Safe: no timing of 2 runs breaks the limit."),
        "guards": List(Nested(JudgedGuard), "Each guard and level that the runs use.", low=1),
        "starts": List(Nested(SearchedStart), "Where the searches started.", low=1),
        "assumptions": _ASSUMPTIONS_FIELD,
        "bounds": Nested(Bounds, "What the search of the scenario as given covers."),
        "states": Integer("Distinct states searched.", 12),
        "work": Integer("Work spent.", 197),
        "budget": Integer("Work allowed.", 1_000_000, low=1),
        "properties": Nested(Properties, "What was found, over all the starts."),
        "counterexample": Nested(
            make_object_schema(make_component_name(race, "counterexample"), counterexample),
            "The gravest fault that was found, if the guard is unsafe or fails.",
            nullable=True,
        ),
    }
    return make_object_schema(make_component_name(race, "check"), fields)


def _make_candidate_guard_fields(race: RaceName) -> Mapping[str, Field]:
    default_guard = DEFAULT_SCENARIOS[race].guard
    return {
        "guard": Text(
            "The guard's name, numbered if another in this answer has it.", default_guard
        ),
        "definition": make_guard_field(race, "What to send as `guard` to use it.", default_guard),
        "isolation": Choice(ISOLATIONS, "The level that it ran at.", "read_committed"),
    }


class Recommendation(Object):
    guard = Text(
        "The cheapest guard with no fault, if it was proved safe. Otherwise null.",
        "quota_trigger",
        nullable=True,
    )
    reason = Text("Why, or why none.", "quota_trigger is safe in every timing of 2 runs.")


def _make_comparison_schema(race: RaceName) -> type[Object]:
    row = {
        **_make_candidate_guard_fields(race),
        "metrics": Nested(
            METRICS[race], "Its figures at this timing. Null if too much work.", nullable=True
        ),
        "summary": Text("What happened at this timing.", "2 credits, within the limit of 2."),
        "verdict": _VERDICT_FIELD,
        "survives_bypass": _make_property_field(
            "Whether it keeps the limit with the back office too; always null in single_operation.",
            False,
        ),
        "caveat": Text("What the verdict alone would hide.", "It can deadlock.", nullable=True),
        "assumptions": _ASSUMPTIONS_FIELD,
    }
    fields = {
        "inputs": _make_scenario_field(race, "The workload as it was compared."),
        "notes": _NOTES_FIELD,
        "rows": List(
            Nested(make_object_schema(make_component_name(race, "comparison_row"), row)),
            "One for each guard.",
            low=1,
        ),
        "recommendation": Nested(Recommendation, "Which guard to choose."),
    }
    return make_object_schema(make_component_name(race, "comparison"), fields)


class SweepAxis(Object):
    field = _VARIED_FIELD
    values = List(Integer(), "Its values, rising.", [0, 5, 10], low=1)


class Boundary(Object):
    field = _VARIED_FIELD
    breaks_at = _make_point_field("The nearest point found where the invariant broke", 19)
    holds_at = _make_point_field("The nearest point found where it held", 20)
    summary = Text("The boundary in words.", "Breaks at gap_ms 19 and holds at 20.")


def _make_sweep_schema(race: RaceName) -> type[Object]:
    metrics = METRICS[race]()
    cell = {
        "at": _make_point_field("Where it is", 0),
        **{n: metrics.get_field(n) for n in metrics.fields if n not in NESTED_METRICS},
        "seed": Integer(
            "With jitter, whose metrics these are: the first seed that broke, or else the first.",
            0,
            high=MAX_SEED,
            optional=True,
        ),
        "break_share": Fraction("With jitter, the share of seeds that broke.", 0.2, optional=True),
        "break_interval": List(
            Fraction(), "Its 95% Wilson interval.", [0.112, 0.33], low=2, high=2, optional=True
        ),
        "starts_over_limit": Boolean(
            "Whether the customer is over the limit before any run, which is no fault of the "
            "guard. Present only if that is so in some cell.",
            False,
            optional=True,
        ),
    }
    series = {
        **_make_candidate_guard_fields(race),
        "cells": List(
            Nested(make_object_schema(make_component_name(race, "cell"), cell)),
            "One for each point of the grid. The last axis changes fastest.",
            low=1,
        ),
        "boundaries": List(Nested(Boundary), "Where safety flips between neighbouring cells."),
        "caveat": Text(
            "Says in how many cells a request was lost or paid twice, or a deadlock arose.",
            "It loses valid requests in 3 of 9 cells, up to 4 in one.",
            nullable=True,
        ),
    }
    fields = {
        "inputs": _make_scenario_field(race, "The workload, before its fields were varied."),
        "notes": _NOTES_FIELD,
        "axes": List(Nested(SweepAxis), "The fields varied, in order.", low=1, high=2),
        "series": List(
            Nested(make_object_schema(make_component_name(race, "series"), series)),
            "One for each guard.",
            low=1,
        ),
    }
    return make_object_schema(make_component_name(race, "sweep"), fields)


CHECKS = [_make_check_schema(race) for race in RACES]
COMPARISONS = [_make_comparison_schema(race) for race in RACES]
SWEEPS = [_make_sweep_schema(race) for race in RACES]
