"""The short label of an event's mark."""

import re
from contextlib import suppress

from writeskew.errors import Mistake
from writeskew.sql.scanner import LexemeKind, iter_lexemes
from writeskew.trace.events import Event, EventKind

_COMMAND = re.compile(r"[A-Za-z]+")
_TABLE = re.compile(r'\b(?:FROM|INTO|UPDATE|TABLE)\s+(?:ONLY\s+)?(?:[\w"]+\.)?"?(\w+)', re.I)
_FUNCTION = re.compile(r"(\w+)\(")
_MAX_NAME_LENGTH = 18
_MAX_ROW_LENGTH = 30


def list_label_candidates(event: Event, previous: Event | None) -> list[str]:
    """Return labels for `event`, the longest first. `previous` is the same actor's last event."""
    if event.label:
        return [event.label]
    if event.result and event.result.sqlstate:
        return [event.result.sqlstate]
    if event.effect:
        return [_truncate_name(event.effect.name), event.kind.value]
    if event.kind in (EventKind.EFFECT, EventKind.CRASH):
        return [event.kind.value]
    if event.kind is EventKind.STALL:
        return [_truncate_name(event.message.removesuffix(".")), event.kind.value]
    if event.function and event.kind is EventKind.PAUSE:
        name, line = event.function
        return [str(event.function._replace(file=_truncate_name(name))), f"line {line or 1}"]
    if event.result and previous and previous.kind in (EventKind.WAIT, EventKind.PAUSE):
        return [event.result.tag]  # The earlier event's label names the statement.
    code = _remove_comments_and_strings(event.sql)
    if not (command_match := _COMMAND.search(code)):
        return [event.kind.replace("_", " ")]
    command = command_match[0].upper()[:_MAX_NAME_LENGTH]
    if event.row:
        return [_truncate_name(event.row, _MAX_ROW_LENGTH), command]
    if not (target := _TABLE.search(code) or _FUNCTION.search(code)):
        return [command]
    return [f"{command} {_truncate_name(target[1])}", command]


def _remove_comments_and_strings(sql: str) -> str:
    fragments = []
    with suppress(Mistake):  # A result that a caller sends back may have an unterminated quote.
        for kind, text, _ in iter_lexemes(sql):
            fragments.append(" " if kind in (LexemeKind.COMMENT, LexemeKind.STRING) else text)
    return "".join(fragments)


def _truncate_name(name: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    return name if len(name) <= max_length else f"{name[:max_length]}…"
