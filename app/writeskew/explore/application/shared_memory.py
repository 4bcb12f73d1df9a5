"""Brings the Python variables that callables share into the search.

A variable is shared if a callable changes it, and a callable or a rule reads it. The code between
two statements that uses one is a step of its own, which is dependent on the other uses. Opaque
state is treated as one more variable, which every use changes, once `opaque_mode` asks for that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from types import FrameType
from typing import NamedTuple

from writeskew.explore.application.determinism import HistoryDigest, mask_volatile_values
from writeskew.explore.application.filled_caches import find_filled_caches
from writeskew.explore.application.memory_monitor import MemoryAccesses, MemoryMonitor, Preemption
from writeskew.explore.application.state_snapshot import Binding, StateSnapshot
from writeskew.explore.application.variable_restorer import VariableRestorer
from writeskew.explore.runtime.step_protocol import StepProtocol
from writeskew.explore.search.symmetry import compute_digest
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import SearchStop, StopReason

_MAX_FILL_COUNT = 3
"""A variable that starts with another value more often than this is no cache."""


class OpaqueMode(Enum):
    IGNORED = auto()
    TESTED = auto()
    """Its uses are ordered, and a session must behave the same in each of their orders."""
    TESTED_EXHAUSTIVELY = auto()
    """Likewise, and a session is also preempted between two uses."""
    SHARED = auto()
    """A session has been seen to depend on their order."""

    @property
    def is_test(self) -> bool:
        return self in (OpaqueMode.TESTED, OpaqueMode.TESTED_EXHAUSTIVELY)


class _Result(NamedTuple):
    description: str


class SharedMemory:
    """`function_keys` has one for each session. Those of the copies of a callable are equal."""

    def __init__(self, monitor: MemoryMonitor, function_keys: Sequence[Hashable]) -> None:
        self.ordered_paths: set[bytes] = set()
        """The code after each of these uses a shared variable."""
        self.is_read_by_callables = False
        """In the current search, a callable reads a variable that one changes."""
        self.opaque_mode = OpaqueMode.IGNORED
        self.opaque_paths: set[bytes] = set()
        """The code after each of these may use opaque state."""
        self.has_run_all_opaque_orders = False
        self._opaque_use_counts: defaultdict[Hashable, Counter[bytes]] = defaultdict(Counter)
        """For each function key, how often the code after each path may use opaque state."""
        self._opaque_order = b""
        """A digest of the uses of opaque state in this execution."""
        self._monitor = monitor
        self._restorer = VariableRestorer(monitor)
        self._leftovers: set[str] = set()
        """The variables that did not have their first values at the start of this execution."""
        self._has_read_leftover = self._has_undivided_calls = False
        self._function_keys = function_keys
        self._changed: set[str] = set()
        self._read_by_callables: set[str] = set()
        self._read_by_rules: set[str] = set()
        self._read_by_invariants: set[str] = set()
        self._paths: defaultdict[str, set[bytes]] = defaultdict(set)
        """For each variable, those after which it is used."""
        self._inspected_histories: set[bytes] = set()
        """The code after each of these has been recorded, and does the same in every execution."""
        self._fill_counts: Counter[str] = Counter()
        """For each variable, how many executions have left it changed for the next."""
        self._outputs: set[Hashable] = set()
        """The changed variables and the return values since the last restart."""
        self._earlier_outputs: set[Hashable] = set()
        self._unrepeated_writes: set[str] = set()
        """The statements that the first execution has sent, and no later one."""
        self._revision: Hashable = self._compute_revision()

    def start_execution(self, *, restores: bool) -> None:
        """Restore the variables that `reset`, which has just run, has not, if `restores` is set."""
        monitor = self._monitor
        monitor.stop_recording()
        previous, self._opaque_order = monitor.baseline, b""
        self._restorer.start_execution(self._read_by_callables if restores else set())
        self._fill_counts.update(self._find_changes(previous))
        self._leftovers = self._find_changes(monitor.initial.snapshot)

    def set_opaque_mode(self, mode: OpaqueMode) -> None:
        self.opaque_mode = mode
        self.update_steps()

    def restore_variables(self) -> None:
        """Leave the variables that the callables read as they were before the exploration."""
        self._restorer.restore_variables(self._read_by_callables)

    def find_filled_caches(self) -> list[Binding]:
        return find_filled_caches(self._monitor.take_snapshot())

    def has_invalid_start(self, *, is_search_over: bool = False) -> bool:
        """Return whether an execution has started with a wrong value that can now be corrected."""
        has_read_leftover, self._has_read_leftover = self._has_read_leftover, False
        return has_read_leftover or (is_search_over and self._restorer.refill_variables())

    def update_steps(self) -> bool:
        """Apply what has been recorded, and return whether the search must start again."""
        previous, self._revision = self._revision, self._compute_revision()
        if previous == self._revision:
            return False
        self._monitor.track_variables(self._changed)
        self.ordered_paths = self._find_ordered_paths()
        is_ordered = self.opaque_mode is not OpaqueMode.IGNORED
        self.is_read_by_callables = is_ordered or bool(self._read_by_callables)
        self._inspected_histories.clear()
        self._earlier_outputs |= self._outputs
        self._outputs = set()
        return True

    def describe_values(self) -> str:
        """Return the values that may decide what a callable does next, if there are any."""
        if not (self._read_by_callables or self._opaque_order):
            return ""
        variables = self._monitor.take_snapshot().variables
        values = [variables.get(name) for name in sorted(self._read_by_callables)]
        # A digest in hexadecimal would be masked as a token.
        return repr([values, *self._opaque_order])

    def needs_recording(self, history: HistoryDigest) -> bool:
        is_inspected = history.normalized in self._inspected_histories
        return history.path in self.ordered_paths or not is_inspected

    def mark_inspected(self, history: HistoryDigest) -> None:
        self._inspected_histories.add(history.normalized)

    def start_segment(
        self, path: bytes, stack: Iterable[FrameType], pause: Callable[[], bool]
    ) -> None:
        """Record the code that is about to resume from `stack`, after the statements of `path`.

        `pause` ends the segment between two uses of shared state, and returns whether it could.
        """
        is_divided = self.opaque_mode in (OpaqueMode.TESTED_EXHAUSTIVELY, OpaqueMode.SHARED)

        def divide_segment() -> None:
            # A variable needs no pause in a coroutine: another one runs only while it awaits.
            if not pause() and is_divided:
                self._has_undivided_calls = True

        preemption = Preemption(divide_segment, {*self._read_by_callables}, is_divided)
        self._monitor.start_recording(stack, preemption if path in self.ordered_paths else None)

    def end_segment(
        self, path: bytes, stack: Iterable[FrameType], protocol: StepProtocol, *, is_external: bool
    ) -> None:
        """Add the uses of shared variables since `start_segment` to the current step."""
        if not (accesses := self._monitor.stop_recording(stack)):
            return
        if is_external or accesses.uses_opaque_state:
            self._record_opaque_use(path, protocol)
            counts = self._opaque_use_counts[self._function_keys[protocol.index]]
            counts[path] = max(counts[path], accesses.opaque_call_count, 1)
        self._restorer.record_changes(accesses.changed)
        self._has_read_leftover |= bool(accesses.read & self._leftovers - self._read_by_callables)
        self._changed |= accesses.changed
        self._outputs |= accesses.changed
        self._read_by_callables |= accesses.read
        for name in accesses.used:
            self._paths[name].add(path)
        for name in sorted(accesses.used & (self._read_by_callables | self._read_by_rules)):
            # A read conflicts with the writes of other sessions, and not with their reads.
            is_write = name in accesses.changed
            indexes = range(len(self._function_keys)) if is_write else [protocol.index]
            protocol.record_client_access(
                {(name, index) for index in indexes},
                is_visible=is_write and name in self._read_by_invariants,
            )
            if event := _create_event(name, accesses, protocol.index):
                protocol.log.record_event(event)

    def count_opaque_orders(self) -> int:
        """Return in how many ways the sessions' uses of opaque state can be interleaved."""
        counts = [self._opaque_use_counts[key].total() for key in self._function_keys]
        return math.factorial(sum(counts)) // math.prod(map(math.factorial, counts))

    def record_write(self, sql: str) -> None:
        if self._restorer.is_first_execution:
            self._unrepeated_writes.add(sql)
        else:
            self._unrepeated_writes.discard(sql)

    def record_result(self, value: object) -> None:
        if self._changed:
            self._outputs.add(_Result(mask_volatile_values(self._monitor.describe_value(value))))

    @contextmanager
    def record_rule(self, *, is_invariant: bool) -> Iterator[None]:
        if self._monitor.changed_variables:
            self._monitor.start_recording()
        try:
            yield
        finally:
            if accesses := self._monitor.stop_recording():
                self._read_by_rules |= accesses.read
                self._read_by_invariants |= accesses.read if is_invariant else set()

    def find_stop(
        self, should_repeat: Callable[[str], bool], *, judges_results: bool
    ) -> SearchStop | None:
        """Return why the uses of state outside the database have not all been ordered."""
        if self._has_undivided_calls and self.opaque_mode is OpaqueMode.SHARED:
            return SearchStop(
                StopReason.NONDETERMINISM,
                "The callables affect each other through a file, a service or a library, and a "
                "coroutine cannot be preempted between two calls of it. Race synchronous "
                "functions, or keep that state in the database.",
            )
        leftovers = self._list_leftovers()
        names = [name for name in leftovers if self._fill_counts[name] > _MAX_FILL_COUNT]
        missing = self._earlier_outputs - self._outputs
        has_lost_result = judges_results and any(type(each) is _Result for each in missing)
        has_lost_write = any(map(should_repeat, self._unrepeated_writes))
        if has_lost_result or has_lost_write or missing & self._read_by_rules:
            names = names or leftovers
        if not names:
            return None
        return SearchStop(
            StopReason.NONDETERMINISM,
            f"The callables read and change {', '.join(names)} in Python's memory, so one order "
            "affects the next. Restore that state with explore(reset=...).",
        )

    def iter_assumptions(self) -> Iterator[str]:
        is_covered = self.has_run_all_opaque_orders and not self._has_undivided_calls
        if self.opaque_mode.is_test and not is_covered:
            yield (
                "The sessions do not affect each other through a file, a service, a library or "
                "another process's memory. No order with one preemption showed such an effect."
            )
        if names := self._list_leftovers():
            yield (
                f"An early call filled {', '.join(names)}, which cannot be restored, so the "
                "verdict is for a filled cache. To race its filling, clear it with reset=."
            )

    def _record_opaque_use(self, path: bytes, protocol: StepProtocol) -> None:
        self.opaque_paths.add(path)
        if self.opaque_mode is not OpaqueMode.IGNORED:
            protocol.record_client_access({OpaqueMode}, is_visible=False)
        if self.opaque_mode is OpaqueMode.SHARED:
            self._opaque_order = compute_digest((self._opaque_order, protocol.index, path))

    def _find_changes(self, earlier: StateSnapshot) -> set[str]:
        """Return the variables that a callable has changed since `earlier`, apart from tokens."""
        snapshots = earlier, self._monitor.baseline
        return {
            name
            for name in earlier.find_changes(self._monitor.baseline) & self._changed
            if len({mask_volatile_values(repr(each.variables.get(name))) for each in snapshots}) > 1
        }

    def _list_leftovers(self) -> list[str]:
        return sorted(self._read_by_callables & self._leftovers)

    def _find_ordered_paths(self) -> set[bytes]:
        shared = self._read_by_callables | self._read_by_rules
        paths = {path for name in shared for path in self._paths[name]}
        return paths if self.opaque_mode is OpaqueMode.IGNORED else paths | self.opaque_paths

    def _compute_revision(self) -> Hashable:
        """Return a value that changes with all that invalidates the executions so far."""
        return (
            self.opaque_mode,
            len(self._changed),
            len(self._read_by_callables),
            len(self._read_by_rules),
            len(self._read_by_invariants),
            len(self._find_ordered_paths()),
            sum(min(self._fill_counts[name], _MAX_FILL_COUNT) for name in self._list_leftovers()),
        )


def _create_event(name: str, accesses: MemoryAccesses, index: int) -> Event | None:
    locations = [each for use, each in accesses.uses.items() if use.name == name]
    verbs = ["Reads"] * (name in accesses.read) + ["changes"] * (name in accesses.changed)
    if not (locations and verbs):
        return None
    message = f"{' and '.join(verbs).capitalize()} {name} in Python's memory."
    file, line = locations[0]
    return Event(0, index, EventKind.STATEMENT, message=message, file=file, line=line)
