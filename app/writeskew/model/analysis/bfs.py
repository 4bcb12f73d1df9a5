"""Breadth-first search of every schedule of a scenario, using the simulator's state machine.

The search stores concrete states, so every path can be replayed. Fingerprints are only the keys of
the visited set. `reduce=False` disables symmetry reduction and these four reductions:

- Subsumption. A run that has not started need never start, so a state with more unstarted runs
  subsumes one with fewer.
- Eager reads. A run that skips is equivalent to one that never starts, so all runs read in the
  initial state, unless the guard uses the version that was read.
- Unbounded retries. A state unreachable with unlimited retries is unreachable with few, so attempts
  are counted only if a counterexample exceeds the scenario's retries.
- Independent customers. Customers that share no table lock are searched separately.

A statement is one transition until it blocks; the exception is `GuardStatement.take_snapshot`. A
new request that overtakes woken waiters needs no transition: it is equivalent to one that arrived
just before the wakeup and won.
"""

import sys
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from operator import ge
from typing import NamedTuple, cast

from writeskew.errors import WriteskewError
from writeskew.model.analysis.fingerprint import Fingerprinter
from writeskew.model.analysis.search_result import BfsResult, FaultKind, Transitions
from writeskew.model.engine import deadlock
from writeskew.model.engine.database import ModelDatabase
from writeskew.model.engine.state import LEDGER, WorkLimitError
from writeskew.model.scenario import Action, Scenario
from writeskew.model.simulation.explicit_schedule import execute_transition
from writeskew.model.simulation.run import BEGIN, DONE, WAITING, Run
from writeskew.model.simulation.state_machine import StateMachine
from writeskew.model.simulation.workload import ScenarioWorkload

type ReversedPath = tuple[ReversedPath, int, Action] | None
"""A schedule as a linked list: the preceding path, a run number, and that run's action."""

# The cost of each part of the search, in units of about one microsecond. The values come from
# profiles, and make the time and memory of a given budget similar for all scenarios.
_WORK_PER_TRANSITION = 16
_WORK_PER_DEADLOCK_CHECK = 8
_WORK_PER_RUN = 2
_WORK_PER_REPEATABLE_RUN = 3
"""Includes grouping the dispatches of one request."""
_WORK_TO_RANK_A_RUN = 4
"""Applies if arrival order matters, so that the fingerprint ranks each run's sequence numbers."""
_WORK_PER_SERIAL_COMMIT = 4
"""Applies to a guard that commits early, whose commits are part of every later state."""
_WORK_PER_CUSTOMER = 4
# These cost less than one unit each: counting a symmetry class, one unit of engine work, and
# comparing one class's count with that of an earlier visit.
_CLASSES_PER_UNIT = 4
_ENGINE_WORK_PER_UNIT = 4
_COMPARISONS_PER_UNIT = 16


class _SearchNode(NamedTuple):
    db: ModelDatabase
    unstarted_counts: tuple[int, ...]
    """For each symmetry class, the number of runs not yet added to the state."""
    granted_requests: frozenset[int]
    path: ReversedPath


class _RetryLimitError(WriteskewError):
    """A counterexample needs more attempts than the scenario's `retries` allows."""


def search_state_space(scenario: Scenario, budget: int, reduce: bool = True) -> BfsResult:
    """Search until each possible fault is found or ruled out, or `budget` is exhausted."""
    workload = ScenarioWorkload(scenario._replace(order=None, jitter_ms=0), single_step=True)
    possible_faults = {
        FaultKind.BREACH: _can_exceed_limit(workload),
        FaultKind.PAID_TWICE: scenario.max_dispatches > 1,
        FaultKind.DEADLOCK: workload.can_deadlock,
    }
    result = BfsResult({fault for fault, is_possible in possible_faults.items() if is_possible})
    # With an early commit in each attempt, unlimited retries would never repeat a state.
    commits_early = any(program.commits_early for program in workload.programs)
    try:
        for runs in _split_independent_groups(workload) if reduce else [workload.all_runs]:
            counts_attempts = commits_early or not (reduce and scenario.retries)
            try:
                _BreadthFirstSearch(workload, runs, result, budget, counts_attempts, reduce).run()
            except _RetryLimitError:
                _BreadthFirstSearch(workload, runs, result, budget, True, reduce).run()
    except WorkLimitError:
        return result
    result.undecided_faults.clear()
    if scenario.initial_count < scenario.max_count and not result.can_grant:
        result.faults[FaultKind.NEVER_GRANTS] = []
    result.is_complete = True
    return result


def _can_exceed_limit(workload: ScenarioWorkload) -> bool:
    """Return whether `workload` has enough dispatches, at one insert each, to exceed the limit."""
    scenario = workload.scenario
    requests = Counter(run.customer for run in workload.runs)
    first_customer_writers = requests[1] * scenario.max_dispatches + scenario.back_office
    max_writers = max(first_customer_writers, max(requests.values()) * scenario.max_dispatches)
    return scenario.initial_count + max_writers > scenario.max_count


