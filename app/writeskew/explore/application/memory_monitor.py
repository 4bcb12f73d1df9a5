"""Observes which shared Python variables the project's code changes and reads.

Changes are found by comparing snapshots. Once a variable has changed, each line of the project's
code that runs is checked for a use of it. Calls that may use opaque state are noted too.
"""

import gc
import inspect
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from types import CodeType, FrameType, FunctionType
from typing import NamedTuple

from writeskew.explore.application.call_stack import (
    Origin,
    classify_file,
    is_library_code,
    is_project_code,
)
from writeskew.explore.application.monitoring import reserve_tool_id
from writeskew.explore.application.opaque_state import (
    is_opaque_call,
    is_opaque_entry,
    resumes_library,
)
from writeskew.explore.application.saved_variables import SavedVariables
from writeskew.explore.application.state_snapshot import StateSnapshot, iter_names
from writeskew.explore.application.variable_uses import VariableUse, iter_uses
from writeskew.trace.source_location import SourceLocation

_EVENTS = sys.monitoring.events


class Preemption(NamedTuple):
    """`pause` is called between two uses of shared state, and may start another recording."""

    pause: Callable[[], None]
    variables: set[str]
    includes_opaque_state: bool


@dataclass
class MemoryAccesses:
    """Of the code that ran during one recording."""

    before: StateSnapshot
    preemption: Preemption | None
    uses: dict[VariableUse, SourceLocation] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    suspended_uses: dict[Hashable, dict[VariableUse, SourceLocation]] = field(default_factory=dict)
    """Those of each line that was under way at the start, by the position of its frame."""
    library_positions: set[Hashable] = field(default_factory=set)
    """Those of the library frames that were waiting for a callback of the project at the start."""
    uses_opaque_state: bool = False
    opaque_call_count: int = 0

    @property
    def read(self) -> set[str]:
        return {use.name for use in self.uses if use.is_read}

    @property
    def used(self) -> set[str]:
        return self.changed | {use.name for use in self.uses}


