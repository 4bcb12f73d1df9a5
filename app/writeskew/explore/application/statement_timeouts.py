"""Decides whether a wait for a lock can last until its `statement_timeout`.

An application that sets a long timeout as a safeguard does not expect it. So an order in which that
error escapes is part of the race only if another session may stall that long, or its code takes it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from writeskew.explore.application.clock import CodeSegment
from writeskew.sql.interval_evaluator import parse_interval


class StatementTimeouts:
    def __init__(self) -> None:
        self._max_wait_seconds = 0.0
        self._min_code_seconds: dict[bytes, float] = {}
        """For each path, the fastest run of the code after it, which load affects the least."""
        self._min_excluded_seconds = math.inf
        """The shortest timeout whose orders the current search has left out."""

    def record_session(self, segments: Sequence[CodeSegment], stall_seconds: float) -> None:
        """Record the code between the statements of a session. It counts from its second run."""
        durations, longest_seconds = defaultdict[bytes, float](float), 0.0
        for path, start_time, end_time in segments:
            if path not in (segments[0].path, segments[-1].path):
                durations[path] += max(end_time - start_time, 0)
        for path, seconds in durations.items():
            earlier_seconds = self._min_code_seconds.get(path)
            if earlier_seconds is None:
                self._min_code_seconds[path] = seconds
            else:
                self._min_code_seconds[path] = min(seconds, earlier_seconds)
                longest_seconds = max(longest_seconds, self._min_code_seconds[path])
        self._max_wait_seconds = max(self._max_wait_seconds, longest_seconds + stall_seconds)

    def check_feasibility(self, setting: str) -> bool:
        """Return whether a wait can reach the timeout `setting`, and remember it if none can."""
        seconds = parse_interval(setting) or 0
        if seconds > self._max_wait_seconds:
            self._min_excluded_seconds = min(self._min_excluded_seconds, seconds)
        return seconds <= self._max_wait_seconds

    def update_exclusions(self) -> bool:
        """Return whether an order that was left out has turned out to be feasible."""
        if is_outdated := self._min_excluded_seconds <= self._max_wait_seconds:
            self._min_excluded_seconds = math.inf
        return is_outdated

    def iter_assumptions(self) -> Iterator[str]:
        if (seconds := self._min_excluded_seconds) < math.inf:
            yield f"No session stalls until another's statement_timeout of {seconds:g} s expires."
