"""How many preemptions a schedule needs, once its independent steps may be reordered."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from writeskew.explore.search.dfs import SearchNode
from writeskew.explore.search.transition_system import FAILURES

type _Run = list[tuple[int, int]]
"""A session's steps. Each has its own bit, and the bits of other sessions' steps before it."""


def is_shallow(path: Sequence[SearchNode]) -> bool:
    """Return whether `path` has no failure, and needs at most one preemption."""
    runs: dict[int, _Run] = defaultdict(list)
    own_bits: dict[int, int] = defaultdict(int)
    for depth, node in enumerate(path):
        if node.step:
            session, fault = node.step.transition
            if fault in FAILURES:
                return False
            runs[session].append((1 << depth, node.happens_before & ~own_bits[session]))
            own_bits[session] |= 1 << depth
    return _can_order([*runs.values()], 0, 1)


def _can_order(runs: Sequence[_Run], done: int, preemption_count: int) -> bool:
    """Return whether `runs` can follow the steps in `done`, with `preemption_count` preemptions."""
    prefixes = [[*takewhile(lambda step: not step[1] & ~done, run)] for run in runs]
    complete = [index for index, run in enumerate(runs) if len(prefixes[index]) == len(run)]
    for index in complete[:1] or (range(len(runs)) if preemption_count else ()):
        prefix = prefixes[index]
        rest = [*runs[:index], runs[index][len(prefix) :], *runs[index + 1 :]]
        now_done = done | sum(bit for bit, _ in prefix)
        if _can_order([*filter(None, rest)], now_done, preemption_count - (not complete)):
            return True
    return not runs
