"""The INFO messages by which a backend reports pauses, changed rows and effects.

Each has a private SQLSTATE and a JSON array as its message, in UTF-8 under any client_encoding.
"""

import json
from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

from writeskew.sql.routine_variables import VARIABLE_TYPES

PAUSE_SQLSTATE = "WSK01"
ROW_SQLSTATE = "WSK02"
EFFECT_SQLSTATE = "WSK03"

COMMAND_KIND = "command"
"""In place of a PauseKind, for a CommandNotice."""

NOTICE_SETTINGS = "SET search_path = pg_catalog, pg_temp SET client_encoding = 'UTF8'"
"""The SET clauses of a function that raises a notice."""

type RowValues = Mapping[str, str | None]


class PauseKind(Enum):
    ROUTINE_STATEMENT = "routine_statement"
    LOOP_ITERATION = "loop_iteration"
    SNAPSHOT = "snapshot"
    BEFORE_ROW_WRITE = "before_row_write"
    AFTER_ROW_LOCK = "after_row_lock"
    BEFORE_ADVISORY_LOCK = "before_advisory_lock"
    BEFORE_ROW_TRIGGERS = "before_row_triggers"
    AFTER_ROW_UPDATE = "after_row_update"
    BEFORE_NEXTVAL = "before_nextval"
    BEFORE_SETVAL = "before_setval"
    AT_DRAW = "at_draw"
    """Before and after a reading of a running clock, and after nextval."""
    BEFORE_RAISE = "before_raise"
    BEFORE_RETURN = "before_return"
    BEFORE_SCAN = "before_scan"
    """In a locking SELECT that does not report its rows."""


class VariableValue(NamedTuple):
    type: str
    """`int`, `text`, `uuid` or `bool`."""
    text: str


class PauseNotice(NamedTuple):
    """The backend waits for `PauseGate.resume`."""

    kind: PauseKind
    routine_oid: int = 0
    statement_index: int = 0
    relation_oid: int = 0
    row: RowValues = MappingProxyType({})
    lock_key: str = ""
    variables: tuple[VariableValue | None, ...] = ()
    """Of the routine's statement. None stands for NULL, or for another type or collation."""
    loop_state: str = ""
    """A loop's variables, and the number of advisory locks held. Empty before the loop."""


class CommandNotice(NamedTuple):
    """The backend is about to EXECUTE `text`, and waits for `PauseGate.resume`."""

    routine_oid: int
    is_cursor: bool
    text: str


class RowNotice(NamedTuple):
    """The backend has just inserted, updated or deleted a row."""

    relation_oid: int
    old: RowValues | None
    new: RowValues | None


class EffectNotice(NamedTuple):
    """The backend has called `writeskew.record_effect`."""

    name: str
    key: str | None


# An object stays a tuple of pairs, because a query's output may repeat a column name.
_decode_json = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=tuple).decode


def parse_notice(
    sqlstate: str, message: str
) -> PauseNotice | CommandNotice | RowNotice | EffectNotice | None:
    """Decode the notice with `sqlstate` and `message`, or return None if it is the user's own."""
    if sqlstate not in (PAUSE_SQLSTATE, ROW_SQLSTATE, EFFECT_SQLSTATE):
        return None
    try:
        fields = _decode_json(message)
        if sqlstate == ROW_SQLSTATE:
            relation_oid, column_names, *rows = fields
            old, new = (None if row is None else _decode_row(row, column_names) for row in rows)
            return RowNotice(int(relation_oid), old, new)
        return _decode_pause(*fields) if sqlstate == PAUSE_SQLSTATE else EffectNotice(*fields)
    except ValueError, TypeError:
        return None


def _decode_pause(kind_name: str, *fields: Any) -> PauseNotice | CommandNotice:
    if kind_name == COMMAND_KIND:
        routine_oid, is_cursor, text = fields
        return CommandNotice(int(routine_oid), bool(is_cursor), str(text))
    match kind := PauseKind(kind_name):
        case PauseKind.ROUTINE_STATEMENT:
            routine_oid, statement_index, texts = fields
            variables = tuple(map(_decode_variable, texts or ()))
            return PauseNotice(kind, int(routine_oid), int(statement_index), variables=variables)
        case PauseKind.BEFORE_ADVISORY_LOCK:
            return PauseNotice(kind, lock_key=",".join(fields))
        case PauseKind.LOOP_ITERATION:
            return PauseNotice(kind, loop_state=fields[0] or "")
        case _ if not fields:
            return PauseNotice(kind)
        case _:
            relation_oid, column_names, row = fields
            values = _decode_row(row or (), column_names)
            return PauseNotice(kind, relation_oid=int(relation_oid), row=values)


def _decode_variable(report: str | None) -> VariableValue | None:
    if report is None:
        return None
    type_oid, _, text = report.partition(" ")
    return VariableValue(VARIABLE_TYPES[int(type_oid)], text)


def _decode_row(pairs: tuple[tuple[str, Any], ...], column_names: list[str] | None) -> RowValues:
    """Keep the scalars in `column_names`. If that is None, keep those whose name is unique."""
    if column_names is None:
        names = [name for name, _ in pairs]
        column_names = [name for name in names if names.count(name) == 1]
    return {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in pairs
        if name in column_names and not isinstance(value, (tuple, list))
    }
