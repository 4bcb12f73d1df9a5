"""Typed access to a TOML table, with errors that name the key and the cause."""

from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from writeskew.errors import Mistake
from writeskew.trace.source_location import SourceLocation


class ValueType(NamedTuple):
    description: str
    accepts: Callable[[Any], object]


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _is_number(value: object, minimum: float) -> bool:
    one_week_seconds = 7 * 24 * 60 * 60
    return type(value) in (int, float) and minimum <= value <= one_week_seconds  # type: ignore[operator]


ANY = ValueType("any value", lambda _: True)
BOOLEAN = ValueType("true or false", lambda value: type(value) is bool)
STRING = ValueType("a string", lambda value: isinstance(value, str))
TEXT = ValueType("a non-empty string", _is_text)
TEXTS = ValueType(
    "a non-empty string or an array of them",
    lambda value: all(map(_is_text, value if isinstance(value, list) else [value])),
)
COUNT = ValueType("an integer of at least 0", lambda value: type(value) is int and value >= 0)
POSITIVE_COUNT = ValueType("an integer above 0", lambda value: type(value) is int and value > 0)
DURATION = ValueType("a number of seconds from 0 to 604800", lambda value: _is_number(value, 0))
TIMEOUT = ValueType(
    "a number of seconds above 0, at most 604800", lambda value: _is_number(value, 0) and value
)
TABLE = ValueType("a table", lambda value: isinstance(value, dict))
SCALAR_TABLE = ValueType(
    "a table of strings and numbers",
    lambda value: (
        isinstance(value, dict) and all(type(item) in (str, int, float) for item in value.values())
    ),
)


class TomlTable:
    """The table at `path` in `file`, whose keys and values are validated against `value_types`."""

    def __init__(
        self,
        file: str,
        path: str,
        values: Mapping[str, Any],
        value_types: Mapping[str, ValueType],
        top_level_keys: Collection[str] = (),
    ) -> None:
        self.values = values
        self._file = file
        self._path = path
        for key, value in values.items():
            if key not in value_types:
                raise self.create_error(key, _describe_unknown(key, value_types, top_level_keys))
            if not value_types[key].accepts(value):  # The value may be a secret: never quote it.
                raise self.create_error(key, f"This must be {value_types[key].description}.")

    def create_error(self, key: str, cause: str) -> Mistake:
        return Mistake(SourceLocation(self._file), f"{self._path}{key}: {cause}")

    def require(self, key: str, purpose: str) -> Any:
        if key not in self.values:
            raise self.create_error(key, f"This key is missing. {purpose}")
        return self.values[key]

    def reject_combination(self, key: str, *other_keys: str) -> None:
        for other_key in other_keys:
            if key in self.values and other_key in self.values:
                raise self.create_error(other_key, f"This cannot be combined with {key}.")


def _describe_unknown(key: str, known: Collection[str], top_level_keys: Collection[str]) -> str:
    if key in top_level_keys:
        return "This key belongs at the top of the file, before the first [table]."
    if matches := get_close_matches(key.lower(), known, n=1):
        return f"There is no such key. Did you mean {matches[0]}?"
    return f"There is no such key. The keys are {', '.join(known)}."
