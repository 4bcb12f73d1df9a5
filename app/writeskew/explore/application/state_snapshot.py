"""Summarizes the Python state that some code can reach, without running any of the user's code.

A variable is a global, a closure variable, a bound argument or an attribute that the code names.
Variables of equal name count as one. Summaries are structural, so an object that `reset` has
replaced with an equal one is unchanged. What is private to a call is not reachable.
"""

import asyncio
import marshal
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from enum import Enum
from functools import partial
from hashlib import blake2b
from types import (
    CodeType,
    FunctionType,
    LazyImportType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, cast

from writeskew.explore.application.call_stack import Origin, classify_module
from writeskew.explore.application.object_inspection import (
    CACHED_FUNCTION_TYPE,
    SCALAR_TYPES,
    get_attributes,
    is_library_container,
    is_mock,
    is_omitted,
)

_CONTAINER_TYPES = (dict, list, set, deque, tuple, frozenset, bytearray)
_CODE_TYPES = (ModuleType, type, FunctionType, MethodType, partial, staticmethod, classmethod)
_LOCK_TYPES = (threading.Lock, type(threading.RLock()), asyncio.Lock)
_LOCK_PROBES = ("locked", "acquire")
"""Code that names neither can only wait for a lock, which the search orders by other means."""
_EVENT_TYPES = (threading.Event, asyncio.Event)
_MAX_VISITED_ITEMS = 100
"""A larger container of plain data is summarized by a digest, which is much faster."""


class Binding(NamedTuple):
    holder: object
    """A module's globals, a closure's cell, or the object that has the attribute or argument."""
    name: str
    value: object


class StateSnapshot:
    """The variables that are reachable from `roots` through `names`."""

    def __init__(self, roots: Iterable[object], names: Iterable[str]) -> None:
        self.variables: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)
        self.container_names: defaultdict[int, set[str]] = defaultdict(set)
        """For the identity of each container, the variables that hold it."""
        self.mock_names: set[str] = set()
        self.flag_names: set[str] = set()
        """Those of the variables that hold a lock or an event."""
        self.has_iterator = False
        self.bindings: dict[tuple[int, str], Binding] = {}
        """By the identity of the holder, and the name."""
        self._names: set[str] = set()
        self._owners: dict[int, object] = {}
        self._pending: list[object] = []
        self._summaries: dict[int, tuple[object, Hashable]] = {}
        self._digested: list[tuple[str, object]] = []
        self.extend(roots, names)

    def extend(self, roots: Iterable[object], names: Iterable[str]) -> None:
        """Add the current values of the variables that only `roots` or `names` make reachable."""
        new_names = set(names) - self._names
        self._names |= new_names
        for owner in [*self._owners.values()] if new_names else ():
            self._visit_owner(owner, new_names)
        for root in roots:
            self._add_owner(root)
        while self._pending:
            self._visit_owner(self._pending.pop(), self._names)

    def index_nested_containers(self, names: Collection[str]) -> None:
        """Add those that the digests of the variables with these `names` hide."""
        for name, container in self._digested:  # The list grows during the loop.
            for item in _list_items(container) if name in names else ():
                self._summarize_value(name, item)

    def has_reached(self, value: object) -> bool:
        return id(value) in self._owners

    def has_reached_code(self, code: CodeType) -> bool:
        functions = (each for each in self._owners.values() if type(each) is FunctionType)
        return any(function.__code__ is code for function in functions)

    def find_changes(self, other: StateSnapshot) -> set[str]:
        names = self.variables.keys() | other.variables.keys()
        return {name for name in names if self.variables.get(name) != other.variables.get(name)}

    def _add_owner(self, value: object) -> None:
        if id(value) not in self._owners:
            self._owners[id(value)] = value
            self._pending.append(value)

    def _visit_owner(self, owner: Any, names: set[str]) -> None:
        owner_type = type(owner)
        if owner_type is dict:  # The globals of a module.
            self._visit_namespace(owner, names)
            return
        if issubclass(owner_type, (ModuleType, type)):
            is_class = issubclass(owner_type, type)
            if classify_module(owner.__module__ if is_class else owner.__name__) is Origin.PROJECT:
                self._visit_namespace(vars(owner), names, owner if is_class else None)
                for base in owner.__bases__ if is_class else ():
                    self._add_owner(base)
            return
        if is_omitted(owner):
            return
        self._add_owner(owner_type)
        attributes = get_attributes(owner)
        is_own = classify_module(owner_type.__module__) is Origin.PROJECT
        visible = (each for each in [*attributes] if is_own or not str(each).startswith("_"))
        self._visit_namespace(attributes, names.intersection(visible), owner)
        for binding in _iter_bound_values(owner, attributes, names):
            self._add_variable(binding)

    def _visit_namespace(
        self, namespace: Mapping[str, object], names: set[str], owner: object = None
    ) -> None:
        for name in names.intersection([*namespace]):
            holder = namespace if owner is None else owner
            self._add_variable(Binding(holder, name, namespace.get(name)))

    def _add_variable(self, binding: Binding) -> None:
        holder, name, value = binding
        is_new = self.bindings.setdefault((id(holder), name), binding) is binding
        if is_new and (summary := self._summarize_value(name, value)) is not None:
            self.variables[name][summary] += 1

    def _summarize_value(self, name: str, value: Any) -> Hashable:
        """Use the true type of `value`, as `isinstance` makes a lazy object load itself."""
        value_type = type(value)
        if value_type in SCALAR_TYPES or issubclass(value_type, (Enum, date)):
            return cast(Hashable, value)
        if value_type is LazyImportType or is_omitted(value):
            return None
        if issubclass(value_type, _CONTAINER_TYPES):
            if value_type not in _CONTAINER_TYPES:
                self._add_owner(value)
            return self._summarize_container(name, value)
        if value_type in (*_LOCK_TYPES, *_EVENT_TYPES):
            self.flag_names.add(name)
            self.container_names[id(value)].add(name)
            if value_type in _EVENT_TYPES:
                return bool(value.is_set())
            return not self._names.isdisjoint(_LOCK_PROBES) and bool(value.locked())
        self._add_owner(value)
        if is_mock(value):
            self.mock_names.add(name)
            self.container_names[id(value)].add(name)
            return len(value.mock_calls)
        if value_type is CACHED_FUNCTION_TYPE:
            is_own = classify_module(getattr(value, "__module__", "")) is not Origin.INFRASTRUCTURE
            is_own |= type(value.__wrapped__) is partial
            return value.cache_info().currsize if is_own else None
        self.has_iterator |= issubclass(value_type, Iterator)
        if is_library_container(value_type):
            return self._summarize_container(name, value, get_attributes(value).values())
        return None if issubclass(value_type, _CODE_TYPES) else value_type.__qualname__

    def _summarize_container(
        self, name: str, container: object, items: Iterable[object] | None = None
    ) -> Hashable:
        self.container_names[id(container)].add(name)
        if id(container) not in self._summaries:
            self._summaries[id(container)] = container, None  # It may contain itself.
            if digest := _compute_digest(container):
                self._digested.append((name, container))
                items = [digest]
            values = _list_items(container) if items is None else [*items]
            if not SCALAR_TYPES.issuperset(map(type, values)):
                values = [self._summarize_value(name, v) for v in values if not is_omitted(v)]
            is_set = issubclass(type(container), (set, frozenset))
            self._summaries[id(container)] = container, (frozenset if is_set else tuple)(values)
        return self._summaries[id(container)][1]


