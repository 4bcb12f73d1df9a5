"""The horizontal position of each event.

Thinking takes 3,000 ms, a transaction 20 and a statement none, so no linear scale shows all three.
Each event has a column, in the trace's order. The interval between two timestamps is to scale if
it is about as short as a transaction, and is compressed and marked if it is longer. A trace with
no timestamps has only the columns.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import log10
from statistics import median_low
from typing import NamedTuple

from writeskew.trace.events import Event, EventKind

TRANSACTION_END_KINDS = (
    EventKind.COMMIT,
    EventKind.EARLY_COMMIT,
    EventKind.ROLLBACK,
    EventKind.ERROR,
)

_COLUMNS_BEFORE_KIND = {
    EventKind.BEGIN: 0.5,
    EventKind.RESUME: 0.5,
    EventKind.WAIT: 0.7,
    EventKind.RETRY: 1.6,
    EventKind.RECONCILE: 1.6,
}
"""Within one millisecond, by the size of the event's symbol. Other kinds have 1."""
_COLUMNS_PER_UNIT = 1.8
_MAX_LINEAR_UNITS = 2
_MAX_COLUMN_WIDTH = 110
"""In pixels, where no time passes: enough for a label."""


class Interval(NamedTuple):
    left: float
    right: float
    ms: int


class Axis(NamedTuple):
    x_by_seq: dict[int, float]
    instants: list[Interval]
    """The columns of each millisecond that has an event. Empty if there are no timestamps."""
    breaks: list[Interval]
    """The compressed intervals, with their real durations."""


def compute_axis(events: Sequence[Event], left: float, right: float) -> Axis:
    """Return the positions of `events` between the x coordinates `left` and `right`."""
    timestamps = [event.at_ms for event in events if event.at_ms is not None]
    gaps_ms = [later - earlier for earlier, later in pairwise(timestamps)]
    unit_ms = _compute_unit_ms(gaps_ms, events[1:])
    column_counts = [1.0 for _ in events[1:]]
    if timestamps:
        pairs = zip(pairwise(events), gaps_ms, strict=True)
        column_counts = [_count_columns(*pair, gap_ms / unit_ms) for pair, gap_ms in pairs]
    column_width = (right - left) / (sum(column_counts) or 1)
    if not any(gaps_ms):
        column_width = min(column_width, _MAX_COLUMN_WIDTH)
    xs = list(accumulate((count * column_width for count in column_counts), initial=left))

    instants: list[Interval] = []
    for x, at_ms in zip(xs, timestamps, strict=False):
        if instants and instants[-1].ms == at_ms:
            instants[-1] = instants[-1]._replace(right=x)
        else:
            instants.append(Interval(x, x, at_ms))
    intervals = (Interval(a.right, b.left, b.ms - a.ms) for a, b in pairwise(instants))
    breaks = [interval for interval in intervals if interval.ms > _MAX_LINEAR_UNITS * unit_ms]
    return Axis({event.seq: x for event, x in zip(events, xs, strict=False)}, instants, breaks)


def _compute_unit_ms(gaps_ms: list[int], next_events: Sequence[Event]) -> int:
    """Return the median gap before a transaction's end, or else between any two events."""
    pairs = zip(gaps_ms, next_events, strict=False)
    final_gaps_ms = [ms for ms, event in pairs if ms and event.kind in TRANSACTION_END_KINDS]
    return median_low(final_gaps_ms or [ms for ms in gaps_ms if ms] or [1])


def _count_columns(previous: Event, event: Event, gap_units: float) -> float:
    if not gap_units:
        are_reads = previous.kind == event.kind == EventKind.READ
        return 0 if are_reads else _COLUMNS_BEFORE_KIND.get(event.kind, 1)
    # Beyond the linear range, an interval gains half a column for each factor of ten.
    compressed_columns = log10(max(1, gap_units / _MAX_LINEAR_UNITS)) / 2
    return 1 + min(gap_units, _MAX_LINEAR_UNITS) * _COLUMNS_PER_UNIT + compressed_columns
