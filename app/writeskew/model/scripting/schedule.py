"""A schedule of a scenario's statements for which a real server must return the model's results.

Some waiters race when they are woken, and a client cannot choose the winner. So a statement that
lost such a race is deferred until it would be the only waiter. The model then verifies that no
result changes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from writeskew.limits import MAX_SCRIPT_EVENTS, MAX_SCRIPT_SESSIONS, LimitExceededError
from writeskew.model.scenario import InvalidScenarioError, Scenario
from writeskew.model.scripting.recorder import RecordingDatabase
from writeskew.model.simulation.event_loop import Simulation, choose_first, simulate_scenario
from writeskew.trace.statement_result import StatementResult

_VERIFY_ADVICE = "writeskew verify replays it on a real server."


class ScriptSchedule(NamedTuple):
    simulation: Simulation
    recording: RecordingDatabase
    defers_statements: bool


def build_script_schedule(scenario: Scenario, lock_space: int) -> ScriptSchedule:
    if any(entry.action == "snapshot" for entry in scenario.order or ()):
        raise InvalidScenarioError("order", "A script cannot stop a statement after its snapshot.")
    simulation = _simulate_if_small(scenario)
    original = RecordingDatabase(scenario, lock_space)
    if original.reorders_queue:
        raise InvalidScenarioError(
            "format",
            "In this scenario the deadlock check reorders a lock queue, and a script cannot make "
            f"that happen at the right step. {_VERIFY_ADVICE}",
        )
    if _is_deterministic(original, lock_space):
        return ScriptSchedule(simulation, original, defers_statements=False)
    with suppress(InvalidScenarioError):  # The deferred schedule may be infeasible.
        deferred = RecordingDatabase(_defer_overtaken_statements(original), lock_space)
        if _group_results_by_run(deferred) == _group_results_by_run(original) and _is_deterministic(
            deferred, lock_space
        ):
            return ScriptSchedule(simulation, deferred, defers_statements=True)
    raise InvalidScenarioError(
        "format",
        "This scenario's result depends on which of several woken waiters PostgreSQL serves "
        "first, and a script cannot force that. Use fewer runs or spread them out. "
        + _VERIFY_ADVICE,
    )


def _simulate_if_small(scenario: Scenario) -> Simulation:
    limit_error = LimitExceededError(
        f"A script has at most {MAX_SCRIPT_SESSIONS} writers and {MAX_SCRIPT_EVENTS:,} events. "
        "Reduce runs, retries or max_redispatches, or export as json."
    )
    if scenario.run_count > MAX_SCRIPT_SESSIONS:
        raise limit_error
    simulation = simulate_scenario(scenario)
    writer_count = len(simulation.runs) + scenario.back_office
    if writer_count > MAX_SCRIPT_SESSIONS or len(simulation.events) > MAX_SCRIPT_EVENTS:
        raise limit_error
    scenario.validate_seed_row_count()
    return simulation


def _is_deterministic(recording: RecordingDatabase, lock_space: int) -> bool:
    """Return whether the results are equal with each pair of woken waiters in both orders."""
    scenario = recording.workload.scenario
    return not recording.reorders_queue and all(
        Counter(RecordingDatabase(scenario, lock_space, choose).statements)
        == Counter(recording.statements)
        for choose in (choose_first, _choose_last)
    )


def _choose_last(waiters: Iterator[int]) -> int | None:
    return next(reversed(list(waiters)), None)


def _defer_overtaken_statements(recording: RecordingDatabase) -> Scenario:
    """Move each overtaken statement to just before the transition that ended its wait."""
    indexes = sorted(
        range(len(recording.transitions)), key=lambda i: (recording.overtaken_until.get(i, i), i)
    )
    return recording.workload.scenario._replace(
        order=tuple(recording.transitions[i] for i in indexes)
    )


def _group_results_by_run(recording: RecordingDatabase) -> dict[int, list[StatementResult]]:
    results = defaultdict(list)
    for recorded in recording.statements:
        if recorded.result is not None:
            results[recorded.run].append(recorded.result)
    return results
