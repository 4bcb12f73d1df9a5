"""Finds work that requests queue in a server's memory, for a timer whose job is not raced.

The probes list the variables that the job of each start-up timer can reach. They are compared
at the start and at the end of each execution.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from writeskew.trace.exploration_result import SearchStop, StopReason

type _Digests = dict[tuple[Hashable, str, str], set[Hashable]]
"""By process, site and name. Variables of equal name count as one."""


class JobTrigger(StrEnum):
    TIMER = auto()
    CLOCK = auto()
    """The job reads the clock, so it may do nothing until a later firing."""
    SCHEDULER = auto()
    """A library decides at which firing the job runs."""


class TimerVariable(NamedTuple):
    process: Hashable
    site: str
    """That of the timer."""
    name: str
    digest: Hashable
    can_write: bool
    """The job has a statement that writes, or calls such a method of an ORM."""
    trigger: JobTrigger


@dataclass
class VariableState:
    site: str
    name: str
    writer_triggers: set[JobTrigger] = field(default_factory=set)
    """Those of the jobs that use it and can write."""
    is_changed_by_sessions: bool = False
    is_changed_by_job: bool = False
    """It has taken a new value between two executions, as a poller's counter does."""


class TimerVariables:
    """Takes its baseline when it is created. `list_variables` takes whether a session has begun."""

    def __init__(
        self,
        list_variables: Callable[[bool], Iterable[TimerVariable]] = lambda _: (),
        ignored_names: Collection[str] = (),
    ) -> None:
        self.is_recording = False
        self._list_variables = list_variables
        self._ignored_names = ignored_names
        self._initial_digests: _Digests = {}
        self._digests: _Digests = {}
        self._states: dict[tuple[str, str], VariableState] = {}
        self._has_started = False
        self._stop: SearchStop | None = None
        """It outlasts its pair, as a repeated request may leave a filled buffer unchanged."""
        self._compare_variables(has_started=False)

    def start_recording(self) -> None:
        self._compare_variables()
        self.is_recording = True

    def stop_recording(self) -> None:
        if self.is_recording:
            self._compare_variables()
        self.is_recording = False

    def find_stop(self, is_unraced: Callable[[VariableState], bool]) -> SearchStop | None:
        self._compare_variables()
        for state in self._states.values():
            if state.writer_triggers and state.is_changed_by_sessions and is_unraced(state):
                self._stop = self._stop or _create_stop(state)
        return self._stop

    def _compare_variables(self, *, has_started: bool = True) -> None:
        if self._has_started and not self._states:
            return  # No job has a variable, so the server need not be asked again.
        digests: _Digests = defaultdict(set)
        for process, site, name, digest, can_write, trigger in self._list_variables(has_started):
            digests[process, site, name].add(digest)
            state = self._states.setdefault((site, name), VariableState(site, name))
            if can_write and name not in self._ignored_names:
                state.writer_triggers.add(trigger)
        for key, current in digests.items():
            # A flush only returns a buffer to its initial value.
            is_new = current != self._initial_digests.setdefault(key, current)
            if current != self._digests.get(key, current):
                state = self._states[key[1:]]
                state.is_changed_by_sessions |= self.is_recording
                state.is_changed_by_job |= is_new and not self.is_recording
        self._digests |= digests
        self._has_started = has_started


def _create_stop(state: VariableState) -> SearchStop:
    return SearchStop(
        StopReason.CONCURRENT_REQUESTS,
        f"Requests change {state.name} in the server's memory, and the job of the timer set at "
        f"{state.site} uses it and may write. That job was not raced. For the scan, run it from a "
        "plain timer of its own, with a delay of at most 60 s. If it writes nothing that requests "
        f'have queued, set app.ignore_variables = ["{state.name}"].',
    )
