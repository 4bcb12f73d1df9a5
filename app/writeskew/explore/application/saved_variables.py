"""Saves Python variables and puts them back, in place, so that every alias sees the old value.

Only data is restored. A variable that holds a connection, a client or a thread keeps its value, as
the data beside that may describe it.
"""

import gc
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain, islice
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from writeskew.explore.application.call_stack import Origin, classify_module
from writeskew.explore.application.object_inspection import (
    CACHED_FUNCTION_TYPE,
    SCALAR_TYPES,
    get_attributes,
    is_library_container,
    is_omitted,
)
from writeskew.explore.application.state_snapshot import Binding, StateSnapshot

_MUTABLE_TYPES = (dict, list, set, deque, bytearray)
_OWN_HOLDER_TYPES = (dict, CellType, type, FunctionType, MethodType, partial, SimpleNamespace)
_RESOURCE_METHODS = ("close", "aclose", "shutdown", "cancel", "acquire", "is_alive")
_MODEL_STATE_TYPES = ("InstanceState", "ModelState")
_MAX_INSPECTED_OBJECTS = 10_000
_UNBOUND = object()


class SavedVariables:
    """The variables of `snapshot` that have one of `names`, or else all of them."""

    def __init__(self, snapshot: StateSnapshot, names: Collection[str] | None = None) -> None:
        self.snapshot = snapshot
        self._names = names
        self._binding_count = 0
        self._bindings: defaultdict[str, dict[int, Binding]] = defaultdict(dict)
        self._restorers: defaultdict[str, dict[int, Callable[[], object]]] = defaultdict(dict)
        """For each variable, a function for each mutable object in it, by the object's identity."""
        self._items: defaultdict[str, list[object]] = defaultdict(list)
        """For each variable, the other objects in it."""
        self.save_new_variables()

    def save_new_variables(self) -> None:
        """Save those that have been added to the snapshot since the last call."""
        for binding in islice(self.snapshot.bindings.values(), self._binding_count, None):
            holder, name, value = binding
            if (self._names is None or name in self._names) and _is_own_holder(holder):
                self._bindings[name][id(holder)] = binding
                self._save_values(name, [value])
        self._binding_count = len(self.snapshot.bindings)

    def restore_variable(self, name: str, current: SavedVariables) -> None:
        """Give the variables with that `name`, whose state is `current`, their saved values."""
        if has_resource(self._items[name]) or has_resource(current._items[name]):
            return
        saved, bound = self._bindings[name], current._bindings[name]
        for key, (holder, _, _) in (bound | saved).items():
            old, new = (each[key].value if key in each else _UNBOUND for each in (saved, bound))
            if old is not new and (key in saved or self.snapshot.has_reached(holder)):
                bind_value(holder, name, old)
        for restore in self._restorers[name].values():
            restore()

    def _save_values(self, name: str, values: list[Any]) -> None:
        restorers, library_modules = self._restorers[name], set[str]()
        while values:
            value = values.pop()
            value_type = type(value)
            if value_type in SCALAR_TYPES or id(value) in restorers:
                continue
            if is_omitted(value):
                self._items[name].append(value)
            elif issubclass(value_type, (tuple, frozenset)):
                values += value
            elif issubclass(value_type, _MUTABLE_TYPES):
                items = _copy_items(value)
                restorers[id(value)] = partial(_replace_items, value, items)
                values += () if SCALAR_TYPES.issuperset(map(type, items)) else items
            elif value_type is CACHED_FUNCTION_TYPE:
                restorers[id(value)] = partial(_replace_entries, value, {**_get_entries(value)})
                self._items[name].append(value)
            elif is_library_container(value_type) or value_type.__module__ in library_modules:
                if classify_module(value_type.__module__) is Origin.LIBRARY:
                    library_modules.add(value_type.__module__)  # As for the links of a TTL cache.
                attributes = dict(get_attributes(value))
                restorers[id(value)] = partial(_replace_attributes, value, attributes)
                values += attributes.values()
            else:
                self._items[name].append(value)


