"""Request schemas of check, compare and sweep: a scenario plus a few fields."""

from collections.abc import Mapping
from functools import cache, partial

from marshmallow import ValidationError

from writeskew import limits
from writeskew.json_object import Json
from writeskew.model.analysis.sweep import FieldRange
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import RaceName
from writeskew.model.scenario import DEFAULT_SCENARIOS
from writeskew.schemas.fields import Choice, Field, Integer, List, Nested, make_object_schema
from writeskew.schemas.guard import get_other_race_hints, make_component_name, make_guard_field
from writeskew.schemas.scenario import ScenarioBody, get_scenario_fields
from writeskew.schemas.validation_errors import Reason, make_validation_error

_CHECK_EXAMPLES: Mapping[str, Json] = {
    "A guard that passes by luck": {"guard": "conditional_insert"},
    "A safe guard": {"guard": "advisory_lock", "runs": 8},
    "The other race": {"scenario": "single_operation"},
}
_COMPARE_EXAMPLES: Mapping[str, Json] = {
    "Every built-in guard": {},
    "Your own beside two others": {"guards": [["count", "insert"], "quota_row", "serializable"]},
    "The other race": {"scenario": "single_operation"},
}
_EXAMPLE_RANGE = {"field": "gap_ms", "from": 0, "to": 40, "step": 5}
_SWEEP_EXAMPLES: Mapping[str, Json] = {
    "Where the conditional insert fails": {"guard": "conditional_insert", "vary": [_EXAMPLE_RANGE]},
    "With jitter": {"guards": ["recheck", "quota_row"], "jitter_ms": 30, "vary": [_EXAMPLE_RANGE]},
    "The other race": {"scenario": "single_operation"},
}


def make_budget_field(maximum: int) -> Field:
    return Integer(
        "The most work to spend, in units of about one simple step. What is undecided when it "
        "runs out is inconclusive. A comparison may spend as much again on its simulations.",
        100_000,
        low=1,
        high=maximum,
        default=limits.CHECK_BUDGET,
    )


def make_seeds_field(maximum: int) -> Field:
    return Integer(
        "With jitter, how many seeds each cell tries, counting up from `seed`.",
        50,
        low=1,
        high=maximum,
        default=50,
    )


def make_check_body(max_budget: int = limits.CHECK_BUDGET) -> ScenarioBody:
    return ScenarioBody(
        "check_request", lambda race: {"budget": make_budget_field(max_budget)}, _CHECK_EXAMPLES
    )


def make_compare_body(max_budget: int = limits.CHECK_BUDGET) -> ScenarioBody:
    def make_extra_fields(race: RaceName) -> Mapping[str, Field]:
        guards = _make_guards_field(race, "Null means every built-in guard of the race.")
        return {"guards": guards, "budget": make_budget_field(max_budget)}

    return ScenarioBody("compare_request", make_extra_fields, _COMPARE_EXAMPLES)


def make_sweep_body(max_seeds: int = limits.MAX_SEEDS) -> ScenarioBody:
    def make_extra_fields(race: RaceName) -> Mapping[str, Field]:
        guards = _make_guards_field(race, "Null means the scenario as it is.")
        return {
            "guards": guards,
            "vary": make_vary_field(race),
            "seeds": make_seeds_field(max_seeds),
        }

    return ScenarioBody("sweep_request", make_extra_fields, _SWEEP_EXAMPLES)


def _make_guards_field(race: RaceName, null_description: str) -> Field:
    return List(
        make_guard_field(race),
        "The guards to try, each as `guard` takes it, in place of the scenario's and the runs' "
        f"own. {null_description} A scenario's guard that is written as steps is always tried too.",
        [DEFAULT_SCENARIOS[race].guard, ["update_version", "insert"]],
        low=1,
        high=limits.MAX_LISTED_GUARDS,
        default=None,
    )


@cache
def get_numeric_fields(race: RaceName) -> Mapping[str, Integer]:
    """Return the fields of `race` that a sweep can vary."""
    return {
        name: alternative
        for name, field in get_scenario_fields(race).items()
        for alternative in getattr(field, "alternatives", [field])
        if isinstance(alternative, Integer)
    }


@cache
def make_vary_field(race: RaceName) -> Field:
    numeric_fields = get_numeric_fields(race)
    maximum = max(field.high or 0 for field in numeric_fields.values())
    hints_by_name = get_other_race_hints(
        race, {other_race: get_numeric_fields(other_race) for other_race in RACES}
    )
    fields = {
        "field": Choice(
            numeric_fields, "The field to vary.", "gap_ms", hints_by_name=hints_by_name
        ),
        "from": Integer("Its first value, within the field's own bounds.", 0, high=maximum),
        "to": Integer("Its last value, if a step lands on it. Same bounds.", 40, high=maximum),
        "step": Integer("The distance between values.", 5, low=1, high=maximum, default=1),
    }
    return List(
        Nested(
            make_object_schema(make_component_name(race, "range"), fields),
            post_load=partial(_load_axis, numeric_fields),
        ),
        "The one or two fields to vary. Ranges and guards together may make up to "
        f"{limits.MAX_SWEEP_CELLS:,} cells.",
        [_EXAMPLE_RANGE],
        low=1,
        high=2,
        default=[{"field": "gap_ms", "from": 0, "to": 4000, "step": 100}],
    )


def _load_axis(numeric_fields: Mapping[str, Integer], values: Json) -> FieldRange:
    field, bounds = values["field"], {bound: values[bound] for bound in ("from", "to")}
    for bound, value in bounds.items():
        try:
            numeric_fields[field].deserialize(value)
        except ValidationError:
            message = f"Got {value}; {field} takes {numeric_fields[field].expected}."
            raise make_validation_error(message, bound, Reason.INVALID_SCENARIO) from None
    if bounds["to"] < bounds["from"]:
        message = f"Got {bounds['to']}; expected at least {bounds['from']}, where the range starts."
        raise make_validation_error(message, "to", Reason.INVALID_SCENARIO)
    return FieldRange(field, range(bounds["from"], bounds["to"] + 1, values["step"]))
