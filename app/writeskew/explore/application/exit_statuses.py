"""Finds the child processes of a session that have failed without the application's knowledge.

A status is retrieved when the standard library hands it to other code, as a value or an exception,
or when the callable returns the process.
"""

import asyncio.subprocess
import gc
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from subprocess import CalledProcessError, CompletedProcess, Popen, call
from types import FrameType
from typing import Any

from writeskew.explore.application.call_stack import Origin, classify_frame, iter_stack
from writeskew.explore.application.monitoring import ExitMonitor

_ORDINARY_STATUSES = (None, 0, -signal.SIGTERM, -signal.SIGKILL)
"""Those signals are how an application stops a child."""


class ExitStatuses:
    """`get_session_index` returns that of the current thread's session, if it has one."""

    def __init__(self, get_session_index: Callable[[], int | None]) -> None:
        self._get_session_index = get_session_index
        self._processes: list[tuple[int, Popen[Any] | BaseProcess]] = []
        """Those that the project's code has started, each with the index of its session."""
        self._retrieved: set[tuple[int | None, object]] = set()
        """Each a session's index and a status."""

    @contextmanager
    def watch(self, monitor: ExitMonitor) -> Iterator[None]:
        getters = (vars(BaseProcess)["exitcode"], vars(asyncio.subprocess.Process)["returncode"])
        monitor.add_callback(self._record_process, Popen.__init__, BaseProcess.start)
        monitor.add_callback(self._record_error, CalledProcessError.__init__)
        monitor.add_callback(
            self._record_retrieval,
            *(Popen.wait, Popen.poll, call, asyncio.subprocess.Process.wait, _get_returncode),
            *(each.fget for each in getters),
        )
        holders: tuple[Any, ...] = Popen, CompletedProcess
        for holder in holders:  # The reading of a plain attribute has no event.
            holder.returncode = property(_get_returncode, _set_returncode)
        try:
            yield
        finally:
            for holder in holders:
                del holder.returncode

    def start_execution(self) -> None:
        self._processes, self._retrieved = [], set()

    def iter_errors(
        self, index: int, return_value: object, has_external_clients: bool
    ) -> Iterator[ChildProcessError]:
        """Yield one for each failure that the session with that `index` has not retrieved."""
        for process in [each for owner, each in self._processes if owner == index]:
            if not isinstance(process, Popen):
                name: object = process.name
            elif process.stdout and not has_external_clients:
                continue  # A tool such as grep is run for its output, and its status is an answer.
            else:
                name = process.args
            status = _get_status(process)
            if status in _ORDINARY_STATUSES or (index, status) in self._retrieved:
                continue
            if status not in map(_get_status, [return_value, *gc.get_referents(return_value)]):
                yield ChildProcessError(
                    f"The process {name!r} exited with {status}, and nothing read that status."
                )

    def _record_process(self, frame: FrameType, _result: object) -> None:
        origins = map(classify_frame, iter_stack(frame))
        origin = next((each for each in origins if each is not Origin.INFRASTRUCTURE), None)
        if origin is Origin.PROJECT and (index := self._get_session_index()) is not None:
            self._processes.append((index, frame.f_locals["self"]))

    def _record_retrieval(self, frame: FrameType, status: object) -> None:
        if frame.f_back and classify_frame(frame.f_back) is not Origin.INFRASTRUCTURE:
            self._retrieved.add((self._get_session_index(), status))

    def _record_error(self, frame: FrameType, _result: object) -> None:
        self._retrieved.add((self._get_session_index(), frame.f_locals["returncode"]))


def _get_status(value: Any) -> object:
    """Return None unless `value` describes a process that has exited."""
    value_type = type(value)
    if issubclass(value_type, Popen):
        return value.poll()
    if issubclass(value_type, BaseProcess):
        return None if vars(value)["_closed"] else value.exitcode
    has_returncode = issubclass(value_type, (CompletedProcess, asyncio.subprocess.Process))
    return value.returncode if has_returncode else None


def _get_returncode(process: object) -> object:
    return vars(process).get("returncode")


def _set_returncode(process: object, status: object) -> None:
    vars(process)["returncode"] = status
