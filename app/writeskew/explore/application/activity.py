"""Observes this process's threads, asyncio tasks and child processes, to find unfinished work.

Work is unfinished if it is not blocked waiting for more work, and was not already under way when
the search began. It is read from call stacks, so no library is patched.
"""

import asyncio
import linecache
import queue
import socket
import sys
import threading
import time
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from types import FrameType

import psutil

from writeskew.explore.application.call_stack import (
    find_call_site,
    is_in_database_client,
    is_project_code,
    iter_stack,
)
from writeskew.explore.application.child_processes import ChildProcesses
from writeskew.explore.application.thread_status import is_thread_busy
from writeskew.explore.application.timers import PendingTimers, is_distant_expiry
from writeskew.explore.application.workers import IS_STARTED_BY_CALLABLE
from writeskew.explore.proxy.listener import THREAD_NAME

_MAX_POLLING_INTERVAL_SECONDS = 10
"""A thread in a longer timed wait is a watchdog or a pool's scheduler, and not a poller."""
_SAMPLING_INTERVAL_SECONDS = 0.002


class _ThreadState(Enum):
    IDLE = auto()
    """It waits for a job or a client."""
    EVENT_LOOP = auto()
    SHORT_TIMER = auto()
    LONG_TIMER = auto()
    UNKNOWN = auto()


class ActivityMonitor:
    """Takes its baseline when it is created. `loop` runs the async callables."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._processes = ChildProcesses()
        self.has_seen_work = False
        self.timers = PendingTimers()
        self._running_index = 0
        self._earlier_indexes: set[int] = set()
        self.starts_children = False
        """Listing child processes is slow, so it is done regularly only once one has been seen."""
        self._owners: dict[object, int] = {}
        self._idle_positions: dict[threading.Thread, Hashable] = {}
        self._pollers: set[threading.Thread] = set()
        """The threads that were sleeping between two iterations when the search began."""
        self.project_poller_count = 0
        self._ignored: set[object] = {*self._find_tasks(), *self._processes.list_children()}
        self._threads: dict[int | None, threading.Thread] = {}
        """Those that have been ignored, by their identifiers."""
        self.has_timers = bool(asyncio.all_tasks(loop))
        """A thread or an event loop may act later, although it shows no unfinished work."""
        positions = {thread: _get_position(frame) for thread, frame in _iter_threads()}
        if positions:
            time.sleep(_SAMPLING_INTERVAL_SECONDS)
        for thread, frame in _iter_threads():
            state = _classify_thread(frame)
            is_moving = positions.get(thread) != _get_position(frame)
            if state is _ThreadState.IDLE:
                continue
            if state is _ThreadState.LONG_TIMER:  # A callable may wake it before its timeout.
                self._idle_positions[thread] = _get_position(frame)
            elif state is _ThreadState.EVENT_LOOP:
                self.has_timers = True
            elif state is _ThreadState.SHORT_TIMER or is_moving or _is_in_query(frame):
                self.ignore_work([thread])
                if state is _ThreadState.SHORT_TIMER and not _is_in_query(frame):
                    self._pollers.add(thread)
                    self.project_poller_count += any(map(is_project_code, iter_stack(frame)))
            else:
                self._idle_positions[thread] = positions[thread]

    @property
    def has_other_threads(self) -> bool:
        return any(_iter_threads())

    def has_runnable_thread(self) -> bool:
        """Return whether a thread awaits a CPU. Its stack does not yet show that it was woken."""
        threads = (thread for thread, _ in _iter_threads() if thread not in self._ignored)
        return any(thread.native_id and is_thread_busy(thread.native_id) for thread in threads)

    def count_querying_pollers(self) -> int:
        threads = _iter_threads() if self._pollers else ()
        return sum(thread in self._pollers and _is_in_query(frame) for thread, frame in threads)

    def is_background_thread(self) -> bool:
        """Return whether the current thread was at work before the search began."""
        # `current_thread` would register a foreign thread, which would then look like new work.
        thread = self._threads.get(threading.get_ident())
        return thread is not None and thread in self._ignored and thread.is_alive()

    def find_unfinished_work(self, includes_processes: bool = False) -> dict[object, str]:
        """Return each busy thread, pending task and new child process, with a description."""
        work: dict[object, str] = {
            thread: _describe_thread(thread, frame) for thread, frame in self._iter_busy_threads()
        }
        work |= (each for each in self.timers.iter_pending() if each[0] not in self._ignored)
        for task in self._find_tasks() - self._ignored:
            name = getattr(task.get_coro(), "__qualname__", task.get_name())
            work[task] = f"the asyncio task {name}"
        lists_children = includes_processes or self.starts_children
        for child in self._processes.list_children() if lists_children else ():
            with suppress(psutil.Error):
                if child not in self._ignored and child.status() != psutil.STATUS_ZOMBIE:
                    self.starts_children = True
                    work[child] = f"the process {child.name()}"
        self.has_seen_work |= bool(work)
        return work

    def switch_session(self, index: int) -> None:
        """Attribute new work to the session that ran last, as the one with `index` runs next."""
        if index != self._running_index:
            work = self.find_unfinished_work(self._running_index not in self._earlier_indexes)
            self._earlier_indexes.add(self._running_index)
            self._owners = {each: self._owners.get(each, self._running_index) for each in work}
            self._running_index = index

    def find_own_work(self, includes_processes: bool) -> dict[object, str]:
        """Return the unfinished work that does not belong to a paused session."""
        work = self.find_unfinished_work(includes_processes)
        return {each: description for each, description in work.items() if self._is_own(each)}

    def find_querying_stack(self) -> list[FrameType]:
        """Return the stack of the one busy thread that is inside a driver, if there is only one."""
        stacks = [
            [*iter_stack(frame)]
            for thread, frame in self._iter_busy_threads()
            if self._is_own(thread)
        ]
        stacks = [stack for stack in stacks if is_in_database_client(stack)]
        return stacks[0] if len(stacks) == 1 else []

    def ignore_work(self, work: Iterable[object]) -> None:
        for each in work:
            self._ignored.add(each)
            if isinstance(each, threading.Thread):
                self._threads[each.ident] = each
            self.has_timers = True

    def ignore_background_work(self, work: Collection[object]) -> None:
        """Ignore the `work` that may be a background client's, waiting for its held request."""
        self.ignore_work(
            each
            for each in work
            if isinstance(each, asyncio.Task) and not each.get_context().get(IS_STARTED_BY_CALLABLE)
        )
        self.ignore_work(
            each for each, frame in _iter_threads() if each in work and _is_in_query(frame)
        )

    def _is_own(self, work: object) -> bool:
        return self._owners.get(work, self._running_index) == self._running_index

    def _iter_busy_threads(self) -> Iterator[tuple[threading.Thread, FrameType]]:
        for thread, frame in _iter_threads():
            if type(thread) is threading.Timer and is_distant_expiry(
                thread.function, thread.interval
            ):
                continue
            state = _classify_thread(frame)
            if state is _ThreadState.IDLE:
                self._ignored.discard(thread)  # A pool's thread may get a session's job next.
            elif state is _ThreadState.EVENT_LOOP:
                self.has_timers = True
            elif thread not in self._ignored and (
                state is _ThreadState.SHORT_TIMER
                or self._idle_positions.get(thread) != _get_position(frame)
                or _is_notified(frame)
            ):
                yield thread, frame

    def _find_tasks(self) -> set[asyncio.Task[object]]:
        loops = {self._loop, *(_find_event_loop(frame) for _, frame in _iter_threads())}
        return {task for loop in loops if loop for task in asyncio.all_tasks(loop)}


