"""The events of one session in one execution, for the trace and for each step's signature."""

from collections.abc import Hashable
from dataclasses import replace

from writeskew.explore.runtime.execution_context import ExecutionContext
from writeskew.explore.runtime.program import (
    Backend,
    Statement,
)
from writeskew.sql.statement_kind import (
    StatementKind,
)
from writeskew.trace.events import Event, EventKind
from writeskew.trace.statement_result import StatementResult

_EVENT_KINDS = {
    "BEGIN": EventKind.BEGIN,
    "START TRANSACTION": EventKind.BEGIN,
    "COMMIT": EventKind.COMMIT,
    "ROLLBACK": EventKind.ROLLBACK,
}
_SHOWN_IN_APPLICATIONS = (StatementKind.BEGIN, StatementKind.SAVEPOINT, StatementKind.SETTING)


class EventLog:
    """Of the session with that `index`. The executor empties it after each transition."""

    def __init__(self, index: int, context: ExecutionContext) -> None:
        self.events: list[Event] = []
        self.signature: list[Hashable] = []
        """What the session's steps have led to."""
        self._index = index
        self._context = context
        self._last_step = Statement("")

    def create_event(self, statement: Statement, message: str = "") -> Event:
        file, line = statement.location
        sql = statement.display_sql or statement.sql
        return Event(
            0,
            self._index,
            EventKind.STATEMENT,
            message=message,
            sql=sql,
            file=file,
            line=line,
            sent_from=statement.sent_from,
        )

    def start_step(self, statement: Statement) -> None:
        """Attribute the following faults and injected statements to the line of `statement`."""
        if statement.location.line:
            self._last_step = statement

    def create_injected_statement(self, sql: str) -> Statement:
        return Statement(sql, self._last_step.location, sent_from=self._last_step.sent_from)

    def record_event(self, event: Event, *signature: Hashable) -> None:
        """Show `event` after any that are still deferred, and add `signature` to the step's."""
        self.flush_events()
        self.events.append(event)
        self.signature += signature

    def record_fault(self, kind: EventKind, message: str) -> None:
        file, line = self._last_step.location
        self.events.append(Event(0, self._index, kind, None, message, file=file, line=line or 1))

    def defer_event(self, backend: Backend, event: Event, kind: StatementKind) -> None:
        """Show `event`, which is no step, with the next step. Leave out a driver's own."""
        is_own = backend.transport.in_transaction and kind in _SHOWN_IN_APPLICATIONS
        if is_own or not self._context.workload.is_application:
            backend.deferred_events.append(event)

    def flush_events(self) -> None:
        for backend in self._context.find_backends(self._index):
            self.events += (replace(each, actor=self._index) for each in backend.deferred_events)
            backend.deferred_events.clear()

    def take_events(self) -> tuple[list[Event], list[Hashable]]:
        """Return and forget the events and the signature."""
        taken = self.events, self.signature
        self.events, self.signature = [], []
        return taken


def attach_result(event: Event, result: StatementResult) -> Event:
    """Return the `event` of a statement that has ended with `result`."""
    kind = EventKind.ERROR if result.sqlstate else _EVENT_KINDS.get(result.tag, EventKind.STATEMENT)
    return replace(event, kind=kind, result=result)
