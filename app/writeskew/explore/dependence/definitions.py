"""The definitions of a database, as far as they decide what a statement can touch."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from writeskew.explore.dependence.rows import NULL, RowSet
from writeskew.sql.query_analysis import Operation

_TRIGGER_EVENTS = {Operation.INSERT: 4, Operation.DELETE: 8, Operation.UPDATE: 16}
_BEFORE_OR_INSTEAD = 2 | 64
_BEFORE_EACH_ROW = 3
"""Bits of pg_trigger.tgtype."""
_GENERATOR = re.compile(
    r"SELECT (nextval\([^()]*\)|gen_random_uuid\(\)|uuid(_generate_)?v[47]\(\))"
)


class Column(NamedTuple):
    type: str
    """`int`, `text`, `uuid` or `bool` if equal values have equal text. Otherwise empty."""
    default: str | None
    sequence: int | None
    """Of an identity column."""
    is_generated: bool
    is_quantity: bool
    """It holds a number or an interval."""
    is_nullable: bool

    @property
    def is_fresh(self) -> bool:
        """Its default is a value that no row has had before."""
        return bool(self.sequence or _GENERATOR.fullmatch(self.default or ""))


@dataclass(frozen=True, slots=True)
class UniqueKey:
    """A unique index or an exclusion constraint."""

    columns: tuple[str, ...]
    """The plain columns that it compares for equality."""
    is_total: bool
    """It is a unique index on `columns` alone, and covers every row."""
    is_exclusion: bool
    is_deferrable: bool
    are_nulls_distinct: bool
    indexed_columns: Sequence[str]
    """All its plain columns, whatever their operator and collation."""
    expressions: str | None
    predicate: str | None
    name: str = field(default="", compare=False)


class ForeignKey(NamedTuple):
    child: int
    child_columns: Sequence[str]
    parent: int
    parent_columns: Sequence[str]
    on_update: str
    on_delete: str
    """As pg_constraint codes the actions."""
    is_deferrable: bool


class Trigger(NamedTuple):
    routine_oid: int
    flags: int
    is_deferrable: bool
    definition: str | None
    """Only if its WHEN condition calls a function."""
    condition_columns: Sequence[str]
    """Those that its WHEN condition may name."""

    def fires_on(self, operation: Operation) -> bool:
        return bool(self.flags & _TRIGGER_EVENTS[operation])

    @property
    def fires_after_statement(self) -> bool:
        """It is an AFTER trigger, which waits until the statement has written all its rows."""
        return not self.flags & _BEFORE_OR_INSTEAD

    @property
    def locks_row_first(self) -> bool:
        return self.flags & _BEFORE_EACH_ROW == _BEFORE_EACH_ROW

    @property
    def can_assign_columns(self) -> bool:
        has_new_row = self.fires_on(Operation.INSERT) or self.fires_on(Operation.UPDATE)
        return self.locks_row_first and has_new_row


class RoutineInfo(NamedTuple):
    oid: int
    name: str
    language: str
    volatility: str
    settings: Sequence[str]
    definition: str | None
    """Of a routine in SQL or PL/pgSQL."""
    parameter_defaults: str | None = None
    """A query that evaluates them."""
    returns_set: bool = False
    takes_row: bool = False
    """Its first parameter may have a table's row type."""


@dataclass(eq=False)
class Relation:
    oid: int
    schema: str
    name: str
    kind: str
    """Its relkind, or `?` if a rule or a foreign server decides what a statement on it does."""
    columns: dict[str, Column]
    expressions: list[str]
    """Queries that may run when it is used: its view definition, its policies and its rules."""
    checks: list[str]
    """Queries that run whenever a row is written: constraints, generated columns and indexes."""
    unique_keys: list[UniqueKey]
    triggers: list[Trigger]
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    referenced_by: list[ForeignKey] = field(default_factory=list)
    member_oids: set[int] = field(default_factory=set)
    """Its own, and those of its partitions."""
    trigger_assigned_columns: set[str] = field(default_factory=set)
    """Those that a BEFORE trigger may overwrite."""
    colliding_sequences: dict[str, int] = field(default_factory=dict)
    """By column, the oid of a sequence that cycles, is nearly exhausted or is behind its rows."""

    @property
    def fresh_columns(self) -> set[str]:
        return {name for name, column in self.columns.items() if column.is_fresh}

    @property
    def has_deferrable_constraint(self) -> bool:
        foreign_keys = (*self.foreign_keys, *self.referenced_by)
        return any(key.is_deferrable for key in foreign_keys) or any(
            key.is_deferrable for key in self.unique_keys
        )

    @property
    def defers_work(self) -> bool:
        """A write to it may queue a check or a trigger for the commit."""
        return self.has_deferrable_constraint or any(each.is_deferrable for each in self.triggers)

    @property
    def is_self_referencing(self) -> bool:
        return any(key.parent == self.oid for key in self.foreign_keys)

    def has_before_trigger(self, operations: Collection[Operation] = (*_TRIGGER_EVENTS,)) -> bool:
        """Return whether one of `operations` fires a BEFORE ROW trigger."""
        return any(
            each.locks_row_first and any(map(each.fires_on, operations)) for each in self.triggers
        )

    def find_key(self, row: RowSet) -> tuple[tuple[str, str], ...]:
        """Return the columns and values of a unique key of `row`, or () if it has none."""
        for key in self.unique_keys:
            if key.is_total and all(len(row.get(column, ())) == 1 for column in key.columns):
                return tuple((column, min(row[column])) for column in key.columns)
        return ()

    def normalize_value(self, column: str, text: str) -> str | None:
        """Return the text that all values equal to `text` share in `column`, or None."""
        with suppress(KeyError, ValueError):
            match self.columns[column].type:
                case "int":
                    return str(int(text))
                case "uuid":
                    return str(UUID(text))
                case "bool":
                    return {"t": "true", "true": "true", "f": "false", "false": "false"}[text]
                case "text":
                    return text
        return None

    def to_row_set(self, row: Mapping[str, str | None]) -> RowSet:
        """Return the set that holds `row`, whose values are as the server prints them."""
        return {
            column: frozenset([NULL if value is None else value])
            for column, value in row.items()
            if column in self.columns and self.columns[column].type
        }

    def describe_row(self, row: RowSet) -> str:
        """Return a name such as `accounts (id = 1)`, or the table's name if no key is known."""
        key = ", ".join(f"{column} = {value}" for column, value in self.find_key(row))
        return f"{self.name} ({key.replace(NULL, 'NULL')})" if key else self.name
