"""The state machine of a run, which the event loop, the search and the replay share.

    READ -> BEGIN -> STATEMENT ... -> END -> DONE
              ^      |       ^         |
              |      WAITING-+         |
              +-- retry, or an early commit

Each step returns the delay in ms before the run's next step, or None if it is waiting or done.
"""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any, Protocol

from writeskew.model.engine.state import WAIT, Blocked, ModelSession, ResultOrSqlstate, SqlError
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.events import EventRecord
from writeskew.model.simulation.outcomes import OUTCOME_BY_SQLSTATE, RETRYABLE_SQLSTATES
from writeskew.model.simulation.run import BEGIN, DONE, END, READ, STATEMENT, WAITING, Run
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE

type WaiterChooser = Callable[[Iterator[int]], int | None]
"""Chooses which of the woken runs continues first, or returns None if there are none."""

WORK_PER_EVENT = 12
"""Recording an event costs about as much time as this many of the engine's units of work."""


class DatabaseBackend(Protocol):
    """The model or a real server. Statements access it through their effects."""

    sessions: dict[int, ModelSession]
    has_woken_waiters: bool
    new_waits: list[int] | None

    def commit(self, session: Any) -> ResultOrSqlstate: ...
    def rollback(self, session: Any) -> None: ...
    def unlock(self, session: Any) -> int: ...
    def iter_woken_waiters(self) -> Iterator[int]: ...
    def dequeue_waiter(self, session: Any) -> None: ...
    def is_deadlocked(self, session: Any) -> bool: ...
    def find_blocker(self, session: Any) -> int | None: ...
    def charge(self, work: int) -> None: ...


