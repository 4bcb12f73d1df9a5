"""A model database that records the SQL that a client would send, and each result."""

from collections.abc import Iterator
from typing import NamedTuple

from writeskew.limits import MAX_EVENTS
from writeskew.model.engine import deadlock
from writeskew.model.engine.database import ModelDatabase
from writeskew.model.engine.state import WAIT, Blocked, ModelSession, ResultOrSqlstate, SqlError
from writeskew.model.guards.statement import GuardStatement, ReadStatement
from writeskew.model.scenario import BACK_OFFICE_NUMBER, Action, Scenario, ScheduleEntry
from writeskew.model.simulation import sql
from writeskew.model.simulation.backend_adapter import route_to_backend
from writeskew.model.simulation.event_loop import EventLoop
from writeskew.model.simulation.outcomes import OUTCOME_BY_SQLSTATE
from writeskew.model.simulation.run import READ, Run
from writeskew.model.simulation.state_machine import WORK_PER_EVENT, WaiterChooser
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE
from writeskew.trace.statement_result import StatementResult

NO_ERROR = StatementResult()

# Only the server knows the credits' ids, so a table stores what each run's first read returned.
CREATE_FIRST_READS = (
    f"CREATE TABLE {sql.FIRST_READS_TABLE} (run integer PRIMARY KEY, versions text[])"
)
_STORE_ROW_VERSIONS = f"""\
WITH first_read AS ({{}}),
kept AS (INSERT INTO {sql.FIRST_READS_TABLE} SELECT :run, row_versions FROM first_read
  ON CONFLICT (run) DO UPDATE SET versions = excluded.versions)
SELECT * FROM first_read"""
_ROW_VERSIONS = f"(SELECT versions FROM {sql.FIRST_READS_TABLE} WHERE run = {{}})::text[]"


class RecordedStatement(NamedTuple):
    """One statement of a run, and its result."""

    transition_index: int
    """The index of the transition that caused it."""
    run: int
    sql: str
    """Empty if nothing is sent, and a blocked statement receives its result."""
    result: StatementResult | None
    """None if the statement blocks."""
    message: str
    ended_by_timer: bool = False


