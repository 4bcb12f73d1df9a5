"""How an execution has ended: its net change to the tables, and what each session did."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from writeskew.explore.dependence.activity import Transaction
from writeskew.explore.equivalence.return_values import ReturnValue
from writeskew.explore.equivalence.values import TIMESTAMP, ValueNode, parse_text
from writeskew.trace.statement_result import Row

RETURN_VALUES = "return values"
"""In place of a table's name."""

type _JsonRow = Mapping[str, Any]

_decode_json = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode


class TableRow(NamedTuple):
    table: str
    columns: tuple[str, ...]
    values: Row

    def parse(self) -> ValueNode:
        cells = sorted(zip(self.columns, self.values, strict=True), key=lambda cell: cell[0])
        children = (parse_text((f"{self.table}.{column}",), text) for column, text in cells)
        return ValueNode((), self.table, None, tuple(children))


class Record(NamedTuple):
    """A row or a return value."""

    row: TableRow
    node: ValueNode
    balance: int
    """How many more of it there are than at the start. It is negative for a removed row."""


@dataclass(eq=False)
class SessionResult:
    name: str
    representative: int
    """The index of the first session of its symmetry class."""
    value: ReturnValue
    has_aborted: bool = False
    has_crashed: bool = False
    has_met_error: bool = False
    has_effects: bool = False
    has_committed_writes: bool = False
    may_have_skipped_lock: bool = False
    """It has used SKIP LOCKED or an advisory lock."""
    committed_transactions: list[Transaction] = field(default_factory=list)
    ignored_relations: Collection[int] = ()
    """The oids of the tables whose changes do not count."""

    @property
    def record(self) -> Record:
        row = TableRow(RETURN_VALUES, ("session", "value"), (self.name, self.value.text))
        return Record(row, ValueNode((), str(self.representative), None, (self.value.node,)), 1)

    @cached_property
    def has_changed_nothing(self) -> bool:
        return not self.has_effects and (not self.has_committed_writes or self._has_undone_writes())

    def _has_undone_writes(self) -> bool:
        """Return whether it has reverted each of its changes, apart from timestamps.

        An update that changes no value does not count as reverted: a lost update looks like that.
        """
        transactions = self.committed_transactions
        messages = [m for each in transactions for s in each.segments for m in s.row_messages]
        balances: defaultdict[str, Decimal] = defaultdict(Decimal)
        for message in messages:
            # A RowNotice would have only the columns that identify rows.
            oid, _, old, new = _decode_json(TIMESTAMP.sub("", message))
            if int(oid) in self.ignored_relations:
                continue
            if not (deltas := _compute_deltas(int(oid), old, new)):
                return False
            for key, delta in deltas.items():
                balances[key] += delta
        is_known = bool(messages) and not any(each.has_unreported_writes for each in transactions)
        return is_known and not any(balances.values())


@dataclass(eq=False)
class FinalState:
    balances: Mapping[TableRow, int]
    """For each row that was added or removed, the change in its count."""
    sessions: Sequence[SessionResult]
    """In the order of their last commits."""
    drawn_keys: Mapping[int, range]
    """The values that each sequence has given out, by oid."""
    start_time: float
    end_time: float
    """Every reading of the clock lay between these Unix times."""

    @cached_property
    def row_records(self) -> list[Record]:
        return [Record(row, row.parse(), balance) for row, balance in self.balances.items()]

    def iter_cells(self) -> Iterator[ValueNode]:
        """Yield each return value and each cell of a changed row, as often as it occurs."""
        for record in (*self.row_records, *(each.record for each in self.sessions)):
            yield from record.node.children * abs(record.balance)


def _compute_deltas(oid: int, old: _JsonRow | None, new: _JsonRow | None) -> dict[str, Decimal]:
    """Return what changing `old` to `new` adds to that row's numbers, or else to counts of rows."""
    if old is not None and new is not None:
        unchanged = {column: value for column, value in old.items() if value == new[column]}
        changed = old.keys() - unchanged.keys()
        if all(isinstance(row[column], Decimal) for row in (old, new) for column in changed):
            return {repr((oid, unchanged, column)): new[column] - old[column] for column in changed}
    rows = ((old, -1), (new, 1))
    return {repr((oid, row)): Decimal(sign) for row, sign in rows if row is not None}
