"""Makes the blocking calls of a scanned Python server end early when their timers are fired.

A timed wait is divided into short ones. `threading` and `queue` build all of theirs on a lock's.
"""

from __future__ import annotations

import _thread
import queue
import select
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from writeskew.explore.scan.probes import writeskew_clock as clock

    TimerFactory = Callable[[float, object], Generator[float] | None]
    """Takes a timeout and the function that waits, and yields the timeouts of the short waits."""
else:
    import writeskew_clock as clock

_thread_state = _thread._local()


def install_waits(create_timer: TimerFactory) -> None:
    def wrap_wait(
        function: Callable[..., Any],
        timeout_index: int,
        has_ended: Callable[[Any, Any], object] = lambda result, _: result,
        units_per_second: int = 1,
    ) -> Callable[..., Any]:
        """`has_ended` takes the result of `function` and its first argument."""

        def wait_tracked(*values: Any, **named: Any) -> Any:
            is_positional = len(values) > timeout_index
            timeout: Any = values[timeout_index] if is_positional else named.get("timeout")
            is_timed = isinstance(timeout, (int, float)) and _is_blocking(values, named)
            if not (is_timed and (timer := create_timer(timeout / units_per_second, function))):
                return function(*values, **named)

            def wait_for(seconds: float) -> Any:
                units = seconds * units_per_second
                if not is_positional:
                    return function(*values, **{**named, "timeout": units})
                following = values[timeout_index + 1 :]
                return function(*values[:timeout_index], units, *following, **named)

            due_time = _get_thread_time() + timeout / units_per_second
            with closing(timer):
                for seconds in timer:
                    with suppress(queue.Empty):
                        if has_ended(result := wait_for(seconds), values[0]):
                            return result
            _thread_state.offset_seconds = due_time - clock.get_real_time()
            return wait_for(0)

        return wait_tracked

    methods: list[tuple[Any, ...]] = [
        (_thread.LockType, "acquire", 2),
        (_thread.RLock, "acquire", 2),
        (queue.SimpleQueue, "get", 2, lambda *_: True),
        (threading.Thread, "join", 1, lambda _, thread: not thread.is_alive()),
        (type(select.poll()), "poll", 1, lambda events, _: events, 1000),
        *([(select.epoll, "poll", 1)] if hasattr(select, "epoll") else []),
    ]
    for owner, name, *description in methods:
        clock.replace_attributes(owner, {name: wrap_wait(getattr(owner, name), *description)})
    # Like a built-in function, `__call__` is not bound if a class has it as an attribute.
    time.sleep = wrap_wait(time.sleep, 0).__call__  # type: ignore[operator]
    select.select = wrap_wait(select.select, 3, lambda lists, _: any(lists)).__call__  # type: ignore[operator]
    vars(queue)["time"] = vars(threading)["_time"] = _get_thread_time


def _is_blocking(values: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """Return False for `get(False, timeout)`, which ignores its timeout."""
    return named.get("block", values[1] if len(values) > 1 else True) is not False


def _get_thread_time() -> float:
    """Return the clock for a wait's deadline. Only the thread's own timers move it."""
    return clock.get_real_time() + getattr(_thread_state, "offset_seconds", 0.0)
