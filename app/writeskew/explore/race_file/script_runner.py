"""A session of a race file as a program: its script, and what its options make of an error."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from writeskew.errors import Mistake
from writeskew.explore.dependence.profile import Feature
from writeskew.explore.race_file import psql_interpreter
from writeskew.explore.race_file.denylist import check_statement
from writeskew.explore.race_file.parser import SessionScript
from writeskew.explore.race_file.psql_interpreter import SYNTAX_ERROR, PsqlInterpreter
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.program import (
    MAX_RESULT_ROWS,
    Backend,
    ConnectionLostError,
    FaultModel,
    Outcome,
    Statement,
    Steps,
)
from writeskew.explore.runtime.step_protocol import UNLOCK_ALL, StepProtocol
from writeskew.postgres.connection import Connection, ConnectionClosedError
from writeskew.sql.lexer import ScriptToken, TokenKind
from writeskew.sql.scanner import LexemeKind, iter_lexemes
from writeskew.sql.statement_kind import StatementKind
from writeskew.trace.events import Event, EventKind
from writeskew.trace.statement_result import StatementResult

MAX_RETRIES = 3

_READS_COPY = re.compile(r""":['"{?]*copy\b""")
"""It also matches inside strings, which can become a variable's value."""
_RESET_SESSION = (
    "CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP"
)
"""As DISCARD ALL does, but it keeps the plans, which would be slow to make again."""
_STATELESS_KINDS = set(StatementKind) - {
    StatementKind.SETTING,
    StatementKind.UTILITY,
    StatementKind.DEFINITION,
}

_MAY_LOCK_SESSION = Feature.TAKES_SESSION_LOCK | Feature.HAS_UNKNOWN_SQL

_UNKNOWN_NAME = ("42", "3F000")
"""The class of syntax errors and access rules, and a schema that does not exist."""
_RUNTIME_ERRORS = ("42501", "42P04", "42P06", "42P07", "42701", "42710", "42723")
"""Of that class: a privilege or a row's policy refuses, or another session has made the object."""


class ConnectionTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.fileno, self.take_notices = connection.fileno, connection.take_notices

    @property
    def pid(self) -> int:
        return self._connection.pid

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @property
    def in_failed_transaction(self) -> bool:
        return self._connection.in_failed_transaction

    def send(self, sql: str, request: Any) -> None:
        self._connection.send(sql)

    def send_pipeline(self, statements: Sequence[str]) -> None:
        self._connection.send_pipeline(statements)

    def receive(self) -> StatementResult | None:
        return self._connection.receive(MAX_RESULT_ROWS)

    def wait_for_result(self) -> StatementResult:
        return self._connection.wait(max_rows=MAX_RESULT_ROWS)


class ScriptProgram:
    """The copy with `copy_number` of `script`. `variables` are as the set-up has left them."""

    def __init__(
        self,
        script: SessionScript,
        copy_number: int,
        variables: Mapping[str, str],
        environment: Environment,
    ) -> None:
        text = " ".join([*map(_remove_comments, script.tokens), *variables.values()])
        # Copies that count as symmetric are not told their numbers, so they cannot differ.
        is_numbered = script.copies == 1 or bool(_READS_COPY.search(text))
        own_variables = {"copy": str(copy_number)} if is_numbered else {}
        self.name = script.name if script.copies == 1 else f"{script.name} {copy_number}"
        self.symmetry_class = (script.name, *own_variables.values())
        self.fault_model = FaultModel(script.crashes, script.name, script.max_stall_seconds)
        self.script = script
        self.executed_tokens: set[int] = set()
        """The index of the first token of each statement that it has sent, in any execution."""
        self._variables = {**variables, **own_variables}
        self._environment = environment
        self._connection = environment.database.connect()
        self._backend = Backend(ConnectionTransport(self._connection))
        self._needs_reset = True
        self._stateful_statements: list[str] = []
        self._position: Hashable = ()

    def run(self, protocol: StepProtocol) -> Steps[Outcome]:
        """After a crash, start again from the first line."""
        self._has_committed = False
        while True:
            self._reset_connection()
            try:
                outcome = yield from self._run_attempts(protocol)
                self._position = ("ended", outcome.has_aborted)
                protocol.log.flush_events()
                yield from protocol.release_session_locks(self._backend)
            except ConnectionLostError:
                continue
            return outcome

    def abandon(self) -> None:
        backend = self._backend
        try:
            if self._connection.in_transaction:
                self._connection.run("ROLLBACK")
            if backend.may_hold_session_locks or backend.transaction.features & _MAY_LOCK_SESSION:
                self._connection.run(UNLOCK_ALL)
        except ConnectionClosedError:
            self._connection.close()
            self._connection.open()
            self._needs_reset = True
        self._backend = Backend(backend.transport, settings=backend.settings)

    def close(self) -> None:
        self._environment.database.disconnect(self._connection)

    def can_handle(self, sqlstate: str) -> bool:
        return sqlstate in self.script.retry | self.script.allow | self.script.catch

    def get_state(self) -> Hashable:
        return self._position, *self._stateful_statements

    def advance_clock(self, seconds: float) -> None:
        """Do nothing, as a script has no clock of its own."""

    def _reset_connection(self) -> None:
        environment, connection = self._environment, self._connection
        features = environment.workload.features
        # Once a custom setting has been set, only a new connection is without it again.
        is_reopened = Feature.PROBES_SETTINGS in features
        if is_reopened:
            environment.gate.disable(connection.pid)
            connection.close()
            connection.open()
        is_stateful = features & (Feature.USES_SESSION_STATE | Feature.CHANGES_SCHEMA)
        is_copied = not environment.restorer.undoes_only_rows
        if (
            self._needs_reset
            or self._stateful_statements
            or is_stateful
            or is_reopened
            or is_copied
        ):
            settings = connection.timeout_resets + get_session_settings(
                environment.options.isolation
            )
            connection.run(";".join([_RESET_SESSION, "DISCARD SEQUENCES", *settings]))
            self._backend.settings.clear()
        elif environment.workload.catalog.has_cached_sequences:
            connection.run("DISCARD SEQUENCES")
        self._needs_reset, self._stateful_statements = False, []

    def _run_attempts(self, protocol: StepProtocol) -> Steps[Outcome]:
        script = self.script
        for attempt in range(MAX_RETRIES + 1):
            error = yield from self._run_attempt(protocol, attempt)
            if error is None:
                return Outcome()
            yield from protocol.roll_back(self._backend)
            sqlstate = error.result and error.result.sqlstate
            if sqlstate not in script.retry or attempt == MAX_RETRIES:
                break
            message = f"Starts again: attempt {attempt + 2}."
            retry = Event(
                0, error.actor, EventKind.RETRY, None, message, file=error.file, line=error.line
            )
            protocol.log.record_event(retry)
        if sqlstate in script.retry | script.allow:
            return Outcome(has_aborted=not self._has_committed)
        return Outcome(failure=error)

    def _run_attempt(self, protocol: StepProtocol, attempt: int) -> Steps[Event | None]:
        """Return the error that ends the attempt, if the script does not catch it."""
        psql = PsqlInterpreter(self.script.tokens, self._variables)
        opening = None
        for statement in psql.iter_statements():
            if statement.literal_prefix_length is not None:
                check_statement(statement, may_change_roles=False)
            self._position = (attempt, statement, self._has_committed, *psql.variables.items())
            opening = opening if self._connection.in_transaction else statement
            error = yield from self._run_statement(protocol, psql, statement)
            if error and error.result and error.result.sqlstate not in self.script.catch:
                self._check_for_mistake(psql, statement, error.result)
                return error
        if opening and self._connection.in_transaction:
            raise Mistake(
                opening.location,
                f"The session {self.script.name} can end inside the transaction that begins here. "
                "End it with COMMIT or ROLLBACK in every branch.",
            )
        return None

    def _run_statement(
        self,
        protocol: StepProtocol,
        psql: PsqlInterpreter,
        statement: psql_interpreter.ScriptStatement,
    ) -> Steps[Event | None]:
        """Return the event of its error, if it has one."""
        result = yield from protocol.execute(
            self._backend, Statement(statement.sql, statement.location)
        )
        self.executed_tokens.add(statement.first_token)
        if self._environment.workload.get_profile(statement.sql).kind not in _STATELESS_KINDS:
            self._stateful_statements.append(statement.sql)
        commit = yield from protocol.end_implicit_transaction(self._backend)
        self._has_committed |= "COMMIT" in (result.tag, commit.tag)
        result = commit if commit.sqlstate else result
        outcome = psql.apply_result(statement, result)
        if not outcome.sqlstate:
            return None
        file, line = statement.location
        error = Event(0, protocol.index, EventKind.ERROR, file=file, line=line, result=outcome)
        if outcome is not result:  # The statement succeeded, but its \gset failed.
            protocol.log.record_event(error)
        return replace(error, sql=statement.sql)

    def _check_for_mistake(
        self,
        psql: PsqlInterpreter,
        statement: psql_interpreter.ScriptStatement,
        error: StatementResult,
    ) -> None:
        """Raise Mistake if `error` tells of the file, and not of the race."""
        sqlstate = str(error.sqlstate)
        if sqlstate in self.script.retry | self.script.allow:
            return
        is_unknown_name = sqlstate.startswith(_UNKNOWN_NAME) and sqlstate not in _RUNTIME_ERRORS
        # If a session changes the schema, a missing table is a fault of the race.
        schema_is_fixed = self._environment.restorer.undoes_only_rows
        if sqlstate == SYNTAX_ERROR or (is_unknown_name and schema_is_fixed):
            raise psql.build_input_error(statement, error)


def get_session_settings(isolation: str | None) -> list[str]:
    return [f"SET default_transaction_isolation = '{isolation}'"] if isolation else []


def _remove_comments(token: ScriptToken) -> str:
    if token.kind is not TokenKind.SQL:
        return token.text
    return "".join(text for kind, text, _ in iter_lexemes(token.text) if kind != LexemeKind.COMMENT)
