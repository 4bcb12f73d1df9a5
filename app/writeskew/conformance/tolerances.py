"""Two timing-dependent server behaviors that a simulation never has.

trace_matching.py adds them to the model, so that they do not count as mismatches.
"""

from collections.abc import Callable

from writeskew.model.engine import deadlock
from writeskew.model.engine.database import ModelDatabase
from writeskew.model.engine.state import ModelSession, PredicateLockTarget, ResultOrSqlstate
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.events import EventLog
from writeskew.model.simulation.run import WAITING, Run
from writeskew.model.simulation.state_machine import StateMachine
from writeskew.model.simulation.timers import LockTimers
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE

TIMER_ERRORS = {"deadlock": DEADLOCK_DETECTED, "lock_timeout": LOCK_NOT_AVAILABLE}

_ENDED_READER = 0
"""An unused session number, which holds the SIREAD locks of transactions that have just ended."""


class DelayedSireadDatabase(ModelDatabase):
    """Models that a transaction releases its locks just before its SIREAD locks.

    So a statement that it wakes may still see it as an open reader, and get a spurious 40001.
    """

    delayed_targets: frozenset[PredicateLockTarget] = frozenset()
    """The SIREAD targets of the transactions whose waiters are still being woken."""

    def commit(self, session: ModelSession) -> ResultOrSqlstate:
        self._retain_siread_locks(session)
        return super().commit(session)

    def rollback(self, session: ModelSession) -> None:
        self._retain_siread_locks(session)
        super().rollback(session)

    def set_siread_visibility(self, is_visible: bool) -> None:
        """Set whether the next woken statement sees the SIREAD locks on `delayed_targets`."""
        for target in self.delayed_targets:
            self.accesses[target].readers.pop(_ENDED_READER, None)
            if is_visible:
                self.accesses[target].readers[_ENDED_READER] = 0

    def _retain_siread_locks(self, session: ModelSession) -> None:
        earlier = self.delayed_targets if self.has_woken_waiters else frozenset()
        self.delayed_targets = earlier.union(session.siread_targets)


class ReplayedTimers(LockTimers):
    """Fires timers at the times at which they fired in the replay.

    The losers of a race for a row queue in any order, and that order decides whose timers restart.
    The model has one such order, and a server occasionally takes another. As a fallback, a timer on
    a row of `contended_customers` fires when the server's did, provided that the model allows it.
    """

    def __init__(
        self,
        real_events: EventLog,
        contended_customers: set[int],
        scenario: Scenario,
        machine: StateMachine,
        schedule_timer: Callable[[int, Run], None],
    ) -> None:
        super().__init__(scenario, machine, schedule_timer)
        self._contended_customers = contended_customers
        self._fired = {
            (at_ms, number): TIMER_ERRORS[outcome]
            for at_ms, number, action, outcome in real_events
            if action == "error" and outcome in TIMER_ERRORS
        }
        self._unscheduled_runs = {number for _, number in self._fired}

    def arm(self) -> None:
        """Schedule a run's timers at its first wait, since a re-dispatch does not exist earlier."""
        for number in self._unscheduled_runs.intersection(self.machine.db.new_waits or ()):
            self._unscheduled_runs.remove(number)
            for at_ms, timed_out in self._fired:
                if timed_out == number and at_ms >= self.machine.now:
                    self.schedule_timer(at_ms, self.machine.runs[number])
        super().arm()

    def fire(self, run: Run) -> int | None:
        is_queued = run.awaited_tag and run.awaited_tag.kind in ("advisory", "table")
        if run.stage != WAITING or is_queued or run.customer not in self._contended_customers:
            return super().fire(run)
        machine = self.machine
        assert isinstance(machine.db, ModelDatabase)
        waited_ms = machine.now - run.waiting_since_ms
        sqlstate = self._fired.get((machine.now, run.number))
        if sqlstate == LOCK_NOT_AVAILABLE and waited_ms >= self.lock_timeout_ms:
            return machine.interrupt(run, sqlstate)
        is_due = sqlstate == DEADLOCK_DETECTED and waited_ms >= self.deadlock_timeout_ms
        if is_due and deadlock.can_reach_cycle(machine.db, run.number):
            return machine.interrupt(run, DEADLOCK_DETECTED)
        return None
