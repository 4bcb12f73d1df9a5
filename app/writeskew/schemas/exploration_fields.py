"""The field types that the schemas of an exploration share."""

import re
from typing import Any

from marshmallow import EXCLUDE

from writeskew.json_object import Json
from writeskew.limits import MAX_BODY_BYTES
from writeskew.schemas.fields import Field, Integer, List, Object, SchemaConverter, Text

EXAMPLE_RACE = """\
-- @setup
CREATE TABLE seats (guest integer);
-- @session book copies=2
INSERT INTO seats SELECT :copy WHERE (SELECT count(*) FROM seats) < 1;
-- @invariant one seat is booked at most
SELECT count(*) <= 1 FROM seats;
"""
_MAX_SAFE_INTEGER = 2**53 - 1  # Every JSON parser reads this exactly.


class MultilineText(Text):
    """A user's text, of any number of lines."""

    _SURROGATE = re.compile(r"[\ud800-\udfff]")

    def __init__(self, *field_args: Any, max_length: int = MAX_BODY_BYTES, **options: Any) -> None:
        self.max_length = max_length
        self.expected = f"at most {max_length:,} characters of Unicode text"
        super().__init__(*field_args, **options)

    def is_valid(self, value: str) -> bool:
        return len(value) <= self.max_length and not self._SURROGATE.search(value)

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"maxLength": self.max_length}


class Seconds(Field):
    types = (int, float)
    expected = "a number"

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"type": "number"}


def create_count_field(*field_args: Any, **options: Any) -> Field:
    """Return a field for a non-negative integer."""
    return Integer(*field_args, high=_MAX_SAFE_INTEGER, **options)


def create_list_field(item: Field, *field_args: Any, **options: Any) -> Field:
    """Return a field for a list of `item`, limited only by the size of the body."""
    return List(item, *field_args, high=MAX_BODY_BYTES, **options)


def create_rows_field(*field_args: Any) -> Field:
    """Return a field for a list of rows, whose values are text or null."""
    return create_list_field(create_list_field(MultilineText(nullable=True)), *field_args)


class ExtensibleObject(Object):
    """Ignores unknown keys, so that a later version's result can still be drawn."""

    class Meta:
        unknown = EXCLUDE
