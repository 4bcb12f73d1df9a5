"""The validated input as typed values. The field names are those of the API."""

from typing import Literal, NamedTuple

from writeskew.errors import WriteskewError
from writeskew.json_object import Json
from writeskew.limits import MAX_SEED_ROWS, LimitExceededError
from writeskew.model.guards.catalog import NO_GUARD
from writeskew.model.guards.race_definition import RaceDefinition
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import (
    STEP_KINDS,
    Guard,
    GuardStep,
    Isolation,
    RaceName,
    apply_defaults,
)

IdempotencyKey = Literal["none", "stable", "per_retry"]
Action = Literal["step", "snapshot", "wake", "deadlock", "lock_timeout"]

BACK_OFFICE_NUMBER = 0
"""The value of `ScheduleEntry.run` for the back office, which has no run number."""


class RunSpec(NamedTuple):
    """The overrides of one run. A field that is None takes the scenario's value."""

    start_ms: int | None = None
    think_ms: int | None = None
    write_ms: int | None = None
    guard: str | Guard | None = None
    isolation: Isolation | None = None
    channel: str | None = None
    customer: int | None = None


class ScheduleEntry(NamedTuple):
    """One entry of `Scenario.order`. With n runs, re-dispatch d of run i has number d * n + i."""

    run: int
    action: Action = "step"


class Scenario(NamedTuple):
    scenario: RaceName = "credit_limit"
    guard: str | Guard = NO_GUARD
    runs: int | tuple[RunSpec, ...] = 2
    gap_ms: int = 600
    think_ms: int = 3000
    write_ms: int = 20
    retries: int = 3
    retry_backoff_ms: int = 0
    isolation: Isolation | None = None
    limit: int = 2
    existing_credits: int = 1
    back_office: bool = False
    back_office_at_ms: int | None = None
    customers: int = 1
    idempotency_key: IdempotencyKey = "none"
    initial_version: int = 100
    statement_ms: int = 0
    lock_timeout_ms: int = 0
    deadlock_timeout_ms: int = 1000
    run_timeout_ms: int = 0
    max_redispatches: int = 1
    jitter_ms: int = 0
    seed: int = 0
    order: tuple[ScheduleEntry, ...] | None = None

    @property
    def race(self) -> RaceDefinition:
        return RACES[self.scenario]

    @property
    def run_count(self) -> int:
        return self.runs if isinstance(self.runs, int) else len(self.runs)

    @property
    def run_specs(self) -> tuple[RunSpec, ...]:
        return (RunSpec(),) * self.runs if isinstance(self.runs, int) else self.runs

    @property
    def max_dispatches(self) -> int:
        """The maximum number of dispatches of one request, including the first."""
        return 1 + (self.max_redispatches if self.run_timeout_ms else 0)

    @property
    def customer_count(self) -> int:
        if isinstance(self.runs, int):
            return self.customers
        return max(self.customers, *(run.customer or 1 for run in self.runs))

    @property
    def initial_count(self) -> int:
        """The initial number of credits per customer, or of effects."""
        return self.race.get_initial_count(self.existing_credits)

    @property
    def starts_over_limit(self) -> bool:
        return self.initial_count > self.max_count

    @property
    def max_count(self) -> int:
        """The invariant's upper bound on credits per customer, or on effects."""
        return self.race.get_max_count(self.limit)

    def validate_seed_row_count(self) -> None:
        """Raise LimitExceededError if a real server would need more than MAX_SEED_ROWS rows."""
        if self.customer_count * self.initial_count > MAX_SEED_ROWS:
            raise LimitExceededError(
                f"On a real server, a scenario starts with at most {MAX_SEED_ROWS:,} credits in "
                "all. Reduce customers or existing_credits."
            )

    def to_json(self) -> Json:
        """Return the request body for this scenario, with the defaults filled in."""
        body = self._asdict()
        for name in self.race.unsupported_fields:
            del body[name]
        body["guard"] = serialize_guard(self.guard, self.scenario)
        if not isinstance(self.runs, int):
            body["runs"] = [_serialize_run(run, self.scenario) for run in self.runs]
        if self.order is not None:
            body["order"] = [entry._asdict() for entry in self.order]
        return body


DEFAULT_SCENARIOS: dict[RaceName, Scenario] = {
    "credit_limit": Scenario(),
    "single_operation": Scenario("single_operation", gap_ms=0),
}


class InvalidScenarioError(WriteskewError):
    """Individually valid fields contradict each other. `field` is a path such as order[2]."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(reason)
        self.field = field


def serialize_guard(guard: str | Guard | None, race: RaceName) -> str | Json | None:
    if not isinstance(guard, Guard):
        return guard
    body: Json = {
        "name": guard.name,
        "isolation": guard.isolation,
        "steps": [_serialize_step(step, race) for step in guard.steps],
    }
    if RACES[race].has_schema_guards:
        body["trigger"] = [_serialize_step(step, race) for step in guard.trigger]
        body["unique_slots"] = guard.unique_slots
    return body


def _serialize_step(step: GuardStep, race: RaceName) -> Json:
    """Serialize `step` without its unset options, which keeps a guard short enough to edit."""
    values = apply_defaults(step, race)._asdict()
    names = ("step", *STEP_KINDS[race][step.step].options)
    return {
        name: values[name]
        for name in names
        if values[name] is not None and values[name] is not False
    }


def _serialize_run(run: RunSpec, race: RaceName) -> Json:
    body = run._asdict()
    body["guard"] = serialize_guard(run.guard, race)
    if not RACES[race].has_field("customers"):
        del body["customer"]
    return body