class RecordingDatabase(ModelDatabase):
    """Simulates `scenario` on construction. `choose` is passed to the event loop."""

    def __init__(
        self, scenario: Scenario, lock_space: int, choose: WaiterChooser | None = None
    ) -> None:
        self.workload = ScenarioWorkload(scenario, adapt=route_to_backend)
        work = MAX_EVENTS * WORK_PER_EVENT
        super().__init__(self.workload.create_database(work).data, work)
        self.statements: list[RecordedStatement] = []
        self.transitions: list[ScheduleEntry] = []
        self.overtaken_until: dict[int, int] = {}
        """For each transition overtaken by another waiter, the transition that ended its wait."""
        self.has_cycle = False
        """The wait-for graph has a cycle at some point, which a deadlock check would find."""
        self.reorders_queue = False

        self._constants = sql.get_scenario_parameters(scenario, lock_space)
        self._in_transaction: set[int] = set()
        self._failed: set[int] = set()
        self._victims: set[int] = set()
        self._blocked_since: dict[int, int] = {}
        self._contended_since: dict[int, int] = {}
        EventLoop(self.workload, self, choose).run()

    def read(self, read_statement: ReadStatement, run: Run) -> tuple[int, int]:
        message = "reads again, as what it had read is stale."
        if run.stage == READ:
            message = "reads committed data, outside any transaction."
            self._record_transition(run)
        read_result = read_statement.effect(self, run)
        result = _build_row_result(
            **self.workload.scenario.race.build_read_columns(read_result, run.program.binds_version)
        )
        stores_row_versions = "check_versions" in run.program.step_kinds
        self._record_statement(
            run,
            _STORE_ROW_VERSIONS.format(read_statement.sql)
            if stores_row_versions
            else read_statement.sql,
            result,
            message,
        )
        for setup_sql in read_statement.setup_statements:
            self._record_statement(
                run,
                setup_sql,
                StatementResult(row_count=0),
                "makes sure that the quota row exists.",
            )
        return read_result

    def execute(self, statement: GuardStatement, run: Run) -> int | Blocked:
        is_new = run.number not in self._blocked_since
        if is_new:
            self._record_transition(run)
        if run.number not in self._in_transaction:
            self._in_transaction.add(run.number)
            self._record_statement(
                run, sql.build_begin_sql(run.program), NO_ERROR, f"begins attempt {run.attempts}."
            )
        text = statement.sql if is_new else ""
        try:
            value = statement.effect(self, run)
        except SqlError as error:
            self._record_error(run, text, error.sqlstate)
            raise
        if value is WAIT:
            self.has_cycle = self.has_cycle or deadlock.can_reach_cycle(self, run.number)
            if is_new:
                self._blocked_since[run.number] = len(self.transitions) - 1
                self._record_statement(run, text, None, "has to wait for a lock.")
        elif statement.sql:
            message = (
                statement.message
                if value in statement.passing_results
                else statement.refusal_message
            )
            self._record_statement(
                run, text, _build_result(statement, value), message.replace("{value}", str(value))
            )
        return value

    def commit(self, session: ModelSession) -> ResultOrSqlstate:
        run = self._to_run(session)
        self._record_transition(run)
        self._in_transaction.remove(run.number)
        result = super().commit(run)
        if isinstance(result, str):
            self._record_error(run, "COMMIT", result)
        else:
            self._record_statement(run, "COMMIT", NO_ERROR, "commits.")
        return result

    def rollback(self, session: ModelSession) -> None:
        run = self._to_run(session)
        message = "rolls back."
        if run.number in self._blocked_since:
            self._record_timer_expiry(run)
        elif run.number not in self._failed:
            self._record_transition(run)
            message = f"rolls back with {run.refusal}."
        if run.number in self._in_transaction:
            self._record_statement(run, "ROLLBACK", NO_ERROR, message)
        for runs in (self._in_transaction, self._failed, self._victims):
            runs.discard(run.number)
        super().rollback(run)

    def unlock(self, session: ModelSession) -> int:
        run = self._to_run(session)
        if (
            run.number not in self._in_transaction
        ):  # Otherwise it is a statement, and is recorded as one.
            self._record_statement(
                run, run.program.release_sql, NO_ERROR, "lets go of its session lock, if any."
            )
        return super().unlock(run)

    def iter_woken_waiters(self) -> Iterator[int]:
        waiters = list(super().iter_woken_waiters())
        self.charge(len(waiters))
        for number in waiters if len(waiters) > 1 else ():
            self._contended_since.setdefault(number, len(self.transitions) - 1)
        return iter(waiters)

    def is_deadlocked(self, session: ModelSession) -> bool:
        queues = {tag: queue.copy() for tag, queue in self.queues.items()}
        is_victim = super().is_deadlocked(session)
        self.reorders_queue = self.reorders_queue or queues != self.queues
        if is_victim:
            self._victims.add(session.number)
        return is_victim

    def _record_timer_expiry(self, run: Run) -> None:
        if run.number in self._victims:
            self._record_transition(run, "deadlock")
            sqlstate, message = DEADLOCK_DETECTED, "finds a deadlock and is its victim."
        else:
            self._record_transition(run, "lock_timeout")
            sqlstate, message = LOCK_NOT_AVAILABLE, "reaches its lock_timeout."
        self._record_statement(
            run, "", StatementResult(sqlstate=sqlstate), message, ended_by_timer=True
        )

    def _record_error(self, run: Run, text: str, sqlstate: str) -> None:
        self._failed.add(run.number)
        self._record_statement(
            run,
            text,
            StatementResult(sqlstate=sqlstate),
            f"fails with {OUTCOME_BY_SQLSTATE[sqlstate]}.",
        )

    def _record_transition(self, run: Run, action: Action = "step") -> None:
        self.transitions.append(
            ScheduleEntry(BACK_OFFICE_NUMBER if run.is_back_office else run.number, action)
        )

    def _record_statement(
        self,
        run: Run,
        template: str,
        result: StatementResult | None,
        message: str,
        ended_by_timer: bool = False,
    ) -> None:
        transition_index = len(self.transitions) - 1
        values = self._constants | sql.get_run_parameters(self.workload.scenario, run)
        values |= {"run": run.number, "row_versions": _ROW_VERSIONS.format(run.number)}
        text = sql.bind_parameters(template, values)
        self.statements.append(
            RecordedStatement(transition_index, run.number, text, result, message, ended_by_timer)
        )
        if not template:
            sent_index = self._blocked_since.pop(run.number)
            if self._contended_since.pop(run.number, transition_index) != transition_index:
                self.overtaken_until[sent_index] = transition_index

    def _to_run(self, session: ModelSession) -> Run:
        assert isinstance(session, Run)
        return session


def _build_result(statement: GuardStatement, value: int) -> StatementResult:
    if statement.returns_value and statement.kind == "count":
        return _build_row_result(count=value)
    if statement.returns_value:
        return StatementResult(rows=(("true" if value else "false",),))
    return NO_ERROR if statement.step.step == "lock_table" else StatementResult(row_count=value)


def _build_row_result(**values: int | str) -> StatementResult:
    return StatementResult(columns=tuple(values), rows=(tuple(map(str, values.values())),))
