"""The event loop, which selects the next run in virtual milliseconds.

It is independent of locks and guards. Within one millisecond the order is transaction ends, lock
timers, reads and then starts. Within each phase the lowest run number is first. A transaction end
resumes its waiters before any other event.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from writeskew.limits import MAX_EVENTS, LimitExceededError
from writeskew.model.engine.state import WorkLimitError
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.event_queue import EventQueue, Phase
from writeskew.model.simulation.events import EventLog
from writeskew.model.simulation.explicit_schedule import ScheduleExecutor
from writeskew.model.simulation.run import BEGIN, DONE, END, READ, STATEMENT, Run
from writeskew.model.simulation.state_machine import (
    WORK_PER_EVENT,
    DatabaseBackend,
    StateMachine,
    WaiterChooser,
)
from writeskew.model.simulation.timers import LockTimers
from writeskew.model.simulation.workload import ScenarioWorkload

_PHASE_BY_STAGE = {READ: Phase.READS, BEGIN: Phase.STARTS, STATEMENT: Phase.STARTS, END: Phase.ENDS}

_STEPS_PER_CHARGE = 64
"""New events are charged to the work limit after this many steps, and at the end."""

type TimersFactory = Callable[[Scenario, StateMachine, Callable[[int, Run], None]], LockTimers]


class Simulation(NamedTuple):
    scenario: Scenario
    workload: ScenarioWorkload
    machine: StateMachine
    runs: list[Run]
    """The runs in order, followed by the re-dispatches that occurred."""
    events: EventLog


def simulate_scenario(scenario: Scenario, max_events: int = MAX_EVENTS) -> Simulation:
    return EventLoop.from_scenario(scenario, max_events=max_events).run()


class EventLoop:
    """Runs a workload. Woken waiters continue in arrival order, unless `choose` is given."""

    def __init__(
        self,
        workload: ScenarioWorkload,
        db: DatabaseBackend,
        choose: WaiterChooser | None = None,
        timers: TimersFactory = LockTimers,
    ) -> None:
        self.workload = workload
        self.scenario = scenario = workload.scenario
        self.choose = choose
        self.events = EventLog()
        self.machine = StateMachine(scenario, db, self.events.append)
        self.machine.register_runs({run.number: run for run in workload.all_runs})
        self._queue = EventQueue()
        self._events_charged = 0
        self.timers = None
        if scenario.lock_timeout_ms or workload.can_deadlock:
            self.timers = timers(scenario, self.machine, partial(_schedule_timer, self._queue))

    @classmethod
    def from_scenario(
        cls,
        scenario: Scenario,
        choose: WaiterChooser | None = None,
        max_events: int = MAX_EVENTS,
    ) -> EventLoop:
        workload = ScenarioWorkload(scenario)
        return cls(workload, workload.create_database(max_events * WORK_PER_EVENT), choose)

    def run(self) -> Simulation:
        workload, machine = self.workload, self.machine
        try:
            if self.scenario.order is not None:
                ScheduleExecutor(workload, machine, self.choose).execute(self._schedule_step)
            self._run_until_done()
        except WorkLimitError:
            raise LimitExceededError(
                f"This scenario needs more work than the limit of {MAX_EVENTS:,} events allows. "
                "Reduce runs, retries, max_redispatches or the guard's steps, "
                "or spread the runs out with gap_ms."
            ) from None
        runs = workload.runs
        if workload.max_dispatches > 1:
            runs = runs + [run for _, run in sorted(machine.runs.items()) if run.redispatch_of]
        return Simulation(self.scenario, workload, machine, runs, self.events)

    def _run_until_done(self) -> None:
        machine, db, queue, timers = self.machine, self.machine.db, self._queue, self.timers
        runs, choose = machine.runs, self.choose or choose_first
        handler_by_phase: dict[int, Callable[[Run], int | None]] = {
            Phase.ENDS: machine.end,
            Phase.READS: self._dispatch if self.workload.max_dispatches > 1 else machine.read,
            Phase.STARTS: machine.execute,
        }
        self._schedule_first_steps()
        if timers:
            handler_by_phase[Phase.TIMERS] = timers.fire
            timers.start()
        steps_to_charge = _STEPS_PER_CHARGE
        for now, phase, due_runs in queue:
            machine.now, step = now, handler_by_phase[phase]
            while due_runs:
                run = runs[due_runs.pop()]
                if (delay := step(run)) is not None:
                    queue.add(now + delay, _PHASE_BY_STAGE[run.stage], run.number)
                if db.has_woken_waiters:
                    machine.resume_woken_waiters(choose, self._schedule_step)
                if timers and db.new_waits:
                    timers.arm()
                steps_to_charge -= 1
                if not steps_to_charge:
                    self._charge_new_events()
                    steps_to_charge = _STEPS_PER_CHARGE
        self._charge_new_events()

    def _charge_new_events(self) -> None:
        self.machine.db.charge((len(self.events) - self._events_charged) * WORK_PER_EVENT)
        self._events_charged = len(self.events)

    def _schedule_first_steps(self) -> None:
        """Schedule the first step of each run that an explicit schedule has not started."""
        for run in self.workload.all_runs:
            if run.stage is READ or (run.is_back_office and not run.attempts):
                self._queue.add(run.start_ms, _PHASE_BY_STAGE[run.stage], run.number)

    def _schedule_step(self, run: Run, delay: int | None) -> None:
        if delay is not None:
            self._queue.add(self.machine.now + delay, _PHASE_BY_STAGE[run.stage], run.number)

    def _dispatch(self, run: Run) -> int | None:
        """Execute the read of `run` and start its timeout, unless the previous dispatch is done."""
        runs = self.machine.runs
        if run.redispatch_of and runs[run.number - len(self.workload.runs)].stage is DONE:
            del runs[run.number]
            return None
        redispatch = self.workload.create_redispatch(run)
        if redispatch and redispatch.number not in runs:
            runs[redispatch.number] = redispatch
            self._schedule_step(redispatch, self.scenario.run_timeout_ms)
        return self.machine.read(run)


def choose_first(waiters: Iterator[int]) -> int | None:
    return next(waiters, None)


def _schedule_timer(queue: EventQueue, at_ms: int, run: Run) -> None:
    queue.add(at_ms, Phase.TIMERS, run.number)
