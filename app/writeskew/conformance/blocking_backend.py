"""One run on a blocking connection, driven by the simulator's state machine."""

from typing import cast

from writeskew.conformance.statement_binding import (
    StatementBinder,
    require_success,
    to_model_result,
)
from writeskew.conformance.temporary_schema import UNLIMITED_SECONDS
from writeskew.json_object import Json
from writeskew.model.engine.state import WAIT, Blocked, ResultOrSqlstate, SqlError
from writeskew.model.guards.statement import GuardStatement, ReadStatement
from writeskew.model.simulation.run import WAITING, Run
from writeskew.model.simulation.sql import build_begin_sql, build_standalone_sql
from writeskew.model.simulation.state_machine import DatabaseBackend, StateMachine
from writeskew.postgres.connection import Connection
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE
from writeskew.trace.statement_result import StatementResult

MAX_REPORTED_ROWS = 20


class BlockingBackend:
    """Replaces the model database. The run's program must come from `route_to_backend`."""

    def __init__(
        self, run: Run, connection: Connection, binder: StatementBinder, timers_ms: dict[str, int]
    ) -> None:
        self.run = run
        self.pid = connection.pid
        self.machine = StateMachine(
            binder.scenario, cast(DatabaseBackend, self), lambda event: None
        )
        self.statements: list[Json] = []
        """Each statement sent, except for settings, with the server's result."""
        self._connection = connection
        self._binder = binder
        self._timers_ms = timers_ms

    @property
    def sqlstates(self) -> list[str]:
        return [sent["sqlstate"] for sent in self.statements if sent["sqlstate"]]

    def step(self) -> int | None:
        """Execute one step, and return the delay in ms before the next, or None when done."""
        delay = self.machine.step(self.run)
        if self.run.stage == WAITING:
            return self.machine.interrupt(self.run, LOCK_NOT_AVAILABLE)
        return delay

    def read(self, read_statement: ReadStatement, run: Run) -> tuple[int, int]:
        reads = [
            self._binder.bind(sql, run)
            for sql in (read_statement.sql, *read_statement.setup_statements)
        ]
        result, *_ = [self._send(sql, build_standalone_sql(sql)) for sql in reads]
        return self._binder.parse_read_result(run, result)

    def execute(self, statement: GuardStatement, run: Run) -> int | Blocked:
        """Execute `statement`. Return WAIT only for a wait that lock_timeout has ended."""
        if not self._connection.in_transaction:
            self._send(run.program.begin_sql, build_begin_sql(run.program, **self._timers_ms))
        if not statement.sql:
            return 1
        try:
            return to_model_result(statement, self._send(self._binder.bind(statement.sql, run)))
        except SqlError as error:
            # NOWAIT has the same SQLSTATE as a lock timeout, but is not raised by an interrupt.
            is_interrupt = self._connection.get_error_routine() == "ProcessInterrupts"
            if error.sqlstate == LOCK_NOT_AVAILABLE and is_interrupt:
                return WAIT
            raise

    def commit(self, run: Run) -> ResultOrSqlstate:
        """Commit, and return 0 or a SQLSTATE. A trial counts the rows only once, at its end."""
        try:
            self._send("COMMIT")
        except SqlError as error:
            return error.sqlstate
        return 0

    def rollback(self, run: Run) -> None:
        if self._connection.in_transaction:
            self._send("ROLLBACK")

    def unlock(self, run: Run) -> int:
        self._send(self._binder.bind(run.program.release_sql, run))
        return 1

    def find_blocker(self, run: Run) -> None:
        return None

    def _send(self, sql: str, sql_with_settings: str = "") -> StatementResult:
        self._connection.send(sql_with_settings or sql)
        result = self._connection.wait(UNLIMITED_SECONDS)
        self.statements.append(
            {
                "sql": sql,
                "row_count": result.row_count,
                "rows": [
                    list(row) for row in self._connection.get_typed_rows()[:MAX_REPORTED_ROWS]
                ],
                "sqlstate": result.sqlstate,
            }
        )
        return require_success(result)
