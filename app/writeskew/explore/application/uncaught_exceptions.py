"""Collects the exceptions that escape from the threads, jobs, tasks and callbacks of a session."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from types import FrameType
from typing import Any

from writeskew.explore.application.exit_statuses import ExitStatuses
from writeskew.explore.application.monitoring import ExitMonitor
from writeskew.explore.application.workers import submit_awaitable

type _Job = Future[Any] | asyncio.Future[Any]
type ExceptionSource = Callable[[], Sequence[Exception]]
"""Returns those that have escaped in another process since its previous call."""

_STARTING_FUNCTIONS = (
    *(asyncio.create_task, asyncio.ensure_future, asyncio.BaseEventLoop.create_task),
    *(asyncio.gather, asyncio.shield, asyncio.wrap_future, asyncio.run_coroutine_threadsafe),
    *(ThreadPoolExecutor.submit, ProcessPoolExecutor.submit),
)
_RETRIEVING_FUNCTIONS = (Future.result, Future.exception, vars(Future)["_get_snapshot"])
"""asyncio calls the last one to copy an exception to a future of its own."""
_CALLBACK_MESSAGES = {
    "asyncio": "Exception in callback",
    "concurrent.futures": "exception calling callback",
}
"""How the message about a callback's exception starts, by the name of its logger."""
_CALLBACK_CHAIN_LENGTH = 8
"""The iterations of an event loop in which an exception reaches the callback that retrieves it."""


class UncaughtExceptions:
    """Threads for which `is_exempt` returns True do no work for a session."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        is_exempt: Callable[[], bool],
        sources: Sequence[ExceptionSource],
    ) -> None:
        self.running_index: int | None = None
        """That of the session that was resumed last."""
        self.exit_statuses = ExitStatuses(lambda: None if is_exempt() else self.running_index)
        self._is_exempt = is_exempt
        self._sources = sources
        self._exceptions: list[BaseException] = []
        self._retrieved: dict[int, object] = {}
        """The exceptions that concurrent futures have handed out, by identity."""
        self._jobs: dict[_Job, int | None] = dict.fromkeys(asyncio.all_tasks(loop))
        """The session of each job. One that predates the execution may work for any session."""

    @contextmanager
    def watch(self, monitor: ExitMonitor) -> Iterator[None]:
        previous_hook = threading.excepthook

        def handle_thread_exception(arguments: threading.ExceptHookArgs) -> None:
            if self._is_exempt():
                previous_hook(arguments)
            elif arguments.exc_type is not SystemExit:
                self._record_exception(arguments.exc_value)

        monitor.add_callback(self._record_job, *_STARTING_FUNCTIONS)
        monitor.add_callback(self._record_retrieval, *_RETRIEVING_FUNCTIONS, includes_errors=True)
        monitor.add_callback(self._record_logged_error, logging.Logger.error)
        threading.excepthook = handle_thread_exception
        try:
            with self.exit_statuses.watch(monitor):
                yield
        finally:
            threading.excepthook = previous_hook

    def start_execution(self) -> None:
        self.running_index, self._exceptions, self._retrieved = None, [], {}
        self.exit_statuses.start_execution()
        self.take_external_exceptions()
        self._jobs = dict.fromkeys(job for job in self._jobs.copy() if not job.done())

    def take_exceptions(self, index: int, timeout_seconds: float) -> list[BaseException]:
        """Return those that nothing has retrieved, as the session with that `index` has ended."""
        jobs = [job for job, owner in self._jobs.copy().items() if owner in (index, None)]
        if any(map(self._has_unretrieved_exception, jobs)):
            loops = {job.get_loop() for job in jobs if isinstance(job, asyncio.Future)}
            barriers = [
                submit_awaitable(_run_callbacks(), each) for each in loops if each.is_running()
            ]
            wait(barriers, timeout_seconds)
        exceptions, self._exceptions = self._exceptions, []
        failed_jobs = filter(self._has_unretrieved_exception, jobs)
        return exceptions + [each for job in failed_jobs if (each := job.exception()) is not None]

    def take_external_exceptions(self) -> list[Exception]:
        return [each for take_exceptions in self._sources for each in take_exceptions()]

    def _has_unretrieved_exception(self, job: _Job) -> bool:
        if isinstance(job, asyncio.Future):
            return job._log_traceback  # asyncio's own flag, which has no public accessor.
        exception = vars(job)["_exception"]  # A call of `exception` would retrieve it.
        return exception is not None and id(exception) not in self._retrieved

    def _record_job(self, _frame: FrameType, job: _Job) -> None:
        if self.running_index is not None and not self._is_exempt():
            self._jobs.setdefault(job, self.running_index)

    def _record_retrieval(self, _frame: FrameType, result: object) -> None:
        values = result if type(result) is tuple else [result]
        self._retrieved |= {
            id(each): each for each in values if issubclass(type(each), BaseException)
        }

    def _record_logged_error(self, frame: FrameType, _result: object) -> None:
        variables = frame.f_locals
        prefix = _CALLBACK_MESSAGES.get(variables["self"].name)
        if prefix and str(variables["msg"]).startswith(prefix) and not self._is_exempt():
            details = variables["kwargs"].get("exc_info")
            self._record_exception(details[1] if type(details) is tuple else sys.exception())

    def _record_exception(self, exception: BaseException | None) -> None:
        if exception is not None:
            self._exceptions.append(exception)


async def _run_callbacks() -> None:
    for _ in range(_CALLBACK_CHAIN_LENGTH):
        await asyncio.sleep(0)
