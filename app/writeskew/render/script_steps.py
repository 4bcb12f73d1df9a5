"""A script as sessions and steps, for a person at psql and for isolationtester alike.

Each actor has a session, and a control session takes no part in the race. No timer can be made to
fire between two given steps, so the control session cancels the statement instead.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from textwrap import wrap
from typing import NamedTuple

from writeskew.errors import WriteskewError
from writeskew.render.statement_text import format_statement_result
from writeskew.text_format import escape_text
from writeskew.trace.events import Event, EventKind
from writeskew.trace.script import Script
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE, QUERY_CANCELED
from writeskew.trace.statement_result import StatementResult

CONTROL_SESSION = 0
LINE_LENGTH = 100

_TIMER_SQLSTATES = (DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE, QUERY_CANCELED)
_EXPECT_BLOCKED = "it blocks"
_RESET_STATEMENTS = ("RESET ROLE", "RESET ALL")
"""A schema may leave settings behind, as pg_dump leaves an empty search_path."""
_DISCARD_ALL = "DISCARD ALL"
_CYCLE_NOTE = (
    "Sessions wait for each other here. The server's own deadlock check is put off, as its victim "
    "would depend on the pace of the steps. That takes a superuser, or "
    "GRANT SET ON PARAMETER deadlock_timeout."
)


class UnscriptableError(WriteskewError):
    """The requested script format cannot reproduce this trace. The message says why."""


class ScriptSession(NamedTuple):
    name: str
    description: str
    setup: list[str]
    ends_in_transaction: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} ({self.description})" if self.description else self.name


class ScriptStep(NamedTuple):
    session_index: int
    description: str
    sql: str
    """Empty where the session's blocked statement returns."""
    expected_result: str


