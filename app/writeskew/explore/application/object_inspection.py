"""Reads the user's objects without running their code."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from types import GetSetDescriptorType, MemberDescriptorType
from uuid import UUID

from writeskew.explore.application.call_stack import Origin, classify_module

SCALAR_TYPES = frozenset(
    (bool, int, float, str, bytes, type(None), Decimal, UUID, date, time, timedelta)
)
CACHED_FUNCTION_TYPE = type(cache(int))


def get_attributes(value: object) -> Mapping[str, object]:
    """Return the instance attributes of `value`, including its slots."""
    attributes: dict[str, object] = {}
    descriptors = (vars(base).get("__dict__") for base in type(value).__mro__)
    # A proxy's own `__dict__` would give the attributes of a thread's current object.
    if type(next(filter(None, descriptors), None)) in (GetSetDescriptorType, MemberDescriptorType):
        with suppress(AttributeError):
            attributes = object.__getattribute__(value, "__dict__")
    for name, slot in _list_slots(type(value)):
        with suppress(AttributeError):
            attributes = {**attributes, name: slot.__get__(value)}
    return attributes


def is_omitted(value: object) -> bool:
    """Return whether `value` is a connection, a pool or the like, whose state is not compared."""
    origin = classify_module(type(value).__module__)
    if origin is Origin.DATABASE_CLIENT:
        return not issubclass(type(value), (Sequence, Mapping))  # A row is data.
    return origin is Origin.WRITESKEW


def is_mock(value: object) -> bool:
    module = sys.modules.get("unittest.mock")
    return module is not None and issubclass(type(value), module.NonCallableMock)


def is_library_container(value_type: type) -> bool:
    """Return whether it keeps the user's items in private attributes, as a TTL cache does."""
    is_state = (value_type.__module__, value_type.__name__) == ("starlette.datastructures", "State")
    return is_state or issubclass(value_type, Mapping)


def _list_slots(value_type: type) -> Iterator[tuple[str, MemberDescriptorType]]:
    for base in value_type.__mro__:
        if "__slots__" in vars(base):
            members = vars(base).items()
            yield from (each for each in members if type(each[1]) is MemberDescriptorType)