def _is_own_holder(holder: object) -> bool:
    """Return False for an object whose attributes a library manages."""
    if issubclass(type(holder), _OWN_HOLDER_TYPES):
        return True
    is_own = classify_module(type(holder).__module__) is Origin.PROJECT
    return is_own and "_sa_instance_state" not in get_attributes(holder)


def is_assignable(binding: Binding) -> bool:
    """Return False for a bound argument, and for an attribute that a library manages."""
    is_argument = issubclass(type(binding.holder), (FunctionType, MethodType, partial))
    return _is_own_holder(binding.holder) and not is_argument


def bind_value(holder: Any, name: str, value: object) -> None:
    """Bypass the `__setattr__` of `holder`, as for a frozen dataclass."""
    base: Any = type if issubclass(type(holder), type) else object
    if type(holder) is CellType:
        name = "cell_contents"
    if type(holder) is dict:
        holder.pop(name) if value is _UNBOUND else holder.update({name: value})
    elif value is _UNBOUND:
        base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


def _copy_items(container: Any) -> list[object]:
    """Bypass any method of a subclass. A dictionary gives its keys and values in turn."""
    base: Any = next(each for each in _MUTABLE_TYPES if issubclass(type(container), each))
    return [*chain(*dict.items(container))] if base is dict else [*base.__iter__(container)]


def _replace_items(container: Any, items: list[object]) -> None:
    if [*map(id, _copy_items(container))] == [*map(id, items)]:
        return  # It may be an immutable subclass.
    container.clear()
    if issubclass(type(container), dict):
        container.update(dict(zip(items[::2], items[1::2], strict=True)))
    elif issubclass(type(container), set):
        container.update(items)
    else:
        container.extend(items)


def _replace_attributes(holder: object, attributes: dict[str, object]) -> None:
    for name in get_attributes(holder).keys() | attributes.keys():
        bind_value(holder, name, attributes.get(name, _UNBOUND))


def _get_entries(cached_function: Any) -> dict[object, object]:
    """Return the dictionary of a `functools.lru_cache`, which has no public accessor."""
    referents = gc.get_referents(cached_function)
    dictionaries = [each for each in referents if type(each) is dict]
    return [each for each in dictionaries if each is not vars(cached_function)][-1]


def list_results(cached_function: Any) -> list[object]:
    """Return the values in a `functools.lru_cache`. A bounded one has them in opaque links."""
    entries = _get_entries(cached_function)
    if cached_function.cache_parameters()["maxsize"] is None:
        return [*entries.values()]
    other_ids = {*map(id, [*entries, entries, vars(cached_function), cached_function.__wrapped__])}
    referents = gc.get_referents(cached_function) if entries else []
    return [each for each in referents if id(each) not in other_ids]


def _replace_entries(cached_function: Any, saved: dict[object, object]) -> None:
    """Add none to a bounded cache, whose entries are also linked in their order of use."""
    entries = _get_entries(cached_function)
    if not saved:
        cached_function.cache_clear()
    for key in entries.keys() - saved.keys():
        del entries[key]
    if cached_function.cache_parameters()["maxsize"] is None:
        entries.update(saved)


def has_resource(roots: Iterable[object]) -> bool:
    """Return whether `roots` refer to a connection or the like, other than a lock."""
    pending, visited = deque(roots), set[int]()
    while pending and len(visited) < _MAX_INSPECTED_OBJECTS:
        value = pending.popleft()
        value_type = type(value)
        is_code = issubclass(value_type, (type, ModuleType, FunctionType, partial))
        if is_code or id(value) in visited or value_type.__name__ in _MODEL_STATE_TYPES:
            continue
        visited.add(id(value))
        if is_omitted(value) or any(hasattr(value_type, each) for each in _RESOURCE_METHODS):
            if not hasattr(value_type, "locked"):
                return True
        elif classify_module(value_type.__module__) is not Origin.DATABASE_CLIENT:  # Not a row.
            pending += gc.get_referents(value)
    return False
