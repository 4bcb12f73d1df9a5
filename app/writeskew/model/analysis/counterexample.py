"""Conversion of a fault's schedule into a request that can be simulated or replayed."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from writeskew.json_object import Json
from writeskew.limits import MAX_COUNTEREXAMPLE_EVENTS, LimitExceededError
from writeskew.model.analysis.search_result import FaultKind, Transitions
from writeskew.model.scenario import BACK_OFFICE_NUMBER, RunSpec, Scenario, ScheduleEntry
from writeskew.model.simulation import event_format
from writeskew.model.simulation.choice_sequence import ChoiceSequence
from writeskew.model.simulation.event_loop import EventLoop, Simulation, simulate_scenario
from writeskew.model.simulation.root_cause import explain_violation, find_violation
from writeskew.model.simulation.workload import ScenarioWorkload

_STEP_MS = 10
"""The interval between transitions when a schedule is converted to timings."""
_MAX_WAITER_ORDERS = 50
"""A counterexample with more orders of woken waiters than this is not marked replayable."""

_WAITER_ORDER_NOTE = (
    "This rests on which of several waiters wins when they are woken together. PostgreSQL allows "
    "this order but may pick another, and a replay cannot force it."
)
_SNAPSHOT_TIMING_NOTE = (
    "This rests on a commit in the instant between a statement's snapshot and its try for the "
    "lock. A busy server does meet that, but a replay cannot force it."
)


class _Reproduction(NamedTuple):
    """A simulation that reproduces the fault."""

    simulation: Simulation
    event_count: int
    """The number of events up to and including the fault."""

    @property
    def step_count(self) -> int:
        """The number of those events, excluding lock waits and resumptions."""
        events = self.simulation.events.iter_range(0, self.event_count)
        return sum(action not in ("wait", "resume") for _, _, action, _ in events)


def build_counterexample(scenario: Scenario, fault: FaultKind, path: Transitions) -> Json:
    needs_single_run = fault is FaultKind.NEVER_GRANTS
    scheduled = _try_reproduce(
        fault,
        _build_single_run_scenario(scenario)
        if needs_single_run
        else build_scheduled_scenario(scenario, path),
    )
    assert scheduled, f"The simulator did not reproduce {fault} from the search's schedule."
    simpler = (
        ()
        if needs_single_run
        else (_try_reproduce(fault, variant) for variant in _iter_simpler_scenarios(scheduled))
    )
    for candidate in chain(filter(None, simpler), [scheduled]):
        request = candidate.simulation.scenario
        if candidate.step_count <= scheduled.step_count and is_reproduced_in_every_waiter_order(
            fault, request
        ):
            return _serialize_counterexample(fault, candidate, None)
    needs_snapshot_timing = any(action == "snapshot" for _, action in path)
    return _serialize_counterexample(
        fault, scheduled, _SNAPSHOT_TIMING_NOTE if needs_snapshot_timing else _WAITER_ORDER_NOTE
    )


def _serialize_counterexample(
    fault: FaultKind, candidate: _Reproduction, replay_note: str | None
) -> Json:
    steps = event_format.format_events(candidate.simulation, 0, candidate.event_count)
    return {
        "fault": fault.value,
        "steps": [{key: step[key] for key in ("seq", "run", "kind", "message")} for step in steps],
        "cause": _describe_cause(fault, candidate),
        "request": candidate.simulation.scenario.to_json(),
        "replayable": replay_note is None,
        "note": replay_note,
    }


def _describe_cause(fault: FaultKind, candidate: _Reproduction) -> str:
    simulation = candidate.simulation
    if fault is FaultKind.BREACH:
        return explain_violation(simulation)
    _, run_number, _, _ = simulation.events[candidate.event_count - 1]
    run = simulation.machine.runs[run_number]
    run_name = event_format.format_run_name(run)
    if fault is FaultKind.DEADLOCK:
        waited = "waited for a transaction that waited for it in turn"
        return f"{run_name.capitalize()} {waited}, and was aborted."
    if fault is FaultKind.NEVER_GRANTS:
        return f"Even with room and no rival, {run_name} ends with {run.outcome}."
    reason = "no stable idempotency key ties the two together"
    if simulation.scenario.idempotency_key == "stable":
        reason = "the guard's use of the idempotency key stopped neither"
    return f"The request of run {run.request} timed out and was dispatched again, and {reason}."


def _try_reproduce(fault: FaultKind, scenario: Scenario) -> _Reproduction | None:
    try:
        simulation = simulate_scenario(scenario, MAX_COUNTEREXAMPLE_EVENTS)
    except LimitExceededError:
        return None
    index = _find_fault_index(fault, simulation)
    return None if index is None else _Reproduction(simulation, index + 1)


def _find_fault_index(fault: FaultKind, simulation: Simulation) -> int | None:
    """Return the index of the first event of `simulation` that exhibits `fault`."""
    if fault is FaultKind.BREACH:
        violation = find_violation(simulation)
        return violation.commit_index if violation else None
    granted_requests = set()
    for index, (_, run_number, action, value) in enumerate(simulation.events):
        if fault is FaultKind.DEADLOCK and (action, value) == ("error", "deadlock"):
            return index
        if action == "commit":
            request = simulation.machine.runs[run_number].request
            if fault is FaultKind.PAID_TWICE and request in granted_requests:
                return index
            granted_requests.add(request)
    return (
        len(simulation.events) - 1
        if fault is FaultKind.NEVER_GRANTS and not granted_requests
        else None
    )


def _build_single_run_scenario(scenario: Scenario) -> Scenario:
    """Keep only the first run. If no schedule grants a request, that run alone does not either."""
    runs = 1 if isinstance(scenario.runs, int) else scenario.runs[:1]
    return scenario._replace(runs=runs, back_office=False, run_timeout_ms=0, order=None)


def build_scheduled_scenario(scenario: Scenario, path: Transitions) -> Scenario:
    """Return `scenario` with `path` as its `order`, and only the runs in `path`, renumbered."""
    workload = ScenarioWorkload(scenario)
    back_office = workload.back_office.number if workload.back_office else None
    positions = {
        number: divmod(number - 1, scenario.run_count)
        for number, _ in path
        if number != back_office
    }
    used_indexes = sorted({index for _, index in positions.values()}) or [0]
    runs: int | tuple[RunSpec, ...] = len(used_indexes)
    if isinstance(scenario.runs, tuple) or used_indexes[-1] >= len(used_indexes):
        specs = scenario.run_specs
        runs = tuple(specs[index] for index in used_indexes)
        if workload.customer_count > 1:
            runs = tuple(
                specs[i]._replace(customer=workload.runs[i].customer) for i in used_indexes
            )

    def get_run_number(dispatch: int, index: int) -> int:
        return dispatch * len(used_indexes) + bisect_right(used_indexes, index)

    # The search's eager reads are not in `path`, so they are prepended.
    reads = {
        get_run_number(earlier, index)
        for dispatch, index in positions.values()
        for earlier in range(dispatch + 1)
        if not workload.runs[index].program.binds_version
    }
    entries = [
        ScheduleEntry(
            get_run_number(*positions[number]) if number in positions else BACK_OFFICE_NUMBER,
            action,
        )
        for number, action in path
    ]
    return scenario._replace(
        runs=runs,
        back_office=any(number == back_office for number, _ in path),
        jitter_ms=0,
        order=(*map(ScheduleEntry, sorted(reads)), *entries),
    )


def _iter_simpler_scenarios(scheduled: _Reproduction) -> Iterator[Scenario]:
    """Yield timed scenarios that may reproduce the fault in as few steps, the simplest first."""
    scenario = scheduled.simulation.scenario
    timed = scenario._replace(order=None)
    yield timed
    yield timed._replace(gap_ms=0)
    yield timed._replace(gap_ms=0, statement_ms=1)
    yield _convert_to_timings(timed, scheduled, statement_index=0)
    yield _convert_to_timings(timed, scheduled, statement_index=-1)


def _convert_to_timings(
    scenario: Scenario, scheduled: _Reproduction, statement_index: int
) -> Scenario:
    """Copy each run's read and end times from `scheduled`. It writes at `statement_index`."""
    simulation = scheduled.simulation
    times: dict[int, list[int]] = {}
    for at_ms, run_number, _, _ in simulation.events.iter_range(0, scheduled.event_count):
        event_times = times.setdefault(run_number, [])
        if at_ms * _STEP_MS not in event_times:
            event_times.append(at_ms * _STEP_MS)
    end_ms = _STEP_MS * (len(simulation.scenario.order or ()) + 1)

    def get_write_times(event_times: list[int]) -> tuple[int, int]:
        begin_ms = (event_times[:-1] or event_times)[statement_index]
        return begin_ms, max(event_times[-1] - begin_ms, 1)

    runs = []
    for run_number, spec in enumerate(scenario.run_specs, 1):
        start_ms, *event_times = times.get(run_number, [end_ms])
        begin_ms, write_ms = get_write_times(event_times or [end_ms])
        runs.append(
            spec._replace(start_ms=start_ms, think_ms=begin_ms - start_ms, write_ms=write_ms)
        )
    scenario = scenario._replace(runs=tuple(runs), statement_ms=0, run_timeout_ms=0)
    if back_office := simulation.workload.back_office:
        begin_ms, write_ms = get_write_times(times[back_office.number])
        scenario = scenario._replace(back_office_at_ms=begin_ms, write_ms=write_ms)
    return scenario


def is_reproduced_in_every_waiter_order(fault: FaultKind, scenario: Scenario) -> bool:
    sequences = [ChoiceSequence()]
    remaining_events = MAX_COUNTEREXAMPLE_EVENTS
    for choices in sequences:  # The list grows at each new choice point.
        try:
            simulation = _simulate_with_choices(scenario, choices, remaining_events)
        except LimitExceededError:
            return False
        remaining_events -= len(simulation.events)
        index = _find_fault_index(fault, simulation)
        if index is None:
            return False
        sequences += islice(choices.iter_variants(index), _MAX_WAITER_ORDERS)
        if len(sequences) > _MAX_WAITER_ORDERS:
            return False
    return True


def _simulate_with_choices(
    scenario: Scenario, choices: ChoiceSequence, max_events: int
) -> Simulation:
    def choose_waiter(waiters: Iterator[int]) -> int | None:
        options = list(waiters)
        event_loop.machine.db.charge(len(options))
        return options[choices.choose(len(options), len(event_loop.events))] if options else None

    event_loop = EventLoop.from_scenario(scenario, choose_waiter, max_events=max_events)
    return event_loop.run()
