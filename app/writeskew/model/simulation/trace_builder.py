"""Conversion of a finished simulation to a Trace, whose actors and events are built lazily."""

from collections.abc import Iterator, Mapping, Sequence
from typing import overload

from writeskew.model.guards.catalog import CATALOG, resolve_guard
from writeskew.model.guards.statement import GuardStatement
from writeskew.model.simulation import report
from writeskew.model.simulation.event_format import format_events, format_run_name
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.root_cause import find_root_cause
from writeskew.model.simulation.summary import classify_metrics, summarize_simulation
from writeskew.text_format import format_count
from writeskew.trace.events import Actor, Cause, Event, EventKind, LimitedCounter, Trace

_REFUSAL_LABELS = {
    EventKind.LOCK: "lock busy",
    EventKind.CHECK: "stale",
    EventKind.KEY: "key used",
    EventKind.UPDATE: "0 updated",
    EventKind.INSERT: "0 inserted",
}
"""The label of a statement whose result is a refusal."""


def build_trace(simulation: Simulation) -> Trace:
    scenario, workload, _, _, events = simulation
    metrics = report.compute_metrics(simulation)
    headline, explanation, _ = summarize_simulation(simulation, metrics)
    commits = [
        (seq, count) for seq, (_, _, action, count) in enumerate(events, 1) if action == "commit"
    ]
    return Trace(
        _LazyActors(simulation),
        _LazyEvents(simulation),
        classify_metrics(metrics),
        headline,
        explanation,
        caption=_format_caption(simulation),
        violation_seqs=[seq for seq, count in commits if count > scenario.max_count],
        cause=_build_cause(simulation),
        counter=_build_counter(simulation, commits),
        actor_noun="runs",
        background_actors=[workload.back_office.number] if workload.back_office else [],
        event_actors=[run_number for _, run_number, _, _ in events],
    )


class _LazyActors(Mapping[int, Actor]):
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        # A re-dispatch is listed after the first dispatch of its request.
        runs = sorted(simulation.machine.runs.values(), key=lambda run: (run.request, run.number))
        self._numbers = [run.number for run in runs]

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[int]:
        return iter(self._numbers)

    def __getitem__(self, run_number: int) -> Actor:
        run = self._simulation.machine.runs[run_number]
        outcome = run.outcome.replace("_", " ")
        if run.is_back_office:
            return Actor("Back office", "no guard", outcome)
        description = run.channel
        if run.redispatch_of:
            description = f"repeats run {run.redispatch_of}"
        if self._simulation.workload.customer_count > 1:
            description = f"cust. {run.customer} · {description}"
        return Actor(format_run_name(run).capitalize(), description, outcome)


class _LazyEvents(Sequence[Event]):
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    def __len__(self) -> int:
        return len(self._simulation.events)

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        indexes = range(len(self))[index]
        return (
            self._build_event(indexes)
            if isinstance(indexes, int)
            else list(map(self._build_event, indexes))
        )

    def _build_event(self, index: int) -> Event:
        at_ms, run_number, action, value = self._simulation.events[index]
        [formatted] = format_events(self._simulation, index, index + 1)
        kind, race = EventKind(formatted["kind"]), self._simulation.scenario.race
        label = kind.replace("_", " ")
        if kind is EventKind.COUNT:
            label = f"count {value:,}"
        elif isinstance(action, GuardStatement) and value not in action.passing_results:
            label = _REFUSAL_LABELS[kind]
        elif kind is EventKind.READ:
            label = f"saw {race.format_read_label(value)}"
        elif kind is EventKind.RECONCILE:
            label = f"reread {race.format_read_label(value[0])}"
        elif kind is EventKind.ERROR:
            label = value.removesuffix("_error").replace("_", " ")
        blockers = (value[0],) if kind is EventKind.WAIT and value[0] is not None else ()
        return Event(
            index + 1,
            run_number,
            kind,
            at_ms,
            formatted["message"],
            waits_for=blockers,
            label=label,
        )


def _build_cause(simulation: Simulation) -> Cause | None:
    cause = find_root_cause(simulation)
    if not (cause and cause.check_verb):
        return None
    _, violator, missed_commit_index, other_run = cause.violation
    assert other_run
    violator_name, other_name = format_run_name(violator), format_run_name(other_run)
    label = f"{violator_name} {cause.check_verb} before {other_name} committed"
    return Cause(label.capitalize(), cause.check_index + 1, missed_commit_index + 1)


def _build_counter(simulation: Simulation, commits: list[tuple[int, int]]) -> LimitedCounter:
    """Build the count over time. With several customers, it is the maximum over them."""
    scenario = simulation.scenario
    values = [(0, scenario.initial_count)]
    for seq, count in commits:
        if count > values[-1][1]:
            values.append((seq, count))
    description = "most for one" if simulation.workload.customer_count > 1 else "committed"
    return LimitedCounter(scenario.race.count_label, description, scenario.max_count, values)


def _format_caption(simulation: Simulation) -> str:
    scenario, programs = simulation.scenario, simulation.workload.programs
    guards = {program.guard for program in programs}
    if (scenario_guard := resolve_guard(scenario.guard, scenario.scenario)).is_schema_enforced:
        guards.add(scenario_guard)
    built_in = {entry.guard for entry in CATALOG[scenario.scenario].values()}
    names = {guard.name.replace("_", " ") if guard in built_in else guard.name for guard in guards}
    levels = {program.isolation.replace("_", " ").upper() for program in programs}
    runs = format_count(scenario.run_count, "run")
    return f"{runs} · guard: {', '.join(sorted(names))} · {', '.join(sorted(levels))}"
