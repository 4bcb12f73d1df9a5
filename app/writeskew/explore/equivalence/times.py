"""Times are compared by their distance from the execution that stored them.

So `now() + '30 days'` equals itself in any other execution, and differs from `now() + '60 days'`.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from writeskew.explore.equivalence.final_state import FinalState
from writeskew.explore.equivalence.values import NUMBER, TIMESTAMP

NOW = "now"
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_MAX_UNIX_TIME_DISTANCE_SECONDS = 20 * 365 * 86_400
_MIN_TOLERANCE_SECONDS = 0.002


class Offset(NamedTuple):
    """The bounds, in seconds, of what was added to a reading of the clock."""

    low: float
    high: float
    is_precise: bool
    """The time has fractions of a second, so it does not recur by chance."""

    def has_overlap(self, other: Offset) -> bool:
        return self.low <= other.high and other.low <= self.high


def find_offset(text: str, state: FinalState) -> Offset | None:
    """Return None unless `text` is an ISO timestamp or a Unix time."""
    times = []
    if TIMESTAMP.fullmatch(text):
        with suppress(ValueError, OverflowError):
            times.append(datetime.fromisoformat(text).timestamp())
    elif NUMBER.fullmatch(text):
        scaled = (float(text) / units for units in _UNITS_PER_SECOND)
        times += (t for t in scaled if abs(t - state.start_time) < _MAX_UNIX_TIME_DISTANCE_SECONDS)
    for time in times:
        is_precise = not time.is_integer()
        tolerance = _MIN_TOLERANCE_SECONDS if is_precise else 1
        return Offset(
            time - state.end_time - tolerance, time - state.start_time + tolerance, is_precise
        )
    return None


def assign_time_labels(
    texts: Mapping[FinalState, Collection[str]],
) -> dict[tuple[FinalState, str], str]:
    """Give one label to `texts` that are equal or whose offsets overlap. NOW has offset 0."""
    offsets = {
        (state, text): offset
        for state in texts
        for text in texts[state]
        if (offset := find_offset(text, state))
    }
    groups: list[set[tuple[FinalState, str] | None]] = []
    high = float("-inf")
    for key, offset in sorted([*offsets.items(), (None, Offset(0, 0, True))], key=lambda e: e[1]):
        if offset.low > high:
            groups.append(set())
        groups[-1].add(key)
        high = max(high, offset.high)
    labels = {
        key: NOW if None in group else f"time {index}"
        for index, group in enumerate(groups)
        for key in filter(None, group)
    }
    first_labels: dict[str, tuple[FinalState, str]] = {}
    for key in offsets:
        merged = {labels[key], labels[first_labels.setdefault(key[1], key)]}
        if len(merged) > 1:  # NOW sorts first.
            labels = {k: min(merged) if label in merged else label for k, label in labels.items()}
    return labels
