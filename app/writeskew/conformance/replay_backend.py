"""A real server as the backend of the simulator's event loop and state machine.

A statement is sent asynchronously, and the lock monitor then determines whether it is blocked. This
module does not consult the model, and does not infer blocking from a delay.

The server's timers use real time and the simulation's are virtual, so the server's are postponed.
When a virtual timer fires, the server's wait-for graph decides whether there is a deadlock, and a
query cancellation emulates the 40P01 or 55P03.

One behavior cannot be emulated: the server's deadlock check resolves some cycles by reordering a
lock queue. Only a statement whose check must do that gets a real timer.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import cast

from writeskew.conformance import count_required_connections
from writeskew.conformance.statement_binding import (
    StatementBinder,
    require_success,
    to_model_result,
)
from writeskew.conformance.temporary_schema import UNLIMITED_SECONDS, TemporarySchema
from writeskew.errors import WriteskewError
from writeskew.model.engine.state import WAIT, Blocked, ModelSession, ResultOrSqlstate, SqlError
from writeskew.model.guards.statement import GuardStatement, ReadStatement
from writeskew.model.simulation import sql
from writeskew.model.simulation.run import Run
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.connection import Connection
from writeskew.trace.statement_result import StatementResult

_TIMEOUT_SECONDS = 60
"""Applies to a server that neither returns a result nor reports a lock wait."""
_POLL_INTERVAL_SECONDS = 0.02

StatementId = tuple[int, int]
"""A run number, and the 1-based index of the statement among those that the run has sent."""


class RealTimerRequiredError(WriteskewError):
    """The deadlock check of `statement` must run, but was postponed or may have run too early."""

    def __init__(self, statement: StatementId) -> None:
        self.statement = statement


class ReplayBackend:
    """Replaces the model database. The runs' programs must come from `route_to_backend`."""

    def __init__(
        self,
        schema: TemporarySchema,
        workload: ScenarioWorkload,
        real_timers_ms: Mapping[StatementId, int],
    ) -> None:
        self._monitor = schema.monitor
        self._idle_connections = schema.prepare(
            workload, count_required_connections(workload.scenario)
        )
        self._pids = {connection.pid for connection in self._idle_connections}
        self._binder = StatementBinder(workload, schema)
        self._sets_timers = schema.may_set_deadlock_timeout and workload.can_deadlock
        self._real_timers_ms = real_timers_ms

        # These are keyed by run number.
        self._connections: dict[int, Connection] = {}
        self._sent_counts: Counter[int] = Counter()
        self._in_flight: set[int] = set()
        self._requested_locks: dict[int, str | None] = {}
        self._real_timers_due: dict[int, float] = {}
        self._finished: dict[int, StatementResult] = {}

        self._last_wait_sequence = 0
        self.sessions: dict[int, ModelSession] = {}
        self.has_woken_waiters = False
        """A previously blocked statement has a result that its run has not yet consumed."""
        self.new_waits: list[int] | None = None
        """The runs whose virtual timers must restart, or None if the event loop has no timers."""

    def read(self, read_statement: ReadStatement, run: Run) -> tuple[int, int]:
        result, *_ = [
            self._execute_command(run, sql.build_standalone_sql(self._binder.bind(template, run)))
            for template in (read_statement.sql, *read_statement.setup_statements)
        ]
        return self._binder.parse_read_result(run, result)

    def execute(self, statement: GuardStatement, run: Run) -> int | Blocked:
        """Send `statement`. If it returns WAIT, a second call returns the result."""
        if run.number not in self._finished:
            if not self._get_connection(run).in_transaction:
                self._execute_command(run, sql.build_begin_sql(run.program))
            if not statement.sql:
                return 1
            self._send(run, self._binder.bind(statement.sql, run))
            if run.number in self._in_flight:
                run.wait_sequence = self._last_wait_sequence = self._last_wait_sequence + 1
                return WAIT
        result = self._finished.pop(run.number)
        self.has_woken_waiters = bool(self._finished)
        return to_model_result(statement, require_success(result))

    def commit(self, run: Run) -> ResultOrSqlstate:
        try:
            self._execute_lock_release(run, "COMMIT")
        except SqlError as error:
            return error.sqlstate
        count_sql = self._binder.bind(self._binder.scenario.race.count_sql, run)
        ((count,),) = self._monitor.connection.run(sql.build_standalone_sql(count_sql))
        return int(str(count))

    def rollback(self, run: Run) -> None:
        if run.number in self._in_flight:
            self._in_flight.remove(run.number)
            self._get_connection(run).cancel()
            self._get_connection(run).wait(_TIMEOUT_SECONDS)
        self._execute_lock_release(run, "ROLLBACK")

    def unlock(self, run: Run) -> int:
        self._execute_lock_release(run, self._binder.bind(run.program.release_sql, run))
        return 1

    def iter_woken_waiters(self) -> Iterator[int]:
        """Return the runs whose blocked statements have finished, in arrival order."""
        return iter(sorted(self._finished, key=self._get_wait_sequence))

    def dequeue_waiter(self, run: Run) -> None:
        """Do nothing, because the server wakes its own waiters."""

    def find_blocker(self, run: Run) -> int | None:
        return None

    def charge(self, work: int) -> None:
        """Do nothing, because the simulation has already enforced the work limit."""

    def is_deadlocked(self, run: Run) -> bool:
        """Return whether `run` is deadlocked. Wait for the server to resolve a soft cycle."""
        pid = self._get_connection(run).pid
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while (waits := self._monitor.get_wait_graph(self._pids)).find_cycle_members(pid):
            if waits.is_deadlocked(pid):
                return True
            if (
                self._sets_timers
                and self._get_last_statement_id(run.number) not in self._real_timers_ms
            ):
                raise RealTimerRequiredError(self._get_last_statement_id(run.number))
            if time.monotonic() > deadline:
                raise QueryTimeoutError(
                    f"The server made no deadlock check within {_TIMEOUT_SECONDS} s."
                )
            self._real_timers_due.pop(run.number, None)  # From now on, it may fire.
            time.sleep(_POLL_INTERVAL_SECONDS)
        self._wait_until_quiescent()
        return False

    def _send(self, run: Run, statement: str) -> None:
        number = run.number
        self._sent_counts[number] += 1
        self._requested_locks.pop(number, None)
        if self._sets_timers:
            timer_ms = self._real_timers_ms.get(
                self._get_last_statement_id(number), UNLIMITED_SECONDS * 1000
            )
            self._real_timers_due[number] = time.monotonic() + timer_ms / 1000
            statement = f"SET LOCAL deadlock_timeout = {timer_ms}; {statement}"
        self._get_connection(run).send(statement)
        self._in_flight.add(number)
        self._wait_until_quiescent()

    def _execute_command(self, run: Run, command: str) -> StatementResult:
        """Execute `command`, which must not wait for another run."""
        self._get_connection(run).send(command)
        return require_success(self._get_connection(run).wait(_TIMEOUT_SECONDS))

    def _execute_lock_release(self, run: Run, command: str) -> None:
        """Execute `command`, which releases locks even if it fails."""
        self._get_connection(run).send(command)
        result = self._get_connection(run).wait(_TIMEOUT_SECONDS)
        self._wait_until_quiescent()
        require_success(result)

    def _wait_until_quiescent(self) -> None:
        """Wait until every statement in flight has finished or is blocked.

        Querying the blockers of every waiter in a long queue is slow, and a waiter whose requested
        lock is unchanged has made no progress. So only three groups are checked: the statement just
        sent, each waiter whose requested lock has changed, and the first waiter for each lock and
        mode, which may now be blocked only by an unrelated backend.
        """
        previous_locks = self._requested_locks
        latest_first = sorted(self._in_flight, key=self._get_wait_sequence, reverse=True)
        first_in_queue = {
            previous_locks[number]: number for number in latest_first if number in previous_locks
        }
        unchecked = {*first_in_queue.values(), *self._in_flight.difference(previous_locks)}
        while unchecked:
            self._wait_for_result_or_block(unchecked)
            locks = self._monitor.get_requested_locks(self._pids) if self._in_flight else {}
            requested_locks = {n: locks.get(self._connections[n].pid) for n in self._in_flight}
            changed = {
                n
                for n in requested_locks.keys() - unchecked
                if requested_locks[n] != self._requested_locks[n]
            }
            unchecked = changed | {n for n in requested_locks if requested_locks[n] is None}
            self._requested_locks = requested_locks
        self.has_woken_waiters = bool(self._finished)
        if self.new_waits is not None:
            # One statement may wait for several locks in turn, and each wait has new timers.
            self.new_waits += [
                n for n in self._in_flight if self._requested_locks[n] != previous_locks.get(n)
            ]

    def _wait_for_result_or_block(self, numbers: set[int]) -> None:
        senders = {self._connections[number]: number for number in numbers}
        results, _ = self._monitor.wait_until_quiescent(
            senders, self._pids.__contains__, _TIMEOUT_SECONDS
        )
        for number in self._in_flight.intersection(self._real_timers_due):
            if time.monotonic() > self._real_timers_due[number]:
                raise RealTimerRequiredError(self._get_last_statement_id(number))
        for connection, result in results.items():
            self._in_flight.remove(senders[connection])
            self._finished[senders[connection]] = cast(StatementResult, result)

    def _get_wait_sequence(self, number: int) -> int:
        return self.sessions[number].wait_sequence

    def _get_last_statement_id(self, number: int) -> StatementId:
        return number, self._sent_counts[number]

    def _get_connection(self, run: Run) -> Connection:
        if run.number not in self._connections:
            self._connections[run.number] = self._idle_connections.pop()
        return self._connections[run.number]