class MemoryMonitor:
    """`functions` are the callables. Threads for which `is_exempt` returns True use no variable."""

    def __init__(self, functions: Sequence[object], is_exempt: Callable[[], bool]) -> None:
        self.changed_variables: set[str] = set()
        self._is_exempt = is_exempt
        self._roots = {id(function): function for function in functions}
        self._names: set[str] = set()
        self._started_code: dict[int, CodeType] = {}
        self._inner_code: set[CodeType] = set()
        """That of the functions that the started code defines."""
        self._lock = threading.RLock()
        self._recording: MemoryAccesses | None = None
        self._tool_id = 0
        self.baseline = self.take_snapshot()
        """Code that runs for the first time adds its variables to it, before it changes them."""
        self.initial = SavedVariables(self.baseline, ())

    @contextmanager
    def watch_code(self) -> Iterator[None]:
        with reserve_tool_id() as self._tool_id:
            sys.monitoring.register_callback(self._tool_id, _EVENTS.PY_START, self._handle_start)
            sys.monitoring.register_callback(self._tool_id, _EVENTS.LINE, self._handle_line)
            sys.monitoring.register_callback(self._tool_id, _EVENTS.CALL, self._handle_call)
            sys.monitoring.set_events(self._tool_id, _EVENTS.PY_START | _EVENTS.CALL)
            sys.monitoring.restart_events()
            yield

    def take_snapshot(self) -> StateSnapshot:
        with self._lock:
            return StateSnapshot([*self._roots.values()], self._names)

    def save_initial_state(self) -> None:
        with self._lock:
            self.initial = SavedVariables(self.take_snapshot())

    def describe_value(self, value: object) -> str:
        """Return the summary of `value`, and of the attributes that the project's code names."""
        with self._lock:
            snapshot = StateSnapshot([{"": value}], {"", *self._names})
        return repr(sorted(snapshot.variables.items()))

    def start_recording(
        self, stack: Iterable[FrameType] = (), preemption: Preemption | None = None
    ) -> None:
        """Record until `stop_recording`. `stack` is that of the code that is about to resume."""
        with self._lock:
            recording = self._recording = MemoryAccesses(self.take_snapshot(), preemption)
            recording.before.index_nested_containers(self.changed_variables)
        frames = [*stack]
        recording.uses_opaque_state |= resumes_library(frames)
        recording.library_positions = {*map(_get_position, filter(is_library_code, frames))}
        for frame in filter(is_project_code, frames if self.changed_variables else ()):
            recording.suspended_uses[_get_position(frame)] = self._find_uses(frame, recording)

    def stop_recording(self, stack: Iterable[FrameType] = ()) -> MemoryAccesses | None:
        with self._lock:
            recording, self._recording = self._recording, None
            if recording is None:
                return None
            recording.changed = recording.before.find_changes(self.take_snapshot())
        recording.uses_opaque_state |= recording.before.has_iterator  # A loop makes no call.
        if recording.suspended_uses or recording.library_positions:
            positions = {*map(_get_position, stack)}
            recording.uses_opaque_state |= not recording.library_positions <= positions
            for position in recording.suspended_uses.keys() - positions:
                recording.uses |= recording.suspended_uses[position]
        return recording

    def track_variables(self, names: set[str]) -> None:
        """Report the uses of the variables with those `names` from now on."""
        if names and not self.changed_variables:
            sys.monitoring.set_events(self._tool_id, _EVENTS.PY_START | _EVENTS.CALL | _EVENTS.LINE)
            sys.monitoring.restart_events()
        self.changed_variables = self.changed_variables | names

    def _handle_start(self, code: CodeType, _offset: int) -> object:
        frame = sys._getframe(1)
        if classify_file(code.co_filename) is Origin.LIBRARY:
            # The event stays enabled, as the library may call this code before a hook does.
            is_new = (recording := self._recording) and not recording.uses_opaque_state
            return self._record_opaque_use() if is_new and is_opaque_entry(frame) else None
        if not (is_project_code(frame) and code.co_flags & inspect.CO_OPTIMIZED):
            return sys.monitoring.DISABLE
        if id(code) not in self._started_code:
            with self._lock:
                self._add_code(frame)
        # A library that calls back in a loop keeps its position, so `stop_recording` misses it.
        if frame.f_back and is_library_code(frame.f_back):
            return self._record_opaque_use()
        # A function of one line has no LINE event once its PY_START event is disabled.
        return None if self.changed_variables else sys.monitoring.DISABLE

    def _handle_call(self, code: CodeType, _offset: int, function: object, _: object) -> object:
        if not (classify_file(code.co_filename) is Origin.PROJECT and is_opaque_call(function)):
            return sys.monitoring.DISABLE
        recording = self._recording
        preemption = recording and recording.uses_opaque_state and recording.preemption
        if preemption and preemption.includes_opaque_state and not self._is_exempt():
            preemption.pause()
        if recording := self._get_recording():
            recording.opaque_call_count += 1
        return self._record_opaque_use()

    def _get_recording(self) -> MemoryAccesses | None:
        """Return the recording that the current thread's code belongs to."""
        recording = self._recording
        return None if recording is None or self._is_exempt() else recording

    def _record_opaque_use(self) -> object:
        if recording := self._get_recording():
            recording.uses_opaque_state = True
        return None

    def _handle_line(self, _code: CodeType, _line: int) -> object:
        frame = sys._getframe(1)
        if not is_project_code(frame):
            return sys.monitoring.DISABLE
        if not (recording := self._get_recording()):
            return None
        uses = self._find_uses(frame, recording)
        if uses and (preemption := recording.preemption):
            earlier_uses = chain(recording.uses, *recording.suspended_uses.values())
            if all(
                preemption.variables & {use.name for use in each} for each in (uses, earlier_uses)
            ):
                preemption.pause()
        (self._recording or recording).uses |= uses
        return None

    def _find_uses(
        self, frame: FrameType, recording: MemoryAccesses
    ) -> dict[VariableUse, SourceLocation]:
        uses = iter_uses(frame, self.changed_variables, recording.before)
        return dict.fromkeys(uses, SourceLocation(frame.f_code.co_filename, frame.f_lineno))

    def _add_code(self, frame: FrameType) -> None:
        code = frame.f_code
        names, package = {*iter_names(code)}, frame.f_globals.get("__package__")
        imports = (sys.modules.get(n) or sys.modules.get(f"{package}.{n}") for n in code.co_names)
        self._add_roots([frame.f_globals, *filter(None, imports)], names)
        self._add_roots([*self._iter_hidden_roots(frame)], names)
        self._started_code[id(code)] = code
        self._inner_code.update(each for each in code.co_consts if type(each) is CodeType)

    def _add_roots(self, roots: Sequence[object], names: set[str]) -> None:
        self._roots |= {id(root): root for root in roots}
        self._names |= names
        self.baseline.extend(roots, names)
        self.initial.snapshot.extend(roots, names)
        self.initial.save_new_variables()
        if self._recording:
            self._recording.before.extend(roots, names)

    def _iter_hidden_roots(self, frame: FrameType) -> Iterator[object]:
        """Yield a closure or an instance that predates the search, and that only a library holds.

        A web framework holds its handlers and its middleware in that way.
        """
        code, snapshot = frame.f_code, self._recording.before if self._recording else self.baseline
        has_closure = set(code.co_freevars) - {"__class__"} and code not in self._inner_code
        if has_closure and not snapshot.has_reached_code(code):
            yield from (each for each in gc.get_referrers(code) if type(each) is FunctionType)
        if code.co_varnames[:1] == ("self",) and code.co_name != "__init__":
            instance = frame.f_locals.get("self")
            constructor = inspect.getattr_static(type(instance), "__init__", None)
            if (
                type(constructor) is FunctionType
                and constructor.__code__.co_filename == code.co_filename
                and id(constructor.__code__) not in self._started_code
                and not snapshot.has_reached(instance)
            ):
                yield instance


def _get_position(frame: FrameType) -> Hashable:
    return id(frame), frame.f_code, frame.f_lasti
