"""Parse trees from PostgreSQL's own parser, as the JSON-like values that libpg_query gives.

A node is a dictionary with one key, its type, such as `{"RangeVar": {"relname": "t"}}`. Fields with
a default value are left out.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import pgparse

type Fields = dict[str, Any]


class Node(NamedTuple):
    type: str
    fields: Fields


EMPTY_STATEMENT = Node("", {})

MAX_OPERATOR_CHARACTERS = 20_000
"""libpg_query overflows the C stack on a long enough chain of operators."""
_OPERATOR_CHARACTER = re.compile(r"[-+*/<>=~!@#%^&|`?:]")


@lru_cache(maxsize=512)
def parse_statement(sql: str) -> Node | None:
    """Return the root of the one statement in `sql`, or None if `sql` is anything else."""
    if len(_OPERATOR_CHARACTER.findall(sql)) > MAX_OPERATOR_CHARACTERS:
        return None
    try:
        statements = pgparse.parse(sql)
    except pgparse.PGQueryError, ValueError, RecursionError:
        return None
    if len(statements) > 1:
        return None
    return unwrap_node(statements[0]["stmt"]) if statements else EMPTY_STATEMENT


def unwrap_node(value: Fields | None) -> Node:
    return Node(*next(iter(value.items()))) if value else EMPTY_STATEMENT


def iter_child_nodes(value: object) -> Iterator[Node]:
    """Yield the outermost nodes within `value`, which is a node, its fields or a list."""
    if isinstance(value, list):
        for item in value:
            yield from iter_child_nodes(item)
    elif isinstance(value, dict):
        for key, child in value.items():
            if key[0].isupper():
                yield Node(key, child)
            elif isinstance(child, dict | list):
                yield from iter_child_nodes(child)


def iter_fields(tree: object) -> Iterator[tuple[str, Any]]:
    """Yield every key and value within `tree`, at any depth."""
    pending = [tree]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield from value.items()
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def get_names(nodes: list[Fields]) -> list[str]:
    """Return the parts of a qualified name, with `*` for a star."""
    return [node["String"].get("sval", "") if "String" in node else "*" for node in nodes]