class StateMachine:
    def __init__(
        self, scenario: Scenario, db: DatabaseBackend, log: Callable[[EventRecord], None]
    ) -> None:
        self.db = db
        self.log = log
        self.now = 0
        self.max_count = scenario.max_count
        self.retries = scenario.retries
        self.retry_backoff_ms = scenario.retry_backoff_ms
        self.success_outcome = scenario.race.success
        self.retries_stale_reads = not scenario.race.is_one_request

        self.committed_counts: dict[int, int] = {}
        """For each customer with a commit, the ledger row count after the latest commit."""
        self.errors: list[str] = []
        self.retry_count = 0
        self.connection_count = 0
        self.max_connections = 0
        self.transaction_ms = 0
        """The sum of the attempts' end times minus the sum of their start times."""

    def register_runs(self, runs: dict[int, Run]) -> None:
        """Register `runs` as the sessions of the database."""
        self.runs = self.db.sessions = runs  # type: ignore[assignment]

    def step(self, run: Run) -> int | None:
        if run.stage is READ:
            return self.read(run)
        return self.end(run) if run.stage is END else self.execute(run)

    def read(self, run: Run) -> int | None:
        count, run.version = run.read_result = run.program.read.effect(self.db, run)
        run.start_ms = self.now
        self.log((self.now, run.number, "read", count))
        if count >= self.max_count:
            return self._finish(run, "skipped")
        run.stage = BEGIN
        return run.think_ms

    def take_snapshot(self, run: Run) -> int:
        """Take only the snapshot of the next statement of `run`."""
        assert run.pending_snapshot
        if run.stage is BEGIN:
            self._begin(run)
        run.pending_snapshot(self.db, run)
        self.log((self.now, run.number, "snapshot", None))
        return 0

    def execute(self, run: Run, result: int | Blocked | None = None) -> int | None:
        """Execute the next statement, unless `result` is given, and its immediate successors."""
        if run.stage is BEGIN:
            self._begin(run)
        while True:
            statement = run.program.statements[run.next_statement]
            if result is None:
                try:
                    result = statement.effect(self.db, run)
                except SqlError as error:
                    self.abort_attempt(run)
                    return self._fail(run, error.sqlstate)
            if result is WAIT:
                return self._wait(run)
            self.log((self.now, run.number, statement, result))
            run.next_statement += 1
            if statement.aborts_on_refusal and result not in statement.passing_results:
                run.refusal = statement.refusal
                run.stage = END
                return (statement.pause_ms or 0) + run.write_ms
            if not statement.continues_immediately:
                break
            result = None
        if statement.determines_slot:
            run.last_count = result
        pause_ms = run.think_ms if statement.pause_ms is None else statement.pause_ms
        if statement.ends_transaction:
            run.stage = END
            return pause_ms + run.write_ms
        return pause_ms

    def end(self, run: Run) -> int | None:
        if run.refusal:
            return self._roll_back(run)
        commit_result = self.db.commit(run)
        if isinstance(commit_result, str):
            self.abort_attempt(run)
            return self._fail(run, commit_result)
        self.committed_counts[run.customer] = commit_result
        if run.next_statement < len(run.program.statements):
            self.log((self.now, run.number, "early_commit", commit_result))
            run.stage = BEGIN
            return 0
        self.log((self.now, run.number, "commit", commit_result))
        self._disconnect(run)
        return self._finish(run, self.success_outcome)

    def resume_woken_waiters(
        self, choose: WaiterChooser, schedule_step: Callable[[Run, int | None], None]
    ) -> None:
        """Finish all woken statements, as a server does, and then resume their runs by arrival."""
        db = self.db
        finished: list[tuple[int, Run, ResultOrSqlstate]] = []
        while db.has_woken_waiters or finished:
            while db.has_woken_waiters and (run_number := choose(db.iter_woken_waiters())):
                run = self.runs[run_number]
                if (result := self.continue_statement(run)) is None:
                    db.charge(WORK_PER_EVENT)  # It waits again, with no event to be charged for.
                else:
                    heappush(finished, (run.wait_sequence, run, result))
            if finished:
                _, run, result = heappop(finished)
                schedule_step(run, self.resume(run, result))

    def continue_statement(self, run: Run) -> ResultOrSqlstate | None:
        """Continue the blocked statement of the woken `run`. Return None if it blocks again."""
        self.db.dequeue_waiter(run)
        try:
            value = run.program.statements[run.next_statement].effect(self.db, run)
        except SqlError as error:
            self.abort_attempt(run)
            return error.sqlstate
        return None if value is WAIT else value

    def resume(self, run: Run, result: ResultOrSqlstate, outcome: str = "") -> int | None:
        """Resume `run` after its blocked statement has ended with `result`."""
        waited_ms = self.now - run.waiting_since_ms
        run.lock_wait_ms += waited_ms
        run.wait_sequence = 0
        run.stage = STATEMENT
        self.log((self.now, run.number, "resume", waited_ms))
        if isinstance(result, str):
            return self._fail(run, result, outcome)
        return self.execute(run, result)

    def interrupt(self, run: Run, sqlstate: str) -> int | None:
        """End the wait of `run` with the timer error `sqlstate`."""
        self.abort_attempt(run)
        return self.resume(run, sqlstate, "lock_timeout" if sqlstate == LOCK_NOT_AVAILABLE else "")

    def abort_attempt(self, run: Run) -> None:
        self.db.rollback(run)
        self._disconnect(run)

    def _begin(self, run: Run) -> None:
        if not run.next_statement:  # Otherwise the attempt continues after an early commit.
            if not run.attempts:
                run.write_at_ms = self.now
            run.attempts += 1
            self.transaction_ms -= self.now
            self.connection_count += 1
            if self.connection_count > self.max_connections:
                self.max_connections = self.connection_count
        run.stage = STATEMENT
        self.log((self.now, run.number, "begin", run.attempts))

    def _disconnect(self, run: Run) -> None:
        """Release the session lock and the connection at the end of every attempt."""
        if run.program.has_session_lock:
            self.db.unlock(run)
        self.connection_count -= 1
        self.transaction_ms += self.now

    def _wait(self, run: Run) -> int | None:
        run.stage = WAITING
        run.waiting_since_ms = self.now
        lock_kind = run.awaited_tag.kind if run.awaited_tag else None
        self.log((self.now, run.number, "wait", (self.db.find_blocker(run), lock_kind)))
        return None

    def _roll_back(self, run: Run) -> int | None:
        refusal = run.refusal
        self.abort_attempt(run)
        self.log((self.now, run.number, "rollback", refusal))
        if refusal != "precondition_failed":
            return self._finish(run, refusal)
        count, version = run.reread_result = run.program.read.effect(self.db, run)
        self.log((self.now, run.number, "reconcile", (count, version)))
        if not self.retries_stale_reads:
            return self._finish(run, refusal)
        if count >= self.max_count:
            return self._finish(run, "limit_reached")
        run.version = version
        return self._retry(run, refusal)

    def _fail(self, run: Run, sqlstate: str, outcome: str = "") -> int | None:
        outcome = outcome or OUTCOME_BY_SQLSTATE[sqlstate]
        self.errors.append(outcome)
        self.log((self.now, run.number, "error", outcome))
        if sqlstate in RETRYABLE_SQLSTATES and not run.is_back_office:
            return self._retry(run, outcome)
        return self._finish(run, outcome)

    def _retry(self, run: Run, outcome: str) -> int | None:
        if run.attempts > self.retries:
            return self._finish(run, outcome)
        run.stage = BEGIN
        run.next_statement = 0
        run.resume_index, run.last_count, run.snapshot_counts = 0, 0, None
        run.refusal = ""
        self.retry_count += 1
        self.log((self.now, run.number, "retry", run.attempts + 1))
        return self.retry_backoff_ms

    def _finish(self, run: Run, outcome: str) -> int | None:
        run.stage = DONE
        run.outcome = outcome
        run.finished_at_ms = self.now
        return None
