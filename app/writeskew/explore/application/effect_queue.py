"""The effects that the running session has not yet taken steps for, and the threads that wait."""

import asyncio
from collections import deque
from collections.abc import Callable
from threading import Event

from writeskew.explore.runtime.program import Statement


class EffectQueue:
    """`wake_search` interrupts the search's wait for a request."""

    def __init__(self, wake_search: Callable[[], None]) -> None:
        self.blocks_callers = False
        """Another session may run during an effect, as the code around it shares variables."""
        self._wake_search = wake_search
        self._statements: deque[Statement] = deque()
        self._new_waiters: deque[Event] = deque()
        self._waiters: list[Event] = []

    @property
    def has_new_waiter(self) -> bool:
        return bool(self._new_waiters)

    def add_statement(self, statement: Statement) -> None:
        self._statements.append(statement)
        self.pause_caller()

    def pause_caller(self) -> bool:
        """Wait for the session's next step. Return False in a coroutine, whose loop must run."""
        if _has_running_loop():
            return False
        if self.blocks_callers:
            self._waiters.append(waiter := Event())
            self._new_waiters.append(waiter)
            self._wake_search()
            if self.blocks_callers:  # `clear` may have run in between.
                waiter.wait()
        return True

    def take_statements(self) -> list[Statement]:
        return [self._statements.popleft() for _ in range(len(self._statements))]

    def take_waiters(self) -> list[Event]:
        return [self._new_waiters.popleft() for _ in range(len(self._new_waiters))]

    def clear(self) -> None:
        """Drop the statements, and let all callers return."""
        self.blocks_callers = False
        self._statements.clear()
        self._new_waiters.clear()
        while self._waiters:
            self._waiters.pop().set()


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
