"""Select the steps of a long counterexample that a report summarizes instead of showing."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from writeskew.trace.events import NON_STATEMENT_KINDS, Event, EventKind, Trace

MAX_UNFOLDED_STEP_COUNT = 24
"""A counterexample of at most this many steps is shown whole."""
MIN_FOLD_STEP_COUNT = 2

_TRANSACTION_ENDS = (EventKind.COMMIT, EventKind.ROLLBACK)
_INCOMPLETE_KINDS = (EventKind.WAIT, EventKind.PAUSE)
_NEVER_FOLDED_KINDS = (EventKind.WAIT, EventKind.ERROR, EventKind.RETRY, EventKind.CRASH)


def find_folded_seqs(steps: Sequence[Event], violation_seqs: Collection[int]) -> frozenset[int]:
    """Return the seq of each of `steps` that lies in a run of steps outside the conflict."""
    if len(steps) <= MAX_UNFOLDED_STEP_COUNT:
        return frozenset()
    visible_seqs = {*violation_seqs}
    for transaction in _split_transactions(steps):
        visible_seqs.update(_iter_visible_seqs(transaction))
    runs = (
        [step.seq for step in run]
        for is_visible, run in groupby(steps, lambda step: step.seq in visible_seqs)
        if not is_visible
    )
    return frozenset(seq for run in runs if len(run) >= MIN_FOLD_STEP_COUNT for seq in run)


def iter_step_groups(trace: Trace) -> Iterator[list[Event]]:
    """Yield each visible event of `trace` alone, and each run of folded events together."""
    for is_folded, run in groupby(trace.events, lambda event: event.seq in trace.folded_seqs):
        events = list(run)
        yield from [events] if is_folded else ([event] for event in events)


def _split_transactions(steps: Sequence[Event]) -> Iterator[list[Event]]:
    open_transactions: dict[int, list[Event]] = {}
    for step in steps:
        open_transactions.setdefault(step.actor, []).append(step)
        if step.kind in _TRANSACTION_ENDS:
            yield open_transactions.pop(step.actor)
    yield from open_transactions.values()


def _iter_visible_seqs(transaction: Sequence[Event]) -> Iterator[int]:
    """Yield the steps in the conflict, their completions, and their transaction's boundaries."""
    has_visible_step = is_incomplete = False
    for step in transaction:
        if step.kind in NON_STATEMENT_KINDS:
            has_visible_step = True
            yield step.seq
            continue
        is_completion = is_incomplete and step.kind is not EventKind.PAUSE
        if step.is_conflicting or step.kind in _NEVER_FOLDED_KINDS or is_completion:
            has_visible_step, is_incomplete = True, step.kind in _INCOMPLETE_KINDS
            yield step.seq
    if has_visible_step:
        boundary_kinds = (EventKind.BEGIN, *_TRANSACTION_ENDS)
        yield from (step.seq for step in transaction if step.kind in boundary_kinds)
