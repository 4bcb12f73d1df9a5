"""Subscribes to events of sys.monitoring, which observes code without patching it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

_EVENTS = sys.monitoring.events
_TOOL_IDS = (4, 3, 5, 2)
"""Debuggers and coverage tools expect to find 0 and 1 free."""


class ExitMonitor:
    """Reports the exits from chosen functions. Its callbacks share `tool_id`, as few exist."""

    def __init__(self, tool_id: int) -> None:
        self._tool_id = tool_id
        self._callbacks: dict[CodeType, Callable[[FrameType, Any], None]] = {}
        for event in (_EVENTS.PY_RETURN, _EVENTS.PY_UNWIND):
            sys.monitoring.register_callback(tool_id, event, self._handle_exit)

    def add_callback(
        self,
        callback: Callable[[FrameType, Any], None],
        *functions: Any,
        includes_errors: bool = False,
    ) -> None:
        """Call `callback` with the frame of one of `functions`, and its value or exception."""
        events = _EVENTS.PY_RETURN | (_EVENTS.PY_UNWIND if includes_errors else 0)
        for function in functions:
            self._callbacks[function.__code__] = callback
            sys.monitoring.set_local_events(self._tool_id, function.__code__, events)

    def _handle_exit(self, code: CodeType, _offset: int, result: object) -> None:
        self._callbacks[code](sys._getframe(1), result)


@contextmanager
def monitor_event(event: int, callback: Callable[..., object]) -> Iterator[None]:
    with reserve_tool_id() as tool_id:
        sys.monitoring.register_callback(tool_id, event, callback)
        sys.monitoring.set_events(tool_id, event)
        yield


@contextmanager
def reserve_tool_id() -> Iterator[int]:
    monitoring = sys.monitoring
    tool_id = next((each for each in _TOOL_IDS if not monitoring.get_tool(each)), _TOOL_IDS[0])
    monitoring.use_tool_id(tool_id, "writeskew")
    try:
        yield tool_id
    finally:
        monitoring.free_tool_id(tool_id)
