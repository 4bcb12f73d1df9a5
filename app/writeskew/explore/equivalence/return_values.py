"""Converts what a callable returned to a tree, without running any code of the application.

A property, `repr`, `==` and even `isinstance` can make an ORM object or a lazy proxy send a query.
So only the exact type and the instance's own storage are read.
"""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, NamedTuple
from uuid import UUID

from writeskew.explore.equivalence.values import (
    Location,
    ValueNode,
    create_mapping,
    get_member_location,
    parse_text,
)

_MAX_DEPTH = 6
_SCALAR_FORMATTERS: dict[type, Any] = {
    bool: bool.__repr__,
    int: int.__repr__,
    float: float.__repr__,
    str: str.__str__,
    bytes: lambda value: bytes.decode(value, errors="backslashreplace"),
    datetime: datetime.isoformat,
    date: date.isoformat,
    time: time.isoformat,
    timedelta: timedelta.__str__,
    Decimal: Decimal.__str__,
    UUID: UUID.__str__,
}
_STATUS_ATTRIBUTES = ("status_code", "_status_code")
_ROW_DATA = "_data"
"""The attribute in which a Row of SQLAlchemy keeps its values."""


class ReturnValue(NamedTuple):
    node: ValueNode
    text: str
    """For the report."""


class ReturnValueConverter:
    def __init__(self) -> None:
        self.opaque_types: set[str] = set()
        """The names of the types whose instances have shown no data."""
        self._ancestors: list[int] = []

    def convert(self, location: Location, value: Any) -> ReturnValue:
        kind = type(value)
        if value is None:
            return ReturnValue(parse_text(location, None), "None")
        if issubclass(kind, Enum) and not issubclass(kind, int | str):
            value, kind = _read_attributes(value)["_name_"], str
        for base, format_scalar in _SCALAR_FORMATTERS.items():
            if issubclass(kind, base):
                text = format_scalar(value)
                return ReturnValue(parse_text(location, text), repr(text) if base is str else text)
        if len(self._ancestors) >= _MAX_DEPTH or id(value) in self._ancestors:
            return ReturnValue(ValueNode(location, kind.__name__), "...")
        self._ancestors.append(id(value))
        try:
            return self._convert_container(location, value)
        finally:
            self._ancestors.pop()

    def _convert_container(self, location: Location, value: Any) -> ReturnValue:
        kind = type(value)
        if issubclass(kind, dict):
            members = {self.convert(location, k).text: v for k, v in dict.items(value)}
            return self._convert_mapping(location, members)
        for collection in (tuple, list, set, frozenset):
            if issubclass(kind, collection):
                # A list often has the physical order of some rows, which the search does not vary.
                is_ordered = collection is tuple
                elements = [
                    self.convert((*location, str(index) if is_ordered else "[]"), each)
                    for index, each in enumerate(collection.__iter__(value))
                ]
                node = ValueNode(
                    location, "array", None, tuple(e.node for e in elements), is_ordered
                )
                return ReturnValue(node, f"[{', '.join(each.text for each in elements)}]")
        attributes = _read_attributes(value)
        for name in _STATUS_ATTRIBUTES:
            if issubclass(type(attributes.get(name)), int):
                return self.convert(location, attributes[name])
        public = {k: v for k, v in attributes.items() if not k.startswith("_") or k == _ROW_DATA}
        if not public:
            self.opaque_types.add(kind.__name__)
        fields = self._convert_mapping(location, public)
        return ReturnValue(fields.node._replace(label=kind.__name__), kind.__name__ + fields.text)

    def _convert_mapping(self, location: Location, members: dict[str, object]) -> ReturnValue:
        values = {k: self.convert(get_member_location(location, k), v) for k, v in members.items()}
        text = ", ".join(f"{key}: {value.text}" for key, value in values.items())
        node = create_mapping(location, ((key, value.node) for key, value in values.items()))
        return ReturnValue(node, f"{{{text}}}")


def _read_attributes(value: object) -> dict[str, Any]:
    """Return what `value` stores in its `__dict__` and its slots, through C descriptors only."""
    attributes: dict[str, Any] = {}
    for kind in type(value).__mro__:
        for name, descriptor in vars(kind).items():
            is_storage = (
                name in ("__dict__", _ROW_DATA) and type(descriptor) is GetSetDescriptorType
            )
            if is_storage or type(descriptor) is MemberDescriptorType:
                with suppress(AttributeError):  # The slot is empty.
                    stored = descriptor.__get__(value)
                    attributes |= stored if name == "__dict__" else {name: stored}
    return {name: each for name, each in attributes.items() if type(name) is str}
