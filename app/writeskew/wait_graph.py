"""Cycle detection in a wait-for graph, from either the model or a server."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

GetBlockers = Callable[[int], Iterable[int]]
"""Maps a waiter to the nodes that it waits for."""


def find_reachable(start: int, get_blockers: GetBlockers) -> dict[int, tuple[int, ...]]:
    """Return the subgraph that is reachable from `start`, as an adjacency map."""
    graph: dict[int, tuple[int, ...]] = {}
    pending = [start]
    while pending:
        node = pending.pop()
        if node not in graph:
            graph[node] = tuple(get_blockers(node))
            pending += graph[node]
    return graph


def find_cycle_members(start: int, get_blockers: GetBlockers) -> set[int]:
    """Return the nodes of every cycle that passes through `start`."""
    waiters_by_blocker: dict[int, list[int]] = {}
    for waiter, blockers in find_reachable(start, get_blockers).items():
        for blocker in blockers:
            waiters_by_blocker.setdefault(blocker, []).append(waiter)
    if start not in waiters_by_blocker:
        return set()
    return set(find_reachable(start, lambda blocker: waiters_by_blocker.get(blocker, ())))


def has_cycle_among(members: set[int], get_blockers: GetBlockers) -> bool:
    return has_cycle({member: members.intersection(get_blockers(member)) for member in members})


def has_cycle(graph: Mapping[int, Iterable[int]]) -> bool:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False