class ScriptPlan:
    """The notes, set-up, sessions and steps that reproduce `script`."""

    def __init__(self, script: Script) -> None:
        self._script = script
        trace = script.trace
        self._session_indexes = {
            actor: index for index, actor in enumerate(trace.actors, CONTROL_SESSION + 1)
        }
        self._blocked_actors: set[int] = set()
        self._cancelled_actors: set[int] = set()
        # A hash and not a random value, since the same request must give the same bytes.
        self._digest = sha256(ascii([script.setup, trace.events]).encode()).hexdigest()[:12]
        self._has_cycle = script.has_cycle or any(map(_is_deadlock_victim, trace.events))

        summary = " ".join([trace.headline, trace.explanation, *trace.notes])
        self.notes = [summary, *script.notes, *([_CYCLE_NOTE] if self._has_cycle else [])]
        self.setup = [*script.setup, *(() if script.leaves_no_setting else _RESET_STATEMENTS)]
        self.steps = [step for event in trace.events for step in self._convert_event(event)]
        self.steps += [
            ScriptStep(CONTROL_SESSION, description, sql, format_statement_result(result))
            for description, sql, result in script.final_queries
        ]
        if self._blocked_actors:
            reason = "Nothing else would end the waiting."
            self.steps.append(self._build_cancel_step(reason, *self._blocked_actors))
        if script.leaves_no_setting:
            self.steps = list(map(self._add_local_settings, self.steps))
        control = ScriptSession("control", "it takes no part in the race", [])
        self.sessions = [control, *map(self._build_session, trace.actors)]
        self.steps = list(self._restore_settings(self.steps))

    def _convert_event(self, event: Event) -> Iterator[ScriptStep]:
        actor, result = event.actor, event.result or StatementResult()
        index, name = self._session_indexes[actor], self._script.trace.actors[actor].name
        description = event.message or (f"{name}, line {event.line}." if event.line else f"{name}.")
        needs_cancel = event.timed_out or _is_deadlock_victim(event)
        if event.kind is EventKind.EFFECT:  # Outside the transaction, no rollback undoes it.
            yield ScriptStep(
                CONTROL_SESSION, description, event.sql, format_statement_result(result)
            )
            return
        if event.kind is EventKind.CRASH:
            yield from self._convert_crash(event)
            return
        if actor not in self._blocked_actors:
            if not event.sql:
                return
            if event.kind is not EventKind.WAIT and not needs_cancel:
                yield ScriptStep(index, description, event.sql, format_statement_result(result))
                return
            self._blocked_actors.add(actor)
            yield ScriptStep(index, description, event.sql, _EXPECT_BLOCKED)
        if event.kind is EventKind.WAIT:
            return
        self._blocked_actors.remove(actor)
        if needs_cancel and result.sqlstate not in _TIMER_SQLSTATES:
            reason = f"{name} has waited too long. A function handles the cancel."
            yield self._build_cancel_step(reason, actor)
        elif needs_cancel:
            cause = (
                "is the deadlock's victim" if _is_deadlock_victim(event) else "has waited too long"
            )
            reason = f"{name} {cause}. A cancel stands in for {result.sqlstate}."
            yield self._build_cancel_step(reason, actor)
            result = StatementResult(sqlstate=QUERY_CANCELED)
        yield ScriptStep(index, description, "", format_statement_result(result))

    def _convert_crash(self, event: Event) -> Iterator[ScriptStep]:
        """Yield steps that reset the session, since isolationtester cannot reconnect."""
        index = self._session_indexes[event.actor]
        if event.actor in self._blocked_actors:
            self._blocked_actors.remove(event.actor)
            yield self._build_cancel_step("A cancel ends the lost connection's wait.", event.actor)
            canceled = format_statement_result(StatementResult(sqlstate=QUERY_CANCELED))
            yield ScriptStep(index, "The wait ends.", "", canceled)
        description = f"{event.message} A rollback and a reset stand in for a new connection."
        yield ScriptStep(index, description, "ROLLBACK", "no error")
        yield ScriptStep(index, "Reset the session.", _DISCARD_ALL, "no error")

    def _restore_settings(self, steps: Iterable[ScriptStep]) -> Iterator[ScriptStep]:
        """Yield `steps`, and repeat a session's set-up after each reset of it."""
        for step in steps:
            yield step
            if step.sql == _DISCARD_ALL and (setup := self.sessions[step.session_index].setup):
                yield step._replace(description="Repeat its set-up.", sql=";\n".join(setup))

    def _build_cancel_step(self, description: str, *actors: int) -> ScriptStep:
        self._cancelled_actors.update(actors)
        names = ", ".join(sorted(map(self._format_application_name, actors)))
        sql = (
            "SELECT bool_and(pg_cancel_backend(pid)) AS cancelled FROM pg_stat_activity "
            f"WHERE datname = current_database() AND application_name IN ({names})"
        )
        return ScriptStep(CONTROL_SESSION, description, sql, "cancelled = t")

    def _format_application_name(self, actor: int) -> str:
        return f"'writeskew_{self._digest}_{self._session_indexes[actor]}'"

    def _list_settings(self, actor: int) -> list[str]:
        settings = ["deadlock_timeout = '1d'"] if self._has_cycle else []
        if actor in self._cancelled_actors:
            settings.append(f"application_name = {self._format_application_name(actor)}")
        return settings

    def _add_local_settings(self, step: ScriptStep) -> ScriptStep:
        if not step.sql.startswith("BEGIN"):
            return step
        indexes = self._session_indexes.items()
        (actor,) = (actor for actor, index in indexes if index == step.session_index)
        settings = [f"SET LOCAL {setting}" for setting in self._list_settings(actor)]
        return step._replace(sql=";\n".join([step.sql, *settings]))

    def _build_session(self, actor: int) -> ScriptSession:
        trace = self._script.trace
        setup = [*self._script.actor_setup.get(actor, ())]
        if not self._script.leaves_no_setting:
            setup += [f"SET {setting}" for setting in self._list_settings(actor)]
        is_in_transaction = False
        for event in (event for event in trace.events if event.actor == actor):
            if event.result and event.result.tag in ("BEGIN", "START TRANSACTION"):
                is_in_transaction = True
            elif event.kind in (EventKind.COMMIT, EventKind.ROLLBACK, EventKind.CRASH):
                is_in_transaction = False
        name, description = trace.actors[actor].name, trace.actors[actor].description
        return ScriptSession(name, description, setup, is_in_transaction)


def format_comment(marker: str, *paragraphs: str) -> str:
    """Return `paragraphs` as lines that begin with `marker`. No character can end the comment."""
    width = LINE_LENGTH - len(f"{marker} ")
    wrapped = (wrap(escape_text(text), width, break_on_hyphens=False) for text in paragraphs)
    blocks = ("\n".join(f"{marker} {line}" for line in lines) for lines in wrapped)
    return f"\n{marker}\n".join(blocks)


def has_copy_rows(sql: str) -> bool:
    """Return whether `sql` is a COPY followed by its rows."""
    return sql.rstrip().endswith("\n\\.")


def terminate_statement(sql: str) -> str:
    """Return `sql` with a final semicolon, on a new line if it would fall inside a comment."""
    sql = sql.strip()
    if has_copy_rows(sql):
        return sql
    if "--" in sql.rpartition("\n")[2]:
        return f"{sql}\n;"
    return f"{sql.removesuffix(';')};"


def _is_deadlock_victim(event: Event) -> bool:
    return event.result is not None and event.result.sqlstate == DEADLOCK_DETECTED
