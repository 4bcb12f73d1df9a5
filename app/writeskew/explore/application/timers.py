"""Records the asyncio timers and `sched` events that the project's code starts in this process."""

import asyncio
import inspect
import re
import sched
import sys
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import dropwhile
from types import BuiltinMethodType, FrameType, FunctionType
from typing import Any
lazy from unittest.mock import patch

from writeskew.explore.application.call_stack import (
    Origin,
    classify_frame,
    classify_module,
    find_call_site,
    is_project_code,
    iter_stack,
)
from writeskew.explore.application.monitoring import ExitMonitor
from writeskew.explore.application.object_inspection import SCALAR_TYPES

_TIMER_DELAY_SECONDS = 0.02
"""How late an event loop may run a timer's callback."""
_MAX_LIBRARY_DELAY_SECONDS = 10
_HOUSEKEEPING = re.compile("time_?out|keep_?alive|heartbeat|ping|idle|clean|close|cancel|weakref")
"""Matches the name of a library's callback that sends no statement for the application."""
_CONTAINER_TYPES = (dict, OrderedDict, defaultdict, set, list, deque)
_REMOVING_METHODS = {"pop", "discard", "remove", "clear"}
_SCHEDULING_MODULES = ("asyncio.base_events", "sched", __name__)


class PendingTimers:
    def __init__(self) -> None:
        self._timers: dict[Callable[[], bool], str] = {}
        """The description of each timer, by the function that tells whether it is pending."""

    @contextmanager
    def watch(self, monitor: ExitMonitor) -> Iterator[None]:
        functions = asyncio.BaseEventLoop.call_at, sched.scheduler.enterabs, _call_later
        monitor.add_callback(self._record_timer, *functions)
        with ExitStack() as stack:
            if uvloop := sys.modules.get("uvloop"):
                stack.enter_context(patch.object(uvloop.Loop, "call_later", _call_later))
            yield

    def iter_pending(self) -> Iterator[tuple[object, str]]:
        for is_pending, description in self._timers.copy().items():
            if is_pending():
                yield is_pending, description
            else:
                del self._timers[is_pending]

    def _record_timer(self, frame: FrameType, timer: Any) -> None:
        stack = [*dropwhile(_is_scheduling_code, iter_stack(frame))]
        if not any(map(is_project_code, stack)):
            return
        variables = frame.f_locals
        if isinstance(timer, sched.Event):
            function, arguments = timer.action, timer.argument
            delay_seconds = timer.time - variables["self"].timefunc()
            is_pending = partial(_is_event_pending, variables["self"], timer)
        else:
            function, arguments = variables["callback"], variables["args"]
            delay_seconds = variables["when"] - variables["self"].time()
            is_pending = partial(_is_handle_pending, timer, time.monotonic() + delay_seconds)
        is_work = _is_work(classify_frame(stack[0]), function, arguments, delay_seconds)
        if is_work and not is_distant_expiry(function, delay_seconds):
            self._timers[is_pending] = f"the timer set at {find_call_site(stack).location}"


def is_distant_expiry(function: object, delay_seconds: float) -> bool:
    """Return whether a timer is too late to wait for, and only removes an item from a container."""
    while isinstance(function, partial):
        function = function.func
    if delay_seconds <= _MAX_LIBRARY_DELAY_SECONDS:
        return False
    if type(function) is BuiltinMethodType:
        return type(function.__self__) in _CONTAINER_TYPES
    if type(function) is not FunctionType or function.__code__.co_argcount:
        return False
    variables = inspect.getclosurevars(function)
    values = [*variables.nonlocals.values(), *variables.globals.values()]
    return set(function.__code__.co_names) <= variables.globals.keys() | _REMOVING_METHODS and all(
        type(each) in (*SCALAR_TYPES, *_CONTAINER_TYPES) for each in values
    )


def _call_later(self: Any, delay: float, callback: object, *args: object, **options: object) -> Any:
    """Replace uvloop's compiled method by one with a frame, like that of asyncio's `call_at`."""
    when = self.time() + delay
    schedule = super(sys.modules["uvloop"].Loop, self).call_later
    return schedule(when - self.time(), callback, *args, **options)


def _is_work(origin: Origin, function: object, arguments: Any, delay_seconds: float) -> bool:
    """Return whether a timer that code of that `origin` has set may send a statement."""
    if origin is not Origin.LIBRARY:
        return origin is Origin.PROJECT
    while isinstance(function, partial):
        arguments, function = (*function.args, *arguments), function.func
    modules = (
        getattr(each, "__module__", None) for each in (function, *arguments) if callable(each)
    )
    if any(module and classify_module(module) is Origin.PROJECT for module in modules):
        return True
    is_housekeeping = _HOUSEKEEPING.search(getattr(function, "__qualname__", "").lower())
    return delay_seconds <= _MAX_LIBRARY_DELAY_SECONDS and not is_housekeeping


def _is_scheduling_code(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _SCHEDULING_MODULES


def _is_handle_pending(timer: asyncio.TimerHandle, due_time: float) -> bool:
    return not timer.cancelled() and time.monotonic() <= due_time + _TIMER_DELAY_SECONDS


def _is_event_pending(scheduler: sched.scheduler, event: sched.Event) -> bool:
    return any(each is event for each in scheduler.queue)
