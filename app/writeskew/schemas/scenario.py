"""The scenario in a request: one schema for each race, selected by `scenario`."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_args

from marshmallow import missing, post_load, pre_load, validates_schema

from writeskew import limits
from writeskew.json_object import Json
from writeskew.model.guards.catalog import resolve_guard
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import RaceName
from writeskew.model.scenario import (
    DEFAULT_SCENARIOS,
    Action,
    IdempotencyKey,
    RunSpec,
    Scenario,
    ScheduleEntry,
)
from writeskew.schemas.fields import (
    Boolean,
    Choice,
    Either,
    Field,
    Integer,
    Label,
    List,
    Nested,
    Object,
    Tagged,
    make_object_schema,
)
from writeskew.schemas.guard import (
    ISOLATIONS,
    get_other_race_hints,
    make_component_name,
    make_guard_field,
)
from writeskew.schemas.validation_errors import Reason, make_validation_error

DEFAULT_RACE = Scenario().scenario
RACE_DESCRIPTION = (
    "The race. In credit_limit, runs grant credits under a limit; "
    "in single_operation, nodes perform one operation that must take effect once."
)

_EXAMPLES: Mapping[str, Json] = {
    "Two runs and no guard": {},
    "A guard of your own": {"guard": ["advisory_lock", "count", "insert"], "gap_ms": 0},
    "The other race": {"scenario": "single_operation"},
}
_MAX_RUN_NUMBER = limits.MAX_RUNS * (limits.MAX_REDISPATCHES + 1)


def _make_duration_field(
    description: str, example: int, default: int | None, low: int = 0
) -> Integer:
    return Integer(description, example, low=low, high=limits.MAX_TIME_MS, default=default)


class MoveObject(Object):
    run = Integer(
        "Who moves. 0 is the back office; of n runs, run i's d-th re-dispatch is d * n + i.",
        1,
        high=_MAX_RUN_NUMBER,
    )
    action = Choice(
        get_args(Action),
        "step: its read, next statement or transaction end. snapshot: its NOWAIT or try statement "
        "takes its snapshot, and tries the lock at its next step. wake: it wins the race among the "
        "waiters just woken. deadlock, lock_timeout: that timer fires.",
        "step",
        default="step",
    )


def _make_run_schema(race: RaceName) -> type[Object]:
    fields = {
        "start_ms": _make_duration_field("When it reads. Null spaces it by `gap_ms`.", 0, None),
        "think_ms": _make_duration_field("Its think time. Null means the scenario's.", 3000, None),
        "write_ms": _make_duration_field(
            "Its write time. Null means the scenario's.", 20, None, low=1
        ),
        "guard": make_guard_field(
            race,
            "Its guard, which may not be one that lives in the schema. Null means the scenario's.",
            DEFAULT_SCENARIOS[race].guard,
            default=None,
        ),
        "isolation": Choice(
            ISOLATIONS,
            "Its isolation level. Null means the scenario's, or else its guard's own.",
            "read_committed",
            default=None,
        ),
        "channel": Label(
            "A label for it. Null gives it the next of the usual labels.",
            "email",
            max_length=limits.MAX_LABEL_LENGTH,
            default=None,
        ),
    }
    if RACES[race].has_field("customers"):
        fields["customer"] = Integer(
            "Whom it credits, even past `customers`. Null deals it the next customer in turn.",
            1,
            low=1,
            high=limits.MAX_CUSTOMERS,
            default=None,
        )
    return make_object_schema(make_component_name(race, "run"), fields)


@cache
def get_scenario_fields(race: RaceName) -> Mapping[str, Field]:
    defaults = DEFAULT_SCENARIOS[race]
    run = Nested(_make_run_schema(race), post_load=lambda values: RunSpec(**values))
    fields = {
        "scenario": Choice(
            [race], RACE_DESCRIPTION, race, default=race if race == DEFAULT_RACE else missing
        ),
        "guard": make_guard_field(
            race,
            "What protects the write: a built-in guard's name, a list of steps, or a guard object.",
            defaults.guard,
            default=defaults.guard,
        ),
        "runs": Either(
            (
                Integer(low=1, high=limits.MAX_RUNS),
                List(run, low=1, high=limits.MAX_RUNS),
            ),
            "How many runs race, or a list with one object of settings for each.",
            2,
            default=defaults.runs,
        ),
        "gap_ms": _make_duration_field(
            "Time between run starts. 0 is a barrier: all read before any writes.",
            defaults.gap_ms,
            defaults.gap_ms,
        ),
        "think_ms": _make_duration_field(
            "Time from a run's read to the start of its write transaction.", 3000, defaults.think_ms
        ),
        "write_ms": _make_duration_field(
            "Time from a transaction's last statement to its end.", 20, defaults.write_ms, low=1
        ),
        "retries": Integer(
            "Further attempts after a retryable error.",
            3,
            high=limits.MAX_RETRIES,
            default=defaults.retries,
        ),
        "retry_backoff_ms": _make_duration_field(
            "Pause before each further attempt.", 0, defaults.retry_backoff_ms
        ),
        "isolation": Choice(
            ISOLATIONS,
            "Isolation level of the write transactions. If unset, each guard's own.",
            "read_committed",
            default=defaults.isolation,
        ),
        "limit": Integer(
            "Most credits that a customer may hold in the month.",
            2,
            high=limits.MAX_CREDITS,
            default=defaults.limit,
        ),
        "existing_credits": Integer(
            "Credits that each customer holds at the start.",
            1,
            high=limits.MAX_CREDITS,
            default=defaults.existing_credits,
        ),
        "back_office": Boolean(
            "Add a writer that credits customer 1 with no read and no guard.",
            False,
            default=defaults.back_office,
        ),
        "back_office_at_ms": _make_duration_field(
            "When the back office begins. If unset, at run 1's start plus its think time.",
            3000,
            defaults.back_office_at_ms,
        ),
        "customers": Integer(
            "How many customers there are. Runs are dealt to them in turn.",
            1,
            low=1,
            high=limits.MAX_CUSTOMERS,
            default=defaults.customers,
        ),
        "idempotency_key": Choice(
            get_args(IdempotencyKey),
            "The key that a request carries: none, a stable one, or one made anew for each "
            "dispatch and retry. A guard with no step for the key claims it first.",
            "none",
            default=defaults.idempotency_key,
        ),
        "initial_version": Integer(
            "Version of the operation's row, whose state starts as absent.",
            100,
            high=limits.MAX_VERSION,
            default=defaults.initial_version,
        ),
        "statement_ms": _make_duration_field(
            "Network time after each statement of the write transaction.", 0, defaults.statement_ms
        ),
        "lock_timeout_ms": _make_duration_field(
            "PostgreSQL's lock_timeout: the longest wait for one lock. 0 is off.",
            0,
            defaults.lock_timeout_ms,
        ),
        "deadlock_timeout_ms": _make_duration_field(
            "PostgreSQL's deadlock_timeout: how long a wait lasts before it looks for a deadlock.",
            1000,
            defaults.deadlock_timeout_ms,
            low=1,
        ),
        "run_timeout_ms": _make_duration_field(
            "A run unfinished after this long is dispatched again, and stays alive. 0 is off.",
            0,
            defaults.run_timeout_ms,
        ),
        "max_redispatches": Integer(
            "Most times that one request is dispatched again after `run_timeout_ms`.",
            1,
            high=limits.MAX_REDISPATCHES,
            default=defaults.max_redispatches,
        ),
        "jitter_ms": _make_duration_field(
            "Each run's start and think time get up to this much more, drawn from `seed`.",
            0,
            defaults.jitter_ms,
        ),
        "seed": Integer("Seed of the jitter.", 0, high=limits.MAX_SEED, default=defaults.seed),
        "order": List(
            Either(
                (Integer(high=_MAX_RUN_NUMBER), Nested(MoveObject)),
                post_load=lambda entry: (
                    ScheduleEntry(**entry) if isinstance(entry, dict) else ScheduleEntry(entry)
                ),
            ),
            "Who moves next, one move each millisecond from 0; the clock takes over afterwards. "
            "A move is a run's number, or an object with an action.",
            [1, 2],
            high=limits.MAX_SCHEDULE_LENGTH,
            default=defaults.order,
        ),
    }
    return {name: field for name, field in fields.items() if RACES[race].has_field(name)}


class ScenarioConstraints(Object):
    """The cross-field constraints that apply to a scenario of any race."""

    @pre_load
    def limit_custom_guards(self, body: Json, **_: Any) -> Json:
        """Count the custom guards in `body` before loading them, which is the costly part."""
        runs = body.get("runs")
        if not isinstance(runs, list):
            return body
        guards = [body.get("guard"), *(run.get("guard") for run in runs if isinstance(run, dict))]
        custom_guard_count = sum(isinstance(guard, list | dict) for guard in guards)
        if custom_guard_count > limits.MAX_CUSTOM_GUARDS:
            message = (
                f"Got {custom_guard_count:,} guards written out as steps; "
                f"at most {limits.MAX_CUSTOM_GUARDS} are allowed. "
                "Give the commonest once, as the scenario's guard."
            )
            raise make_validation_error(message, "runs", Reason.LIMIT_EXCEEDED)
        return body

    @validates_schema
    def reject_schema_guards_in_runs(self, values: Json, **_: Any) -> None:
        if isinstance(values["runs"], int):
            return
        for index, run in enumerate(values["runs"]):
            if (
                run.guard
                and (guard := resolve_guard(run.guard, values["scenario"])).is_schema_enforced
            ):
                message = (
                    f'"{guard.name}" lives in the schema and binds every writer, so one run cannot '
                    "choose it. Make it the scenario's guard."
                )
                raise make_validation_error(
                    message, f"runs[{index}].guard", Reason.INVALID_SCENARIO
                )

    @post_load
    def build_scenario(self, values: Json, **_: Any) -> Json:
        scenario_values = {name: values.pop(name) for name in Scenario._fields if name in values}
        return {"scenario": Scenario(**scenario_values), **values}


class ScenarioBody(Tagged):
    """A scenario, plus the fields that `make_extra_fields` returns for its race.

    It loads as keyword arguments: `scenario`, which is a Scenario, and each extra field. `examples`
    are bodies for the OpenAPI document, by title.
    """

    def __init__(
        self,
        name: str,
        make_extra_fields: Callable[[RaceName], Mapping[str, Field]] = lambda race: {},
        examples: Mapping[str, Json] = _EXAMPLES,
    ) -> None:
        self.examples = examples
        fields_by_race = {race: get_scenario_fields(race) for race in RACES}
        variants: dict[str, Nested] = {}
        for race, fields in fields_by_race.items():
            members, hints_by_name = (
                {**fields, **make_extra_fields(race)},
                get_other_race_hints(race, fields_by_race),
            )
            schema_class = make_object_schema(
                make_component_name(race, name), members, hints_by_name, base=ScenarioConstraints
            )
            variants[race] = Nested(schema_class)
        self.field_names = {
            *Scenario._fields,
            *(name for race in RACES for name in make_extra_fields(race)),
        }
        super().__init__("scenario", Choice(RACES, default=DEFAULT_RACE), variants)


SCENARIO = ScenarioBody("scenario")
