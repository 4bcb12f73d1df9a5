"""Steps, statement results and rows as JSON, and the inverse."""

from collections.abc import Mapping, Sequence
from typing import Any

from writeskew.json_object import Json
from writeskew.trace.events import Effect, Event, EventKind
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import Row, StatementResult


def serialize_step(step: Event, session_names: Sequence[str]) -> Json:
    """Return `step` as JSON, with each actor replaced by its entry in `session_names`."""
    function = step.function
    return {
        "seq": step.seq,
        "session": session_names[step.actor],
        "kind": step.kind.value,
        "file": step.file,
        "line": step.line,
        "sql": step.sql,
        "note": step.message or None,
        **serialize_statement_result(step.result),
        "waits_for": [session_names[actor] for actor in step.waits_for],
        "function": {"name": function.file, "line": function.line} if function else None,
        "row": step.row or None,
        "sent_from": step.sent_from._asdict() if step.sent_from else None,
        "effect": step.effect._asdict() if step.effect else None,
        "is_conflicting": step.is_conflicting,
    }


def deserialize_step(data: Mapping[str, Any], actors: Mapping[str, int]) -> Event:
    """Return the step in `data`. Raise ValueError if it names a session that `actors` lacks."""
    if unknown_names := {data["session"], *data["waits_for"]} - actors.keys():
        raise ValueError(f"counterexample.sessions lacks {min(unknown_names)!r}")
    result = deserialize_statement_result(data)
    function, sent_from, effect = map(data.get, ("function", "sent_from", "effect"))
    return Event(
        data["seq"],
        actors[data["session"]],
        EventKind(data["kind"]),
        message=data["note"] or "",
        sql=data["sql"],
        file=data["file"],
        line=data["line"],
        result=None if result == StatementResult() else result,
        waits_for=tuple(actors[name] for name in data["waits_for"]),
        sent_from=SourceLocation(sent_from["file"], sent_from["line"]) if sent_from else None,
        function=SourceLocation(function["name"], function["line"]) if function else None,
        row=data.get("row") or "",
        effect=Effect(effect["name"], effect["key"]) if effect else None,
        is_conflicting=data.get("is_conflicting", True),
    )


def serialize_statement_result(result: StatementResult | None) -> Json:
    """Return the keys that a step, a rule and a table share. None gives their empty values."""
    result = result or StatementResult()
    error = {"sqlstate": result.sqlstate, "message": result.message, "detail": result.detail}
    return {
        "tag": result.tag or None,
        "columns": list(result.columns),
        "rows": serialize_rows(result.rows),
        "row_count": result.row_count,
        "error": error if result.sqlstate else None,
    }


def deserialize_statement_result(data: Mapping[str, Any]) -> StatementResult:
    """Return the statement result in the step, rule or table `data`."""
    error = data["error"] or {}
    return StatementResult(
        data["tag"] or "",
        tuple(data["columns"]),
        deserialize_rows(data["rows"], data["columns"]),
        data["row_count"],
        error.get("sqlstate") or None,
        error.get("message", ""),
        error.get("detail", ""),
    )


def serialize_rows(rows: Sequence[Row]) -> list[list[str | None]]:
    """Return `rows` as lists."""
    return [list(row) for row in rows]


def deserialize_rows(
    rows: Sequence[Sequence[str | None]], columns: Sequence[str] = ()
) -> tuple[Row, ...]:
    """Return `rows` as tuples. Raise ValueError if one does not match `columns`, where given."""
    if columns and any(len(row) != len(columns) for row in rows):
        raise ValueError("a row does not have one value for each column")
    return tuple(map(tuple, rows))