def take_function_snapshot(function: object) -> StateSnapshot:
    """Return the variables that `function` names itself, without those of what it calls."""
    snapshot, inner = StateSnapshot([function], ()), function
    while isinstance(inner, (partial, MethodType)):
        inner = inner.func if isinstance(inner, partial) else inner.__func__
    if isinstance(inner, FunctionType):
        snapshot.extend([inner.__globals__], iter_names(inner.__code__))
    return snapshot


def iter_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals, closure variables and attributes that `code` may use."""
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_names(constant)


def _iter_bound_values(
    owner: Any, attributes: Mapping[str, object], names: set[str]
) -> Iterator[Binding]:
    """Yield all that a function or a wrapper has bound."""
    values = {"__wrapped__": attributes.get("__wrapped__")}
    if type(owner) is FunctionType:
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            if name in names:
                with suppress(ValueError):  # The variable is not yet assigned.
                    yield Binding(cell, name, cell.cell_contents)
        if classify_module(owner.__module__) is Origin.PROJECT:
            parameters = owner.__code__.co_varnames[: owner.__code__.co_argcount]
            values |= zip(reversed(parameters), reversed(owner.__defaults__ or ()), strict=False)
            values |= owner.__kwdefaults__ or {}
    elif issubclass(type(owner), partial):
        values |= {f"argument {index}": each for index, each in enumerate(owner.args, 1)}
        values |= {"__func__": owner.func, **owner.keywords}
    elif type(owner) in (MethodType, staticmethod, classmethod):
        values |= {"__func__": owner.__func__, "self": getattr(owner, "__self__", None)}
    elif is_mock(owner):
        values["side_effect"] = owner.side_effect
    yield from (Binding(owner, name, value) for name, value in values.items())


def _compute_digest(container: Any) -> bytes | None:
    """Return None unless `container` is large, and has only built-in containers and scalars."""
    if type(container) not in _CONTAINER_TYPES or len(container) <= _MAX_VISITED_ITEMS:
        return None
    try:
        return blake2b(marshal.dumps(container, 2, allow_code=False), digest_size=16).digest()
    except ValueError:
        return None


def _list_items(container: Any) -> list[object]:
    """Copy the items atomically, and bypass any method of a subclass."""
    if issubclass(type(container), dict):
        pairs = [*dict.items(container)]
        return [each for pair in pairs if not is_omitted(pair[1]) for each in pair]
    base: Any = next(each for each in _CONTAINER_TYPES if issubclass(type(container), each))
    return [*base.__iter__(container)]
