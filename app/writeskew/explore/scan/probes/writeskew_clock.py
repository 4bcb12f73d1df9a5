"""Shifts the clocks of a scanned Python server, so that a timer that fires early is not early.

The functions are replaced at start-up, as the application may import them by name.
"""

from __future__ import annotations

import ctypes
import gc
import time
from collections.abc import Callable
from datetime import date, datetime, timezone, tzinfo
from typing import Any

offset_seconds = 0.0
get_real_time = time.monotonic


class _ShiftedFunction:
    """Its methods stand for built-in functions, which a class attribute does not bind either."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def get_seconds(self) -> Any:
        return self._function() + offset_seconds

    def get_nanoseconds(self) -> Any:
        return self._function() + int(offset_seconds * 1e9)

    def convert_time(self, seconds: float | None = None) -> Any:
        return self._function(time.time() if seconds is None else seconds)


def install_clock() -> None:
    for name in ("time", "monotonic", "perf_counter"):
        setattr(time, name, _ShiftedFunction(getattr(time, name)).get_seconds)
        setattr(time, f"{name}_ns", _ShiftedFunction(getattr(time, f"{name}_ns")).get_nanoseconds)
    for name in ("gmtime", "localtime"):
        setattr(time, name, _ShiftedFunction(getattr(time, name)).convert_time)

    def now(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
        return cls.fromtimestamp(time.time(), tz)

    def utcnow(cls: type[datetime]) -> datetime:
        return now(cls, timezone.utc).replace(tzinfo=None)  # noqa: UP017

    def today(cls: type[date]) -> date:
        return cls.fromtimestamp(time.time())

    replace_attributes(datetime, {"now": classmethod(now), "utcnow": classmethod(utcnow)})
    replace_attributes(date, {"today": classmethod(today)})


def replace_attributes(built_in_type: type, replacements: dict[str, object]) -> None:
    """Patch the immutable type itself. With a subclass, drivers would see two `datetime` types."""
    (attributes,) = gc.get_referents(vars(built_in_type))
    replaced_values = [attributes[name] for name in replacements]
    attributes.update(replacements)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(built_in_type))
    del replaced_values  # Until now, the type's method cache has had borrowed references to them.
