"""Makes a Python lock that is held across statements visible to the search.

Once a session has blocked on such a lock, every acquisition of it first takes an advisory lock
through the proxy. The acquisition is then an ordinary step: the search orders it, and the server
reports who waits for whom. The advisory lock is released when the Python lock is seen to be free.
The same holds for any other lock that the same code acquires, as each key may get a new one.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from types import BuiltinMethodType, CodeType, FrameType, MethodDescriptorType
from typing import Any, NamedTuple, Self
lazy from unittest.mock import patch

import psycopg

from writeskew.errors import WriteskewError
from writeskew.explore.application.call_stack import is_standard_library, iter_stack
from writeskew.explore.application.monitoring import monitor_event
from writeskew.explore.instrumentation.gate import RESERVED_CLASS_IDS

ADVISORY_KEY = RESERVED_CLASS_IDS[-2]
_LOCK_TYPES = (threading.Lock, type(threading.RLock()))
_LOCK_PREFIX = f"SELECT pg_advisory_lock({ADVISORY_KEY}, "
_ACQUIRING_MODULES = ("asyncio.locks", __name__)

type _Site = tuple[CodeType, int]


class PythonLockError(WriteskewError):
    """A wait for a Python lock cannot end, as in a deadlock that includes a database lock."""


class _HeldLock(NamedTuple):
    lock: Any
    thread_id: int
    connection: psycopg.Connection


class PythonLockMirror:
    """`url` is the proxy's. Threads for which `is_exempt` returns True acquire locks directly."""

    def __init__(self, url: str, is_exempt: Callable[[], bool]) -> None:
        self.is_enabled = True
        self._connect = partial(
            psycopg.connect, url, autocommit=True, options="-clock_timeout=0 -cstatement_timeout=0"
        )
        self._is_exempt = is_exempt
        self._contended_locks: set[object] = set()
        self._lock_numbers: dict[object, int] = {}
        """Of this execution, as the next may create other locks."""
        self._holder_sites: dict[int, _Site] = {}
        """By the identity of each lock, the `with` statement that has found it free last."""
        self._acquire_directly = asyncio.Lock.acquire
        self._contended_sites: set[_Site] = set()
        self._attempts: dict[int, tuple[Any, _Site]] = {}
        """For each thread, its latest attempt to acquire a lock that was held."""
        self._held_locks: dict[int, _HeldLock] = {}
        """By the process ID of the backend that holds the advisory lock."""
        self._idle_connections: list[psycopg.Connection] = []
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(monitor_event(sys.monitoring.events.CALL, self._handle_call))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def detect_contended_lock(self, coroutine_frames: Iterable[FrameType]) -> bool:
        """Start to mirror a lock that a thread or a coroutine is blocked on, if there is one."""
        frames = sys._current_frames()
        for thread_id, (lock, site) in self._attempts.copy().items():
            frame = frames.get(thread_id)
            is_blocked = frame and (frame.f_code, frame.f_lasti) == site and lock.locked()
            if is_blocked and self._add_contention(lock, site):
                return True
        stack = [*coroutine_frames]
        if stack and stack[0].f_code is self._acquire_directly.__code__:
            self._intercept_async_locks()
            return self._add_contention(stack[0].f_locals.get("self"), _find_site(stack))
        return False

    def start_execution(self) -> None:
        for mapping in (self._lock_numbers, self._holder_sites, self._attempts):
            mapping.clear()

    def is_released(self, pid: int) -> bool:
        """Return whether backend `pid` holds the advisory lock of a Python lock that is free."""
        return pid in self._held_locks and not self._held_locks[pid].lock.locked()

    def is_mirror(self, pid: int) -> bool:
        return pid in self._held_locks

    def recycle_connections(self) -> None:
        """Reuse every connection, as all advisory locks have been released."""
        for pid in [*self._held_locks]:
            self.recycle_connection(pid)

    def recycle_connection(self, pid: int) -> None:
        """Reuse the connection of backend `pid`, whose advisory lock has been released."""
        if held := self._held_locks.pop(pid, None):
            self._idle_connections.append(held.connection)

    def _add_contention(self, lock: object, site: _Site) -> bool:
        """Mirror `lock`, its holder's site and its waiter's `site`. Return whether one is new."""
        sites = {site, self._holder_sites.get(id(lock), site)}
        is_new = not sites <= self._contended_sites
        self._contended_sites |= sites
        self._contended_locks.add(lock)
        return is_new

    def _handle_call(self, code: CodeType, offset: int, function: object, argument: Any) -> object:
        if type(function) is BuiltinMethodType:
            lock: Any = function.__self__
        elif type(function) is MethodDescriptorType:
            lock = argument
        else:
            return sys.monitoring.DISABLE
        is_acquisition = type(lock) in _LOCK_TYPES and function.__name__ in ("acquire", "__enter__")
        if not is_acquisition or is_standard_library(code.co_filename):
            return sys.monitoring.DISABLE
        # An `acquire` at another site may be a try-lock, which must not wait.
        is_mirrored = (code, offset) in self._contended_sites
        if function.__name__ == "__enter__":
            is_mirrored |= lock in self._contended_locks or lock in self._lock_numbers
            if not lock.locked():
                self._holder_sites[id(lock)] = code, offset
        if (is_mirrored or lock.locked()) and self.is_enabled and not self._is_exempt():
            self._attempts[threading.get_ident()] = lock, (code, offset)
            if is_mirrored and not self._is_held_by_current_thread(lock):
                self._take_advisory_lock(lock)
        return None

    def _intercept_async_locks(self) -> None:
        async def acquire_lock(lock: asyncio.Lock) -> object:
            site = _find_site(iter_stack(sys._getframe()))
            is_known = lock in self._contended_locks or lock in self._lock_numbers
            if self.is_enabled and (is_known or site in self._contended_sites):
                await asyncio.to_thread(self._take_advisory_lock, lock)
            if not lock.locked():
                self._holder_sites[id(lock)] = site
            return await self._acquire_directly(lock)

        if asyncio.Lock.acquire is self._acquire_directly:
            self._stack.enter_context(patch.object(asyncio.Lock, "acquire", acquire_lock))

    def _take_advisory_lock(self, lock: object) -> None:
        number = self._lock_numbers.setdefault(lock, len(self._lock_numbers) + 1)
        sql = f"{_LOCK_PREFIX}{number})"
        while self.is_enabled:
            connection = self._take_connection()
            try:
                cursor = connection.execute(
                    f"{sql} AS python_lock, pg_backend_pid()", prepare=False
                )
            except psycopg.Error as error:
                if connection.broken or not self.is_enabled:
                    continue  # An injected crash has closed it, and that does not affect the lock.
                self._idle_connections.append(connection)
                raise PythonLockError(f"The wait for a Python lock cannot end: {error}") from None
            ((_, pid),) = cursor.fetchall()
            self._held_locks[pid] = _HeldLock(lock, threading.get_ident(), connection)
            return

    def _take_connection(self) -> psycopg.Connection:
        with suppress(IndexError):
            return self._idle_connections.pop()
        connection = self._connect()
        self._stack.callback(connection.close)
        return connection

    def _is_held_by_current_thread(self, lock: Any) -> bool:
        holders = (held.thread_id for held in [*self._held_locks.values()] if held.lock is lock)
        return lock.locked() and threading.get_ident() in holders


def mask_lock_number(sql: str) -> str:
    """Return `sql` without the key of a Python lock, which depends on the schedule."""
    return "SELECT pg_advisory_lock(?) AS python_lock" if sql.startswith(_LOCK_PREFIX) else sql


def _find_site(stack: Iterable[FrameType]) -> _Site:
    """Return the position of the code that awaits a lock. `stack` begins with the innermost."""
    frames = [*stack]
    callers = (each for each in frames if each.f_globals.get("__name__") not in _ACQUIRING_MODULES)
    caller = next(callers, frames[-1])
    return caller.f_code, -caller.f_lineno  # Its offset changes when it is suspended.
