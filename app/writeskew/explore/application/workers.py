"""The threads that run the user's code. All are daemons, so that none can keep Python from exiting.

A worker lasts as long as its sandbox, so a thread-local connection is opened once. All coroutines
run in one event loop, because a pool belongs to the loop in which it was created.
"""

import asyncio
import ctypes
import inspect
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from queue import SimpleQueue
from types import FrameType

from writeskew.explore.application.call_stack import get_coroutine_stack, iter_stack
from writeskew.explore.application.django_connections import await_as_request
from writeskew.explore.proxy.listener import start_thread

IS_STARTED_BY_CALLABLE = ContextVar("is_started_by_callable", default=False)
"""True in a worker, and so in every asyncio task that descends from a callable."""


class EventLoopThread:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        start_thread(self._run_loop)

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):  # It cancels the remaining tasks.
            self.loop.run_forever()


def submit_awaitable[Value](
    awaitable: Awaitable[Value], loop: asyncio.AbstractEventLoop
) -> Future[Value]:
    async def await_value() -> Value:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(await_value(), loop)


class Worker:
    """A thread that runs one call at a time, and calls `on_return` after each."""

    def __init__(self, on_return: Callable[[], None]) -> None:
        self.is_busy = self.was_interrupted = self.has_lost_connection = False
        self.value: object = None
        self.exception: BaseException | None = None
        self.exception_text = ""
        """Formatted in the worker's thread, as `str` may send a query to the proxy."""
        self._on_return = on_return
        self._awaitable: object = None
        self._task: Future[object] | None = None
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread_id = start_thread(self._run_calls).ident or 0

    @property
    def is_async(self) -> bool:
        """Whether the latest call returned an awaitable."""
        return self._awaitable is not None

    def start_call(self, function: Callable[[], object], loop: asyncio.AbstractEventLoop) -> None:
        """Call `function`, and await its value in `loop` if that is awaitable."""

        def run_call() -> object:
            value = function()
            if not inspect.isawaitable(value):
                return value
            self._awaitable = value
            self._task = submit_awaitable(await_as_request(value), loop)
            return self._task.result()

        self.is_busy, self.value, self.exception = True, None, None
        self._awaitable = self._task = None
        self._calls.put(run_call)

    def close(self) -> None:
        self._calls.put(None)

    def interrupt(self) -> None:
        """Cancel the call. A blocked thread receives the exception when it wakes."""
        self.was_interrupted = True
        if self._task:
            self._task.cancel()
        else:
            thread_id = ctypes.c_ulong(self._thread_id)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))

    def get_stack(self) -> list[FrameType]:
        """Return the frames of the call, beginning with the innermost."""
        if self._awaitable:
            return get_coroutine_stack(self._awaitable)
        return [*iter_stack(sys._current_frames().get(self._thread_id))]

    def _run_calls(self) -> None:
        IS_STARTED_BY_CALLABLE.set(True)
        while call := self._calls.get():
            try:
                self.value = call()
            except BaseException as exception:
                self.exception, self.exception_text = exception, ""
                with suppress(BaseException):
                    self.exception_text = str(exception)
            self.is_busy = False
            self._on_return()
