"""The scheduler protocol, and the loop that runs one execution under any scheduler."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from writeskew.explore.search.transition_system import (
    FAILURES,
    Step,
    Transition,
    TransitionSystem,
)
from writeskew.trace.verdict import Verdict


class SchedulingChoice(NamedTuple):
    transition: Transition
    recorded: Collection[Step] = ()
    """The steps that `transition` gave after the same prefix in earlier executions."""
    upcoming: Iterable[Step] = ()
    """The recorded steps that the scheduler is about to replay, from this one on."""


class Scheduler(Protocol):
    @property
    def is_exhausted(self) -> bool:
        """It has no further schedule to run."""

    def choose(self, enabled: Sequence[Transition]) -> SchedulingChoice | None:
        """Pick one of `enabled`, or None to end an execution that can show nothing new."""

    def observe(self, step: Step, enabled: Sequence[Transition]) -> None:
        """Take note of the `step` that was chosen, and of what is `enabled` after it."""

    def end_execution(self) -> None:
        """Prepare the next schedule."""


class ScheduleCost(NamedTuple):
    """Orders counterexamples: the one with the lower cost is the simpler."""

    failure_count: int = 0
    divides_statement: bool = False
    session_count: int = 0
    preemption_count: int = 0
    event_count: int = 0


class Violation[Counterexample](NamedTuple):
    verdict: Verdict
    cost: ScheduleCost
    counterexample: Counterexample

    @property
    def rank(self) -> tuple[bool, ScheduleCost]:
        """The lowest is reported: a violated rule comes before an error."""
        return self.verdict is not Verdict.UNSAFE, self.cost


class Execution[Counterexample](NamedTuple):
    steps: Sequence[Step]
    violation: Violation[Counterexample] | None
    """The first of the highest severity, unless an earlier execution has reported it."""
    is_maximal: bool
    """It ran until no transition was enabled."""
    cost: ScheduleCost


def run_execution[Counterexample](
    system: TransitionSystem[Counterexample], scheduler: Scheduler
) -> Execution[Counterexample]:
    """Reset `system`, and execute the transitions that `scheduler` chooses."""
    system.reset()
    steps: list[Step] = []
    enabled_sets: list[Sequence[Transition]] = []
    violation: Violation[Counterexample] | None = None
    enabled = system.get_enabled_transitions()
    while enabled and (choice := scheduler.choose(enabled)):
        enabled_sets.append(enabled)
        step = system.execute_transition(*choice)
        steps.append(step)
        is_new = step not in choice.recorded
        if step.verdict and is_new and _is_more_severe(step.verdict, violation):
            cost = _compute_cost(steps, enabled_sets)
            violation = Violation(step.verdict, cost, system.build_counterexample(steps))
        enabled = system.get_enabled_transitions()
        scheduler.observe(step, enabled)
    scheduler.end_execution()
    return Execution(steps, violation, not enabled, _compute_cost(steps, enabled_sets))


def is_preemption(
    transition: Transition, previous_session: int | None, enabled: Collection[Transition]
) -> bool:
    """Return whether `transition` turns away from `previous_session`, which could go on."""
    return (
        previous_session not in (None, transition.session)
        and not transition.ends_wait
        and (previous_session, "") in enabled
    )


def _is_more_severe(verdict: Verdict, violation: Violation[Any] | None) -> bool:
    return violation is None or (verdict is Verdict.UNSAFE and violation.verdict is not verdict)


def update_paused(paused: frozenset[int], step: Step) -> frozenset[int]:
    """Return the sessions that stand in the middle of a statement after `step`."""
    return paused - step.sessions | step.paused


def _compute_cost(
    steps: Sequence[Step], enabled_sets: Sequence[Sequence[Transition]]
) -> ScheduleCost:
    paused: frozenset[int] = frozenset()
    previous_session, preemption_count, divides_statement = None, 0, False
    for step, enabled in zip(steps, enabled_sets, strict=True):
        session = step.transition.session
        divides_statement |= bool(paused) and session not in paused
        if divides_statement or session not in paused:  # A woken statement goes on by itself.
            preemption_count += is_preemption(step.transition, previous_session, enabled)
            previous_session = session
        paused = update_paused(paused, step)
    return ScheduleCost(
        sum(step.transition.fault in FAILURES for step in steps),
        divides_statement,
        len({step.transition.session for step in steps}),
        preemption_count,
        sum(step.event_count for step in steps),
    )
