"""A value as a tree, so that a timestamp in a document or a message hides nothing beside it."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

type Location = tuple[str, ...]
"""A column or a return value, then a path into it. All rows of a table share their locations."""

NULL = "NULL"
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?", re.ASCII)
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)?")

_INDIVISIBLE = re.compile(
    rf"({TIMESTAMP.pattern}|[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}})"
)
_WORD = re.compile(r"([\w+/=$.@-]+)")
"""It has the punctuation of base 64 and of password hashes, which would split tokens at random."""
_DIGITS = re.compile(r"([0-9]+)")


class ValueNode(NamedTuple):
    location: Location
    label: str
    """All that it holds besides its `children`."""
    text: str | None = None
    """The whole text of a scalar. None for NULL and for a container."""
    children: tuple[ValueNode, ...] = ()
    is_ordered: bool = True

    def iter_nodes(self) -> Iterator[ValueNode]:
        yield self
        for child in self.children:
            yield from child.iter_nodes()


@lru_cache(maxsize=4096)
def parse_text(location: Location, text: str | None) -> ValueNode:
    """Parse `text` as JSON if it is a document, or else split it into words and numbers."""
    if text is None:
        return ValueNode(location, NULL)
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _convert_json(location, json.loads(text, parse_int=str, parse_float=str))
    if NUMBER.fullmatch(text) or _INDIVISIBLE.fullmatch(text):
        return ValueNode(location, repr(text), text)
    fragments = _split_words(text)
    if fragments == ["", text, ""]:
        fragments = _DIGITS.split(text)
    template = repr(fragments[::2])
    parts = (
        parse_text((*location, template, str(index)), part)
        for index, part in enumerate(fragments[1::2])
    )
    return ValueNode(location, template, text, tuple(parts))


def get_member_location(location: Location, key: str) -> Location:
    """Return the location of the value under `key`. A key with a digit may be a generated one."""
    return (*location, "*" if _DIGITS.search(key) else key)


def create_mapping(location: Location, members: Iterable[tuple[str, ValueNode]]) -> ValueNode:
    entries = (
        ValueNode(location, "entry", None, (parse_text((*value.location, "key"), key), value))
        for key, value in members
    )
    return ValueNode(location, "object", None, tuple(entries), is_ordered=False)


def _convert_json(location: Location, value: object) -> ValueNode:
    if isinstance(value, dict):
        members = (
            (k, _convert_json(get_member_location(location, k), v)) for k, v in value.items()
        )
        return create_mapping(location, members)
    if isinstance(value, list):
        elements = (_convert_json((*location, "[]"), each) for each in value)
        return ValueNode(location, "array", None, tuple(elements))
    return parse_text(location, None if value is None else str(value))


def _split_words(text: str) -> list[str]:
    """Return separators and words in turn, beginning and ending with a separator."""
    fragments = []
    for index, fragment in enumerate(_INDIVISIBLE.split(text)):
        fragments += [fragment] if index % 2 else _WORD.split(fragment)
    return fragments
