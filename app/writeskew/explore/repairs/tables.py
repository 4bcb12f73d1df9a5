"""What the edits need to know of the tables in the catalog."""

from collections.abc import Iterable, Mapping

from writeskew.explore.dependence.definitions import Relation
from writeskew.sql.query_clauses import format_identifier

type Tables = Mapping[str, Relation]
"""By name, without the schema."""


def list_unique_keys(table: Relation) -> list[tuple[str, ...]]:
    """Return the column lists that are unique in all rows of `table`, the primary key first."""
    return [key.columns for key in table.unique_keys if key.is_total]


def get_sort_key(table: Relation) -> tuple[str, ...]:
    return next(iter(list_unique_keys(table)), ())


def format_columns(names: Iterable[str]) -> str:
    return ", ".join(map(format_identifier, names))
