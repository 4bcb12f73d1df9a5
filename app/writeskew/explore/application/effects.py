"""`Sandbox.record_effect` and `Sandbox.effects`."""

import asyncio
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

import psycopg
from psycopg.rows import args_row

from writeskew.errors import Mistake
from writeskew.explore.application.call_stack import find_call_site, iter_stack
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.runner import SandboxState
from writeskew.explore.runtime.program import Statement
from writeskew.sql.tokens import quote_literal
from writeskew.trace.source_location import SourceLocation

_EFFECTS_QUERY = "SELECT name, key, session FROM writeskew.effects ORDER BY id"


class RecordedEffect(NamedTuple):
    name: str
    key: str | None
    session: str


def queue_effect(registry: ConnectionRegistry, name: str, key: object, caller: FrameType) -> None:
    """Make the effect the running session's next step."""
    arguments = [name] if key is None else [name, key]
    literals = ", ".join(quote_literal(str(argument)) for argument in arguments)
    location, sent_from = find_call_site(iter_stack(caller))
    sql = f"SELECT writeskew.record_effect({literals})"
    registry.effects.add_statement(
        Statement(sql, location or SourceLocation(""), sent_from=sent_from)
    )


def read_effects(registry: ConnectionRegistry, sandbox: SandboxState) -> list[RecordedEffect]:
    """Read them directly for a rule. For a callable, the read is a step like any other query."""
    if registry.is_running_rule:
        registry.effect_read_count += 1
        rows = sandbox.connection.run(_EFFECTS_QUERY)
        return [RecordedEffect(str(name), key, str(session)) for name, key, session in rows]
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is registry.loop:
            cause = f"A coroutine must not block on it. Send this query instead: {_EFFECTS_QUERY}"
            raise Mistake(SourceLocation("sandbox.effects"), cause)
    with psycopg.connect(
        sandbox.url, autocommit=True, row_factory=args_row(RecordedEffect)
    ) as connection:
        return connection.execute(_EFFECTS_QUERY).fetchall()
