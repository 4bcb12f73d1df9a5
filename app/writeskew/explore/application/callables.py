"""Inspects the user's callables without calling them."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from textwrap import dedent
from types import FunctionType, MethodType

from writeskew.trace.source_location import SourceLocation

type Function = Callable[..., object]


def get_symmetry_classes(functions: Sequence[Function]) -> list[int]:
    """Return equal numbers only for `functions` that run the same code on the same objects."""
    keys = [build_identity_key(function) for function in functions]
    return [keys.index(key) for key in keys]


def get_name(function: Function) -> str:
    """Return the name of `function`, which is empty for a lambda."""
    name: str = getattr(_unwrap_partial(function), "__name__", "")
    return "" if name == "<lambda>" else name


def get_location(function: Function) -> SourceLocation | None:
    code = getattr(inspect.unwrap(_unwrap_partial(function)), "__code__", None)
    return SourceLocation(code.co_filename, code.co_firstlineno) if code else None


def get_source(function: Function) -> str:
    """Return the source of `function`, or else its name. Its `repr` could send a query."""
    unwrapped = _unwrap_partial(function)
    try:
        return dedent(inspect.getsource(unwrapped)).strip()
    except OSError, TypeError:
        return get_name(unwrapped) or type(unwrapped).__name__


def requires_argument(function: Function) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _unwrap_partial(function: Function) -> Function:
    return _unwrap_partial(function.func) if isinstance(function, partial) else function


def build_identity_key(function: Function) -> Hashable:
    """Return a key that is equal for copies. It is valid while `function` is alive."""
    if type(function) is partial:
        keywords = [(name, _get_value_key(value)) for name, value in function.keywords.items()]
        return build_identity_key(function.func), *map(_get_value_key, function.args), *keywords
    if isinstance(function, MethodType):
        return id(function.__func__), id(function.__self__)
    if not isinstance(function, FunctionType):
        return id(function)
    code = function.__code__
    try:
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable is not yet assigned.
        return id(function)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return (
        (code.co_code, code.co_exceptiontable, code.co_flags, repr(code.co_consts), code.co_names),
        (code.co_varnames, code.co_argcount, *(function.__kwdefaults__ or {})),
        tuple(map(_get_value_key, [function.__globals__, *captured, *defaults])),
    )


def _get_value_key(value: object) -> Hashable:
    return (type(value), value) if type(value) in (int, str, bytes) else id(value)
