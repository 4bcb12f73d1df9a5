"""Holds the reductions to the search without them.

Usage: python -m tests.explore.differential RACE_COUNT [FIRST_SEED]

Each scheduler runs alone, as a portfolio would find much of what a wrong reduction leaves out.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from math import factorial, prod

from tests.explore.random_races import SETUP, generate_race
from writeskew.explore.race_file.loaded_race import create_explorer
from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.race_file.runner import Server, run_with_race
from writeskew.explore.runtime.options import ExploreOptions, Limits
from writeskew.explore.runtime.postgres_system import PostgresSystem
from writeskew.explore.search.dfs import DepthFirstScheduler, are_ordered
from writeskew.explore.search.dpor import DporScheduler
from writeskew.explore.search.scheduler import run_execution
from writeskew.postgres.cluster import open_cluster
from writeskew.trace.events import EventKind

MAX_EXECUTIONS = 400
OPTIONS = ExploreOptions(Limits(max_seconds=600))


def compare_races(dsn, setup, races, max_executions=MAX_EXECUTIONS):
    """Return, for each of `races`, its faults as a list, or None if it has too many schedules."""
    first = parse_race_file(f"-- @setup\n{setup}\n{races[0]}", "random.race.sql")

    def compare_all(loaded):
        return [_compare_schedulers(loaded, race, max_executions) for race in races]

    return run_with_race(first, Server(dsn), OPTIONS, compare_all)


def _compare_schedulers(loaded, text, max_executions):
    with _open_explorer(loaded, text) as explorer:
        reduced = _run_scheduler(explorer, DporScheduler, max_executions)
        is_small = reduced and reduced.estimate_schedule_count() <= max_executions
        complete = is_small and _run_scheduler(explorer, DepthFirstScheduler, max_executions)
    if not complete:
        return None
    missed = complete.results - reduced.results
    # A cached state forgets the results that no longer matter, so some combinations are left out.
    if not reduced.has_repeated_state:
        missed |= complete.joint_results - reduced.joint_results
    faults = [f"Missed {each}" for each in missed]
    return faults + [f"These do not commute: {each}" for each in complete.find_wrong_swaps()]


@contextmanager
def _open_explorer(loaded, text):
    environment = loaded.explorer.environment
    environment.start_over()
    loaded = create_explorer(parse_race_file(text, "random.race.sql"), loaded.setup, environment)
    try:
        yield loaded.explorer
    finally:
        loaded.explorer.close()
        for program in loaded.programs:
            program.close()


class _Record:
    def __init__(self):
        self.results = set()
        self.joint_results = set()
        self.has_repeated_state = False
        self._steps_by_state = {}
        self._outcomes = {}
        self._swaps = []

    def add(self, system, execution, classes):
        """Record each session's results in `execution`, its final rows and its verdict."""
        self.results.update(step.verdict for step in execution.steps if step.verdict)
        for step in (each for each in execution.steps if each.state):
            self.has_repeated_state |= self._steps_by_state.setdefault(step.state, step) is not step
        events = [event for step in system.history for event in step.result.events]
        sessions = [
            [
                (event.sql, event.result.sqlstate or event.result.tag, event.result.rows)
                for event in events
                if event.actor == index and event.result and event.kind is not EventKind.WAIT
            ]
            for index in range(len(classes))
        ]
        self.results.update(
            (classes[i], each) for i, results in enumerate(sessions) for each in results
        )
        if not execution.is_maximal:
            return
        final_rows = [*system.coverage.observed]
        self.results.update(final_rows)
        system.coverage.observed.clear()
        # Which of several woken waiters goes first is the server's choice, as is a needless 40001.
        is_deterministic = all(len(step.sessions) < 3 for step in execution.steps)
        outcome = repr((sorted(map(repr, zip(classes, sessions, strict=True))), final_rows))
        self.joint_results.add(outcome)
        if is_deterministic:
            schedule = tuple(step.transition for step in execution.steps)
            self._outcomes[schedule] = outcome
            self._swaps += [
                (schedule, index)
                for index, pair in enumerate(pairwise(execution.steps))
                if not are_ordered(system, *pair)
            ]

    def estimate_schedule_count(self):
        """Return the interleavings of the first execution's steps, if none of them blocked."""
        first_schedule = next(iter(self._outcomes), ())
        step_counts = Counter(session for session, _ in first_schedule).values()
        return factorial(sum(step_counts)) // prod(map(factorial, step_counts))

    def find_wrong_swaps(self):
        for schedule, index in self._swaps:
            first, second, *rest = schedule[index:]
            swapped = self._outcomes.get((*schedule[:index], second, first, *rest))
            if swapped != self._outcomes[schedule]:
                words = " ".join(
                    f"{session + 1}:{fault}".rstrip(":") for session, fault in schedule
                )
                yield f"steps {index + 1} and {index + 2} of {words}"


def _run_scheduler(explorer, scheduler_class, max_executions):
    workload, revision = explorer.environment.workload, None
    while revision != workload.revision:
        revision, record = workload.revision, _Record()
        system = PostgresSystem(explorer.environment, explorer.executor, explorer.checker)
        scheduler = scheduler_class(system)
        for _ in range(max_executions):
            record.add(system, run_execution(system, scheduler), system.symmetry_classes)
            if scheduler.is_exhausted or revision != workload.revision:
                break
        else:
            return None
    return record


def main(race_count, first_seed=0, batch_size=50):
    compared_count = fault_count = 0
    with open_cluster() as dsn:
        while compared_count < race_count:
            seeds = range(first_seed, first_seed := first_seed + batch_size)
            races = [generate_race(seed, max_steps=7) for seed in seeds]
            for seed, faults in zip(seeds, compare_races(dsn, SETUP, races, 90), strict=True):
                compared_count += faults is not None
                fault_count += bool(faults)
                if faults:
                    print(f"Seed {seed}: {faults[0]}", flush=True)
            print(f"{compared_count:,} races compared, {fault_count} with a fault", flush=True)
    return bool(fault_count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