def _iter_threads() -> Iterator[tuple[threading.Thread, FrameType]]:
    """Yield the application's threads, with their innermost frames."""
    current = threading.current_thread()
    threads = [
        each for each in threading.enumerate() if each.name != THREAD_NAME and each is not current
    ]
    frames = sys._current_frames() if threads else {}
    return ((thread, frames[thread.ident]) for thread in threads if thread.ident in frames)


def _classify_thread(frame: FrameType) -> _ThreadState:
    if _find_event_loop(frame):
        return _ThreadState.EVENT_LOOP
    code, module = frame.f_code, frame.f_globals.get("__name__")
    caller = frame.f_back or frame
    if code is threading.Condition.wait.__code__:
        if _is_notified(frame):
            return _ThreadState.UNKNOWN
        if caller.f_code is queue.Queue.get.__code__:
            # The thread may hold the queue's mutex, so `empty()` could block.
            return _ThreadState.UNKNOWN if caller.f_locals["self"].queue else _ThreadState.IDLE
        if (timeout := frame.f_locals.get("timeout")) is None:
            return _ThreadState.IDLE
        is_short = timeout <= _MAX_POLLING_INTERVAL_SECONDS
        return _ThreadState.SHORT_TIMER if is_short else _ThreadState.LONG_TIMER
    if module == "concurrent.futures.thread" and (jobs := frame.f_locals.get("work_queue")):
        return _ThreadState.IDLE if jobs.empty() else _ThreadState.UNKNOWN
    is_awaiting_client = code is socket.socket.accept.__code__ or (
        module in ("selectors", "socket")
        and caller.f_code.co_name in ("serve_forever", "handle_one_request")
    )
    if is_awaiting_client or code is threading.Thread.join.__code__:
        return _ThreadState.IDLE
    is_sleeping = "sleep(" in linecache.getline(code.co_filename, frame.f_lineno or 0)
    return _ThreadState.SHORT_TIMER if is_sleeping else _ThreadState.UNKNOWN


def _is_notified(frame: FrameType) -> bool:
    """Return whether `frame` is a wait on a condition that has been notified."""
    if frame.f_code is not threading.Condition.wait.__code__:
        return False
    variables = dict(frame.f_locals)
    return "waiter" in variables and variables["waiter"] not in variables["self"]._waiters.copy()


def _find_event_loop(innermost: FrameType) -> asyncio.AbstractEventLoop | None:
    """Return the loop that a thread runs. One that a job runs with `asyncio.run` has a task."""
    for frame in iter_stack(innermost):
        with suppress(KeyError, RuntimeError):  # The frame has just returned.
            if frame.f_code is asyncio.BaseEventLoop.run_forever.__code__:
                loop: asyncio.AbstractEventLoop = frame.f_locals["self"]
                return loop
            if frame.f_code is asyncio.Runner.run.__code__:  # uvloop has no frames of its own.
                runner: asyncio.Runner = frame.f_locals["self"]
                return runner.get_loop()
    return None


def _is_in_query(frame: FrameType) -> bool:
    return is_in_database_client(iter_stack(frame))


def _get_position(frame: FrameType) -> Hashable:
    return tuple((each.f_code, each.f_lasti) for each in iter_stack(frame))


def _describe_thread(thread: threading.Thread, frame: FrameType) -> str:
    location = find_call_site(iter_stack(frame)).location
    return f"the thread {thread.name}" + (f" at {location}" if location else "")
