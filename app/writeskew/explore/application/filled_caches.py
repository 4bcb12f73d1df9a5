"""Replaces the `functools` caches that were filled before an exploration with empty ones.

Only a cache of query results is replaced. One of settings or of an engine may have been adapted to
the sandbox, so that a second call would connect to another database.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from writeskew.explore.application.call_stack import Origin, classify_module
from writeskew.explore.application.object_inspection import CACHED_FUNCTION_TYPE
from writeskew.explore.application.saved_variables import (
    bind_value,
    has_resource,
    is_assignable,
    list_results,
)
from writeskew.explore.application.state_snapshot import Binding, StateSnapshot, iter_names

_QUERY = re.compile(r"(?i)\s*(select|with)\s")
_ORM_QUERY_NAMES = frozenset(("objects", "query", "select"))


def find_filled_caches(snapshot: StateSnapshot) -> list[Binding]:
    return [
        each
        for each in snapshot.bindings.values()
        if type(each.value) is CACHED_FUNCTION_TYPE and _is_replaceable(each)
    ]


@contextmanager
def replace_caches(bindings: Sequence[Binding]) -> Iterator[None]:
    """Leave the originals as they are, as no entry can be put back into a bounded cache."""
    originals: set[Any] = {each.value for each in bindings}
    copies = {each: lru_cache(**each.cache_parameters())(each.__wrapped__) for each in originals}
    with ExitStack() as stack:
        for holder, name, original in bindings:
            bind_value(holder, name, copies[original])
            stack.callback(bind_value, holder, name, original)
        yield


def _is_replaceable(binding: Binding) -> bool:
    function: Any = binding.value
    results = list_results(function)
    if not (results and is_assignable(binding)) or has_resource(results):
        return False
    return _may_query(function.__wrapped__)


def _may_query(function: object) -> bool:
    """Return whether the project's code that `function` reaches has a query."""
    snapshot, visited = StateSnapshot([function], ()), set[FunctionType]()
    while functions := {*_iter_project_functions(snapshot, function)} - visited:
        visited |= functions
        names = {name for each in functions for name in iter_names(each.__code__)}
        if names & _ORM_QUERY_NAMES:
            return True
        snapshot.extend([each.__globals__ for each in functions], names)
    values = [each.value for each in snapshot.bindings.values()]
    values += (constant for each in visited for constant in _iter_constants(each.__code__))
    return any(type(each) is str and _QUERY.match(each) for each in values)


def _iter_project_functions(snapshot: StateSnapshot, root: object) -> Iterable[FunctionType]:
    values = (root, *(each.value for each in snapshot.bindings.values()))
    functions = (each for each in values if type(each) is FunctionType)
    return (each for each in functions if classify_module(each.__module__) is Origin.PROJECT)


def _iter_constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        yield from _iter_constants(constant) if type(constant) is CodeType else [constant]
