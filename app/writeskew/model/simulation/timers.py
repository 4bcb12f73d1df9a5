"""A waiter's two timers (ProcSleep). Both restart with each new wait of a statement.

The deadlock check runs once per wait. The lock timeout ends the wait with 55P03.
"""

from collections.abc import Callable

from writeskew.limits import MAX_TIME_MS
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.run import WAITING, Run
from writeskew.model.simulation.state_machine import WORK_PER_EVENT, StateMachine
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE

_WORK_TO_ARM = 2
_WORK_TO_FIRE = 2 * WORK_PER_EVENT
"""The cost of one timer, in the engine's work units."""


class LockTimers:
    def __init__(
        self,
        scenario: Scenario,
        machine: StateMachine,
        schedule_timer: Callable[[int, Run], None],
    ) -> None:
        self.machine = machine
        self.lock_timeout_ms = scenario.lock_timeout_ms
        self.deadlock_timeout_ms = scenario.deadlock_timeout_ms
        self.schedule_timer = schedule_timer
        self._first_timeout_ms = min(self.deadlock_timeout_ms, self.lock_timeout_ms or MAX_TIME_MS)
        self._wait_start_ms: dict[int, int] = {}
        self._expiry_ms: dict[int, int] = {}
        """Each run's next expiry. An early expiry only reschedules, so a restart is cheap."""

    def start(self) -> None:
        """Start the timers of the current waits, and track all later waits."""
        runs = self.machine.runs.values()
        self.machine.db.new_waits = [run.number for run in runs if run.stage == WAITING]
        self.arm()

    def arm(self) -> None:
        """Start the timers of the waits that have just begun."""
        db, now = self.machine.db, self.machine.now
        assert db.new_waits is not None
        db.charge(_WORK_TO_ARM * len(db.new_waits))
        due_ms = now + self._first_timeout_ms
        for run_number in db.new_waits:
            self._wait_start_ms[run_number] = now
            if not now <= self._expiry_ms.get(run_number, -1) <= due_ms:
                self._set_expiry(run_number, due_ms)
        db.new_waits.clear()

    def fire(self, run: Run) -> int | None:
        now, run_number = self.machine.now, run.number
        if self._expiry_ms.get(run_number) != now:
            return None
        del self._expiry_ms[run_number]
        if run.stage != WAITING:
            return None
        self.machine.db.charge(_WORK_TO_FIRE)
        wait_start_ms = self._wait_start_ms[run_number]
        if self.lock_timeout_ms and now == wait_start_ms + self.lock_timeout_ms:
            return self.machine.interrupt(run, LOCK_NOT_AVAILABLE)
        if now == wait_start_ms + self.deadlock_timeout_ms and self.machine.db.is_deadlocked(run):
            return self.machine.interrupt(run, DEADLOCK_DETECTED)
        expiries_ms = (
            wait_start_ms + self.lock_timeout_ms,
            wait_start_ms + self.deadlock_timeout_ms,
        )
        if future_expiries := [at_ms for at_ms in expiries_ms if at_ms > now]:
            self._set_expiry(run_number, min(future_expiries))
        return None

    def _set_expiry(self, run_number: int, at_ms: int) -> None:
        self._expiry_ms[run_number] = at_ms
        self.schedule_timer(at_ms, self.machine.runs[run_number])