def _split_independent_groups(workload: ScenarioWorkload) -> list[list[Run]]:
    if workload.customer_count == 1 or workload.context.table_is_locked:
        return [workload.all_runs]
    customers: dict[int, list[Run]] = {}
    for run in workload.all_runs:
        customers.setdefault(run.customer, []).append(run)
    distinct: dict[Hashable, list[Run]] = {}
    for runs in customers.values():
        distinct.setdefault(tuple((run.program, run.is_back_office) for run in runs), runs)
    return list(distinct.values())


class _BreadthFirstSearch:
    def __init__(
        self,
        workload: ScenarioWorkload,
        runs: list[Run],
        result: BfsResult,
        budget: int,
        counts_attempts: bool,
        reduce: bool,
    ) -> None:
        self.workload = workload
        self.scenario = workload.scenario
        self.result = result
        self.budget = budget
        self.reduce = reduce
        self.has_redispatches = workload.max_dispatches > 1
        self.may_deadlock = workload.can_deadlock
        self.work_per_run = _WORK_PER_REPEATABLE_RUN if self.has_redispatches else _WORK_PER_RUN
        self.fingerprinter = Fingerprinter(workload, counts_attempts, reduce)
        if self.fingerprinter.uses_sequence_ranks:
            self.work_per_run += _WORK_TO_RANK_A_RUN
        commits_early = any(program.commits_early for program in workload.programs)
        self.work_per_commit = _WORK_PER_SERIAL_COMMIT if commits_early else 0
        self.visited: dict[Hashable, list[tuple[int, ...]]] = {}

        self.initial_db = workload.create_database(budget)
        customers = {run.customer for run in runs}
        self.initial_db.data = {
            customer: data
            for customer, data in self.initial_db.data.items()
            if customer in customers
        }
        self.machine = StateMachine(self.scenario, self.initial_db, lambda event: None)
        if not counts_attempts:
            self.machine.retries = sys.maxsize
        symmetry_classes: dict[Hashable, list[Run]] = {}
        for run in runs:
            symmetry_classes.setdefault(self._get_symmetry_class(run), []).append(run)
        self.symmetry_classes = list(symmetry_classes.values())
        self.class_indexes = {
            symmetry_class: index for index, symmetry_class in enumerate(symmetry_classes)
        }

    def run(self) -> None:
        result = self.result
        root = _SearchNode(
            self.initial_db, tuple(map(len, self.symmetry_classes)), frozenset(), None
        )
        frontier: deque[tuple[_SearchNode, Transitions]] = deque([(root, [])])
        while frontier:
            node, transitions = frontier.popleft()
            for successor in self._iter_successors(node, transitions):
                if (next_transitions := self._visit(successor)) is not None:
                    frontier.append((successor, next_transitions))
            if result.can_grant and not result.undecided_faults:
                return

    def _get_symmetry_class(self, run: Run) -> Hashable:
        """Return a key that is equal for interchangeable runs."""
        return (run.program, run.customer, run.is_back_office) if self.reduce else run.request

    def _iter_successors(
        self, node: _SearchNode, transitions: Transitions
    ) -> Iterator[_SearchNode]:
        for run_number, action in transitions:
            yield self._execute_transition(
                node, self._copy_database(node.db), node.unstarted_counts, run_number, action
            )
        for class_index, unstarted_count in enumerate(
            () if node.db.has_woken_waiters else node.unstarted_counts
        ):
            if unstarted_count:
                db = self._copy_database(node.db)
                run = self.symmetry_classes[class_index][-unstarted_count]
                if self._add_request(db, run):
                    unstarted_counts = (
                        *node.unstarted_counts[:class_index],
                        unstarted_count - 1,
                        *node.unstarted_counts[class_index + 1 :],
                    )
                    if cast(Run, db.sessions[run.number]).pending_snapshot:
                        yield self._execute_transition(
                            node, self._copy_database(db), unstarted_counts, run.number, "snapshot"
                        )
                    yield self._execute_transition(node, db, unstarted_counts, run.number, "step")

    def _copy_database(self, db: ModelDatabase) -> ModelDatabase:
        self._charge(
            _WORK_PER_TRANSITION
            + self.work_per_run * len(db.sessions)
            + self.work_per_commit * db.last_commit_seq
            + _WORK_PER_CUSTOMER * (len(db.data) - 1)
            + len(self.symmetry_classes) // _CLASSES_PER_UNIT
        )
        return db.copy()

    def _charge(self, work: int) -> None:
        if self.result.work + work > self.budget:
            raise WorkLimitError
        self.result.work += work

    def _add_request(self, db: ModelDatabase, first_dispatch: Run) -> bool:
        """Add a request's dispatches to `db`. Return False if they could only skip."""
        run: Run | None = first_dispatch.copy()
        while run:
            db.sessions[run.number] = run
            if self.reduce and not (run.program.binds_version or run.is_back_office):
                count, _ = run.program.read.effect(self.initial_db, run)
                if count >= self.scenario.max_count:
                    return False
                run.stage = BEGIN
            run = None if run.is_back_office else self.workload.create_redispatch(run)
        return True

    def _execute_transition(
        self,
        node: _SearchNode,
        db: ModelDatabase,
        unstarted_counts: tuple[int, ...],
        run_number: int,
        action: Action,
    ) -> _SearchNode:
        machine = self.machine
        machine.db = db
        machine.errors.clear()
        run = cast(Run, db.sessions[run_number])
        _apply_transition(machine, run, action)
        self._charge((node.db.remaining_work - db.remaining_work) // _ENGINE_WORK_PER_UNIT)

        path = (node.path, run_number, action)
        granted_requests = node.granted_requests
        if "deadlock" in machine.errors:
            self._record_fault(FaultKind.DEADLOCK, path)
        if run.stage == DONE:
            del db.sessions[run_number]
            if run.outcome == machine.success_outcome:
                self._record_grant(db, run, granted_requests, path)
                granted_requests |= {run.request} if self.has_redispatches else set()
        return _SearchNode(db, unstarted_counts, granted_requests, path)

    def _record_grant(
        self, db: ModelDatabase, run: Run, granted_requests: frozenset[int], path: ReversedPath
    ) -> None:
        if db.data[run.customer][LEDGER] <= self.scenario.max_count:
            self.result.can_grant |= not run.is_back_office
        else:
            self._record_fault(FaultKind.BREACH, path)
        if run.request in granted_requests:
            self._record_fault(FaultKind.PAID_TWICE, path)

    def _record_fault(self, fault: FaultKind, path: ReversedPath) -> None:
        if fault not in self.result.faults:
            self._check_retry_limit(path)
            self.result.faults[fault] = _to_schedule(path)
            self.result.undecided_faults.discard(fault)

    def _check_retry_limit(self, path: ReversedPath) -> None:
        """Replay `path`, and raise _RetryLimitError if it exceeds the scenario's retries."""
        if self.machine.retries == self.scenario.retries:
            return
        db = self.initial_db.copy()
        machine = StateMachine(self.scenario, db, lambda event: None)
        first_dispatches = {run.number: run for runs in self.symmetry_classes for run in runs}
        for run_number, action in _to_schedule(path):
            if run_number not in db.sessions:
                self._add_request(db, first_dispatches[run_number])
            run = cast(Run, db.sessions[run_number])
            if run.stage == DONE:
                raise _RetryLimitError
            _apply_transition(machine, run, action)

    def _visit(self, node: _SearchNode) -> Transitions | None:
        """Return the enabled transitions of the started runs, or None if `node` was visited."""
        runs = cast(dict[int, Run], node.db.sessions)
        key, run_keys, restarted_runs = self.fingerprinter.compute_key(
            node.db, runs, node.granted_requests
        )
        idle_counts = node.unstarted_counts
        # Symmetric runs have the same transitions, so only the first of them is expanded.
        representatives = {
            run_keys[run_number]: runs[run_number] for run_number in sorted(run_keys, reverse=True)
        }
        if restarted_runs:
            counts = list(idle_counts)
            for run in restarted_runs:
                class_index = self.class_indexes[self._get_symmetry_class(run)]
                counts[class_index] += 1
                if not node.unstarted_counts[class_index]:
                    representatives["fresh", class_index] = run
            idle_counts = tuple(counts)
        visited_counts = self.visited.setdefault(key, [])
        self._charge(len(visited_counts) * len(idle_counts) // _COMPARISONS_PER_UNIT)
        for earlier_counts in visited_counts:
            if earlier_counts == idle_counts or (
                self.reduce and all(map(ge, earlier_counts, idle_counts, strict=True))
            ):
                return None
        visited_counts.append(idle_counts)
        self.result.state_count += 1
        return list(
            self._iter_enabled_transitions(
                node.db, sorted(representatives.values(), key=lambda run: run.number)
            )
        )

    def _iter_enabled_transitions(
        self, db: ModelDatabase, runs: list[Run]
    ) -> Iterator[tuple[int, Action]]:
        if db.has_woken_waiters:
            representatives = {run.number for run in runs}
            yield from (
                (run_number, "wake")
                for run_number in db.iter_woken_waiters()
                if run_number in representatives
            )
            return
        for run in runs:
            if run.stage != WAITING:
                yield run.number, "step"
                if run.pending_snapshot:
                    yield run.number, "snapshot"
                continue
            if self.may_deadlock:
                self._charge(_WORK_PER_DEADLOCK_CHECK)
                if deadlock.can_reach_cycle(db, run.number):
                    yield run.number, "deadlock"
            if self.scenario.lock_timeout_ms:
                yield run.number, "lock_timeout"


def _apply_transition(machine: StateMachine, run: Run, action: Action) -> None:
    if action != "wake":
        execute_transition(machine, run, action)
    elif (result := machine.continue_statement(run)) is not None:
        machine.resume(run, result)
    if machine.db.has_woken_waiters:
        machine.db.iter_woken_waiters()  # This empties `db.woken`, as `copy` requires.


def _to_schedule(path: ReversedPath) -> Transitions:
    transitions = []
    while path:
        path, run_number, action = path
        transitions.append((run_number, action))
    return transitions[::-1]
