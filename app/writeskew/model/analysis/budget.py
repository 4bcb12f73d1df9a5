"""One work budget for all the simulations and searches of a request.

The unit is that of the search. Work is counted and never timed, so results are deterministic.
"""

from collections.abc import Iterator, Sequence

from writeskew.limits import MAX_EVENTS, LimitExceededError
from writeskew.model.analysis.bfs import search_state_space
from writeskew.model.analysis.search_result import BfsResult
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.event_loop import Simulation, simulate_scenario
from writeskew.model.simulation.state_machine import WORK_PER_EVENT

# These come from profiles, and make a unit of simulation take about as long as one of search.
_EVENTS_PER_UNIT = 0.6
_WORK_TO_START = 25
_WORK_PER_LISTED_RUN = 2
_WORK_PER_REDISPATCH = 4
_WORK_PER_ERROR = 3


class WorkBudgetError(LimitExceededError):
    """A simulation exceeded its work limit, and might finish with a larger one."""


def estimate_setup_work(scenario: Scenario) -> int:
    """Return the cost of a simulation or search of `scenario` before its first step."""
    per_run = 1 if isinstance(scenario.runs, int) else _WORK_PER_LISTED_RUN
    return _WORK_TO_START + per_run * scenario.run_count + scenario.customer_count


def estimate_min_work(scenario: Scenario) -> int:
    """Return a lower bound on the cost of simulating `scenario`, in which every run reads."""
    return estimate_setup_work(scenario) + int(scenario.run_count / _EVENTS_PER_UNIT)


class WorkBudget:
    """The remaining work of a request. Simulation costs are divided by `simulation_discount`."""

    def __init__(self, work: int, simulation_discount: int = 1) -> None:
        self.remaining = work
        self._discount = simulation_discount

    def iter_shares[Job](self, jobs: Sequence[Job], fraction: float) -> Iterator[tuple[Job, int]]:
        """Divide `fraction` of the remainder evenly over `jobs`, passing on any unused work."""
        reserved = self.remaining - int(self.remaining * fraction)
        for done_count, job in enumerate(jobs):
            yield job, (self.remaining - reserved) // (len(jobs) - done_count)

    def run_simulation(self, scenario: Scenario, work_limit: int) -> Simulation:
        """Simulate `scenario` within `work_limit`, or raise WorkBudgetError.

        Raise a plain LimitExceededError if the scenario exceeds MAX_EVENTS, which no budget
        changes.
        """
        redispatches = scenario.run_count * (scenario.max_dispatches - 1)
        setup = estimate_setup_work(scenario) + _WORK_PER_REDISPATCH * redispatches
        work_limit *= self._discount
        max_events = min(int((work_limit - setup) * _EVENTS_PER_UNIT), MAX_EVENTS)
        if max_events < scenario.run_count:
            raise WorkBudgetError
        try:
            simulation = simulate_scenario(scenario, max_events)
        except LimitExceededError:
            self.remaining -= (setup + int(max_events / _EVENTS_PER_UNIT)) // self._discount
            if max_events < MAX_EVENTS:
                raise WorkBudgetError from None
            raise
        unused_events = simulation.machine.db.remaining_work / WORK_PER_EVENT  # type: ignore[attr-defined]
        spent = int((max_events - unused_events) / _EVENTS_PER_UNIT)
        spent += _WORK_PER_ERROR * len(simulation.machine.errors)
        self.remaining -= min(setup + spent, work_limit) // self._discount
        return simulation

    def run_search(self, scenario: Scenario, work_limit: int) -> BfsResult:
        setup = estimate_setup_work(scenario)
        if work_limit < setup:
            return BfsResult()
        result = search_state_space(scenario, work_limit - setup)
        self.remaining -= setup + result.work
        return result
