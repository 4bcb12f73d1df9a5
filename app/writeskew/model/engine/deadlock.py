"""The check that a waiter runs once, when its deadlock timer fires (DeadLockCheck).

A waiter has a hard edge to each holder of the lock that it requested, and a soft edge to each
conflicting request ahead of it in the queue. If no cycle passes through the waiter, it keeps
waiting. If reordering queues removes the cycles, the queues are reordered. Otherwise the waiter is
the victim.
"""

from writeskew.model.engine import locks
from writeskew.model.engine.locks import CONFLICTS
from writeskew.model.engine.state import DatabaseState
from writeskew.wait_graph import find_cycle_members, find_reachable, has_cycle, has_cycle_among

_WORK_PER_WAITER = 4
"""The cost of finding one waiter's hard edges."""
_ALL_MODES = sum(CONFLICTS)


def can_reach_cycle(db: DatabaseState, number: int) -> bool:
    """Return whether a cycle of hard edges is reachable from session `number`."""
    return has_cycle(
        find_reachable(number, lambda waiter: _find_hard_edges(db, waiter, any_mode=True))
    )


def is_victim(db: DatabaseState, number: int) -> bool:
    # Every cycle leaves each queue through a holder, so this test avoids scanning long queues.
    if not can_reach_cycle(db, number):
        return False

    def find_hard_edges(waiter: int) -> set[int]:
        return _find_hard_edges(db, waiter)

    def find_all_edges(waiter: int) -> set[int]:
        return find_hard_edges(waiter).union(_find_soft_edges(db, waiter))

    for _ in db.sessions:  # Each round moves one waiter, and none needs to move twice.
        members = find_cycle_members(number, find_all_edges)
        if not members:
            break
        if has_cycle_among(members, find_hard_edges):  # No queue reordering can resolve it.
            return True
        _move_ahead_in_queue(
            db,
            min(member for member in members if members.isdisjoint(find_hard_edges(member))),
            members,
        )
    return False


def _find_hard_edges(db: DatabaseState, number: int, any_mode: bool = False) -> set[int]:
    session = db.sessions[number]
    db.charge(_WORK_PER_WAITER)
    if not session.awaited_tag or number in db.woken:
        return set()
    tag, mode = session.awaited_tag, session.requested_mode
    if session.blockers:
        return {session.blockers[0][1]}
    if tag in db.unqueued_waiters:
        return {db.uncommitted_writers[tag]}
    return locks.find_holders(db, tag, _ALL_MODES if any_mode else CONFLICTS[mode]) - {number}


def _find_soft_edges(db: DatabaseState, number: int) -> list[int]:
    session = db.sessions[number]
    if not session.awaited_tag or session.awaited_tag not in db.queues or number in db.woken:
        return []
    ahead = []
    for waiter in db.queues[session.awaited_tag]:
        if waiter == number:
            break
        if db.sessions[waiter].requested_mode & CONFLICTS[session.requested_mode]:
            ahead.append(waiter)
    db.charge(len(ahead))
    return ahead


def _move_ahead_in_queue(db: DatabaseState, number: int, members: set[int]) -> None:
    tag = db.sessions[number].awaited_tag
    assert tag
    overtaken = members.intersection(_find_soft_edges(db, number))
    queue = db.queues[tag]
    index = next(index for index, waiter in enumerate(queue) if waiter in overtaken)
    queue.remove(number)
    queue.insert(index, number)
    locks.grant_to_waiters(db, tag)
