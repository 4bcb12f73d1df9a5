"""The tables, rows and functions that a statement names, from its parse tree alone.

Names are not resolved here, so a "column" may turn out to be a variable of a function.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from writeskew.sql.parse_tree import Fields

SORT_KEY, CASE_CONDITION = "ORDER BY", "CASE WHEN"


class Parameter(NamedTuple):
    number: int


class Variable(NamedTuple):
    """An identifier, which has one value for the statement unless it names a column."""

    name: str


type VariablePath = tuple[str | int, ...]
"""The parts of a name such as `new.id`, or the number of an argument such as `$1`."""


class Variables(NamedTuple):
    """What is known of the names in a routine's statement."""

    reported: tuple[VariablePath, ...] = ()
    """Those whose values its pause reports. An empty one stands for a name that may be a column."""
    shadowing: frozenset[str] = frozenset()
    """Unqualified names that may mean a variable, even if a column has that name too."""


NO_VARIABLES = Variables()


class RoutineVariable(NamedTuple):
    number: int
    """Its index in `Variables.reported`."""


type Value = str | Parameter | Variable | RoutineVariable | None
"""The text of a constant, or None for any other expression."""


class LockMode(IntEnum):
    """Two row locks conflict if their modes add up to UPDATE or more."""

    KEY_SHARE = 0
    SHARE = 1
    NO_KEY_UPDATE = 2
    UPDATE = 3


class Operation(Enum):
    SELECT = auto()
    INSERT = auto()
    UPDATE = auto()
    DELETE = auto()


@dataclass
class TableReference:
    name: str
    schema: str | None
    operation: Operation = Operation.SELECT
    conditions: dict[str, Sequence[Value]] = field(default_factory=dict)
    """Only rows with one of these values in each column matter. For INSERT, the new values."""
    conjunct_count: int = 0
    """Of the WHERE clause, including those that `conditions` leaves out."""
    filter_names: frozenset[str] = frozenset()
    """The names in the WHERE clause, with every qualifier but this table's alias."""
    lock_mode: LockMode | None = None
    """Of a locking SELECT."""
    output_columns: dict[str, str] | None = None
    """Of a locking SELECT: if it returns each row that it locks, the columns by output name."""
    returns_locked_rows: bool = False
    """Of a locking SELECT: the rows that it locks are the rows of the whole statement."""
    limit: Value = None
    referenced_names: frozenset[str] = frozenset()
    """Of a nested locking SELECT: its names, with every qualifier but this table's alias."""
    key_source: tuple[str, TableReference] | None = None
    """Of an UPDATE or a DELETE: a column that it matches with the same one of a locking SELECT."""
    is_referential: bool = False
    """The statement does not name it: it stands for the action of a foreign key."""
    skips_locked_rows: bool = False
    """It has SKIP LOCKED or NOWAIT."""
    assigned_columns: Sequence[str] = ()
    """Those that SET names."""
    is_blind_write: bool = False
    """The values in SET mention none of those columns."""
    sort_columns: frozenset[str] | None = None
    """If the order of the rows can show in the result, the columns of ORDER BY."""
    has_unordered_limit: bool = False
    inserted_columns: Sequence[str] | None = None
    """None for all, in their order. `conditions` then has the keys "0", "1" and so on."""
    inserted_row_count: int | None = None
    """None unless the rows are a VALUES list."""
    has_default: bool = False
    """The keyword DEFAULT stands for some value."""
    has_on_conflict: bool = False
    conflict_columns: frozenset[str] | None = None

    @property
    def takes_locks(self) -> bool:
        return self.operation is not Operation.SELECT or self.lock_mode is not None

    def get_inserted_column(self, index: int) -> str:
        """Return the name of the column for the value at `index`, or else that index as text."""
        return next(iter((self.inserted_columns or ())[index:]), str(index))


QUERY_RESULT = TableReference("", None), ""
"""In place of a table and a column, for the output of a SELECT that has no other clause."""


class FunctionCall(NamedTuple):
    name: str
    arguments: tuple[Value, ...] = ()
    stored_in: tuple[TableReference, str] | None = None
    """The table and column, if the call is part of a value that is only written there."""
    enclosing_names: tuple[str, ...] = ()
    """The functions in whose arguments it stands, SORT_KEY and CASE_CONDITION. `%` is `mod`."""
    argument_nodes: Sequence[Fields] = ()


@dataclass
class QueryAnalysis:
    tables: list[TableReference] = field(default_factory=list)
    calls: list[FunctionCall] = field(default_factory=list)
    column_names: set[str] = field(default_factory=set)
    """Every one that is mentioned. `*` stands for a star or a whole row."""
    trigger_column_names: set[str] = field(default_factory=set)
    """Those of NEW and OLD, which `column_names` has only if they can belong to its own tables."""
    aliases: set[str] = field(default_factory=set)
    """Of its tables. A table without one has its name."""
    cte_names: set[str] = field(default_factory=set)
    field_names: set[str] = field(default_factory=set)
    """Those that follow a dot. `t.f` calls the function `f` if `t` has no such column."""
    lock_groups: list[list[TableReference]] = field(default_factory=list)
    """The tables that a join or LOCK TABLE locks in turn, with no pause between them."""
    has_operator_or_cast: bool = False
    has_derived_rows: bool = False
    """Some FROM item is no table, so an identifier may have several values."""
