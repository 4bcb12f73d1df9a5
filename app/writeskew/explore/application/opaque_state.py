"""Recognizes code that may use opaque state: state outside the database that no variable shows.

That is a file, a service, an iterator or a library's private attributes. Drivers and ORMs are
taken to have none, and so are the parts of the standard library that only compute or wait.
"""

from collections.abc import Iterable
from functools import partial
from types import BuiltinFunctionType, FrameType, MethodType, ModuleType
from typing import Any

from writeskew.explore.application.call_stack import (
    Origin,
    classify_frame,
    classify_module,
)

_TRANSPARENT_PACKAGES = frozenset(
    """
    abc anyio asgiref asyncio base64 binascii bisect blake2 calendar collections concurrent
    contextlib contextvars copy dataclasses datetime decimal django enum fractions functools hashlib
    heapq hmac inspect itertools json logging math operator random re secrets statistics string
    struct textwrap thread threading time traceback types typing unittest uuid warnings zoneinfo
    """.split()  # noqa: SIM905
)
"""Of a framework, this covers only the modules that count as infrastructure."""
_SUPPORT_MODULES = (
    *("django.apps", "django.conf", "django.core.exceptions", "django.core.validators"),
    *("django.contrib.postgres", "django.contrib.contenttypes", "django.test", "sqlparse"),
    *("psycopg", "pydantic", "typing_extensions", "pytz", "greenlet", "_pytest", "pytest_django"),
    *("execnet", "xdist"),
)
"""Drivers, ORMs and the standard library call these for their own purposes."""
_OPAQUE_BUILT_INS = ("next", "anext", "__next__", "send", "asend")


def is_opaque_call(function: Any) -> bool:
    """Return whether a call of `function` by the project's code may use opaque state."""
    while type(function) in (partial, MethodType):
        function = function.func if type(function) is partial else function.__func__
    module = _get_module_name(function)
    origin = classify_module(module)
    if origin is not Origin.INFRASTRUCTURE:
        return origin is Origin.LIBRARY
    if module == "builtins":
        return getattr(function, "__name__", "") in _OPAQUE_BUILT_INS
    return module.partition(".")[0].lstrip("_") not in _TRANSPARENT_PACKAGES


def is_opaque_entry(frame: FrameType) -> bool:
    """Return whether `frame`, a library's, may use opaque state for the callable that runs.

    An operator or a property runs such code without a call, and an ORM runs it as a hook.
    """
    caller_origin = classify_frame(frame.f_back) if frame.f_back else Origin.INFRASTRUCTURE
    if caller_origin in (Origin.DATABASE_CLIENT, Origin.INFRASTRUCTURE):
        is_import = frame.f_code.co_name == "<module>"
        return not (is_import or frame.f_globals.get("__name__", "").startswith(_SUPPORT_MODULES))
    return caller_origin is not Origin.LIBRARY


def resumes_library(stack: Iterable[FrameType]) -> bool:
    """Return whether a library, and not the project, gets the response that `stack` waits for."""
    for origin in map(classify_frame, stack):
        if origin in (Origin.PROJECT, Origin.LIBRARY):
            return origin is Origin.LIBRARY
    return False


def _get_module_name(function: object) -> str:
    owner: object = function
    if type(function) is BuiltinFunctionType:
        owner = function.__self__
        if isinstance(owner, ModuleType):
            return owner.__name__
    elif type(function).__module__ == "builtins":  # A function, a class or a method descriptor.
        owner = getattr(function, "__objclass__", function)
        return getattr(owner, "__module__", None) or "builtins"
    return (owner if issubclass(type(owner), type) else type(owner)).__module__
