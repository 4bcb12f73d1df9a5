"""Execution of a scenario's `order`, an explicit schedule with one transition per millisecond."""

from collections import deque
from collections.abc import Callable, Iterator

from writeskew.errors import WriteskewError
from writeskew.model.scenario import BACK_OFFICE_NUMBER, InvalidScenarioError
from writeskew.model.simulation.run import DONE, READ, WAITING, Run
from writeskew.model.simulation.state_machine import StateMachine, WaiterChooser
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE

SERVER_INTERNAL_ACTIONS = ("wake", "snapshot")
"""The actions that occur inside a server, which a client cannot force."""


class ScheduleExecutor:
    """Executes the entries of `Scenario.order`.

    If `choose` is given, it orders the woken waiters, and SERVER_INTERNAL_ACTIONS are omitted.
    Entries that are disabled as a result are skipped.
    """

    def __init__(
        self, workload: ScenarioWorkload, machine: StateMachine, choose: WaiterChooser | None
    ) -> None:
        self.workload = workload
        self.machine = machine
        self.choose = choose
        order = enumerate(workload.scenario.order or ())
        self.entries = deque(
            (i, entry)
            for i, entry in order
            if not (choose and entry.action in SERVER_INTERNAL_ACTIONS)
        )
        self.delays: dict[int, int] = {}

    def execute(self, schedule_step: Callable[[Run, int], None]) -> None:
        """Execute the entries.

        Start times and pending delays then count from the schedule's end.
        """
        machine = self.machine
        while self.entries:
            index, entry = self.entries.popleft()
            try:
                run = self._get_or_dispatch_run(entry.run)
                self._record_delay(run, execute_transition(machine, run, entry.action))
            except DisabledTransitionError as reason:
                if not self.choose:
                    subject = (
                        "The back office" if entry.run == BACK_OFFICE_NUMBER else f"Run {entry.run}"
                    )
                    message = f"Move {index + 1} cannot be made. {subject} {reason}."
                    raise InvalidScenarioError(f"order[{index}]", message) from None
            machine.resume_woken_waiters(self.choose or self._choose_waiter, self._record_delay)
            machine.now += 1
        for run in self.workload.all_runs:
            if run.stage == READ or (run.is_back_office and not run.attempts):
                run.start_ms += machine.now
        for run_number, delay in self.delays.items():
            schedule_step(machine.runs[run_number], delay)

    def _choose_waiter(self, waiters: Iterator[int]) -> int | None:
        waiting = list(waiters)
        self.machine.db.charge(len(waiting))
        if self.entries and self.entries[0][1].action == "wake":
            requested_number = self._resolve_run_number(self.entries[0][1].run)
            if requested_number in waiting:
                self.entries.popleft()
                return requested_number
        return waiting[0] if waiting else None

    def _record_delay(self, run: Run, delay: int | None) -> None:
        self.delays.pop(run.number, None)
        if delay is not None:
            self.delays[run.number] = delay

    def _resolve_run_number(self, entry_number: int) -> int | None:
        back_office = self.workload.back_office
        if entry_number == BACK_OFFICE_NUMBER:
            return back_office.number if back_office else None
        return None if back_office and entry_number == back_office.number else entry_number

    def _get_or_dispatch_run(self, entry_number: int) -> Run:
        runs, run_number = self.machine.runs, self._resolve_run_number(entry_number)
        if run_number is not None and run_number not in runs:
            # A re-dispatch is enabled once the previous dispatch has read.
            previous_dispatch = runs.get(run_number - len(self.workload.runs))
            if (
                previous_dispatch
                and previous_dispatch.stage != READ
                and (redispatch := self.workload.create_redispatch(previous_dispatch))
            ):
                runs[run_number] = redispatch
        if run_number is None or run_number not in runs:
            raise DisabledTransitionError(
                "is not part of this scenario, or has not been dispatched"
            )
        return runs[run_number]


class DisabledTransitionError(WriteskewError):
    """A run cannot take the requested action. The message gives the run's state."""


def execute_transition(machine: StateMachine, run: Run, action: str) -> int | None:
    if run.stage == DONE:
        raise DisabledTransitionError("has finished")
    if action == "step":
        if run.stage == WAITING:
            raise DisabledTransitionError("is waiting for a lock")
        return machine.step(run)
    if action == "snapshot":
        if not run.pending_snapshot:
            raise DisabledTransitionError(
                "is not about to take a snapshot and try a lock in one statement"
            )
        return machine.take_snapshot(run)
    if action == "wake":
        raise DisabledTransitionError("has not just been woken")
    if run.stage != WAITING:
        raise DisabledTransitionError("is not waiting, so no timer of its own can fire")
    if action == "lock_timeout":
        return machine.interrupt(run, LOCK_NOT_AVAILABLE)
    return machine.interrupt(run, DEADLOCK_DETECTED) if machine.db.is_deadlocked(run) else None
