"""The event log of a simulation. event_format.py formats its records."""

from collections.abc import Iterator
from typing import Any

from writeskew.model.guards.statement import GuardStatement

EventRecord = tuple[int, int, GuardStatement | str, Any]
"""The time in ms, the run number, the statement executed or the event kind, and a value."""

_FIELD_COUNT = 4


class EventLog:
    """Stores the fields of all records in one flat list.

    A tuple per event would double the memory, and the garbage collector would traverse them all.
    """

    def __init__(self) -> None:
        self._fields: list[Any] = []
        self.append = self._fields.extend

    def __len__(self) -> int:
        return len(self._fields) // _FIELD_COUNT

    def __iter__(self) -> Iterator[EventRecord]:
        return _group_fields(self._fields)

    def __getitem__(self, index: int) -> EventRecord:
        index = range(len(self))[index]
        return next(self.iter_range(index, index + 1))

    def iter_range(self, start: int, stop: int) -> Iterator[EventRecord]:
        return _group_fields(self._fields[start * _FIELD_COUNT : stop * _FIELD_COUNT])


def _group_fields(fields: list[Any]) -> Iterator[EventRecord]:
    field_iterator = iter(fields)
    return zip(field_iterator, field_iterator, field_iterator, field_iterator, strict=True)
