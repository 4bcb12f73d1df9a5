"""A priority queue of runs by virtual time. Runs with one timestamp share a heap entry."""

from bisect import insort
from collections.abc import Iterator
from enum import IntEnum
from heapq import heappop, heappush
from operator import neg


class Phase(IntEnum):
    """The phases of one millisecond, in execution order."""

    ENDS = 0
    TIMERS = 1
    READS = 2
    STARTS = 3


_PHASE_COUNT = len(Phase)


class EventQueue:
    """A timestamp encodes a millisecond and a phase as one integer, which compares fastest."""

    def __init__(self) -> None:
        self._timestamps: list[int] = []
        self._runs_by_timestamp: dict[int, list[int]] = {}
        self._current_runs: list[int] = []

    def add(self, at_ms: int, phase: Phase, run_number: int) -> None:
        """Enqueue `run_number`. A timestamp in the past runs directly after the current one."""
        timestamp = at_ms * _PHASE_COUNT + phase
        run_numbers = self._runs_by_timestamp.get(timestamp)
        if run_numbers is None:
            self._runs_by_timestamp[timestamp] = [run_number]
            heappush(self._timestamps, timestamp)
        elif run_numbers is self._current_runs:
            insort(run_numbers, run_number, key=neg)
        else:
            run_numbers.append(run_number)

    def __iter__(self) -> Iterator[tuple[int, int, list[int]]]:
        """Yield each timestamp's millisecond, phase and run numbers, in descending order.

        The caller pops that list until it is empty, because runs may be added to it meanwhile.
        """
        while self._timestamps:
            timestamp = heappop(self._timestamps)
            run_numbers = self._current_runs = self._runs_by_timestamp[timestamp]
            if len(run_numbers) > 1:
                run_numbers.sort(reverse=True)
            yield timestamp // _PHASE_COUNT, timestamp % _PHASE_COUNT, run_numbers
            del self._runs_by_timestamp[timestamp]
