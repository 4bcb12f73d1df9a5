"""The verdict on a guard from its scenario and boundary initial states, for check and compare."""

from typing import NamedTuple

from writeskew.model.analysis.budget import WorkBudget
from writeskew.model.analysis.initial_states import iter_boundary_states
from writeskew.model.analysis.search_result import BfsResult, FaultKind
from writeskew.model.scenario import Scenario
from writeskew.trace.verdict import Verdict


class InitialStateResult(NamedTuple):
    """A named initial state, and the result of the search from it."""

    name: str
    scenario: Scenario
    bfs_result: BfsResult


class CheckResult(NamedTuple):
    scenario: Scenario
    boundary_results: list[InitialStateResult]
    covers_all_boundary_states: bool
    """False if a violation or the budget ended the search of the boundary states early."""
    scenario_result: BfsResult
    """The result for the scenario as given. Until it is searched, every fault is undecided."""

    @property
    def all_results(self) -> list[InitialStateResult]:
        """The scenario as given is first, because its counterexamples need no change."""
        return [
            InitialStateResult("as given", self.scenario, self.scenario_result),
            *self.boundary_results,
        ]

    @property
    def faults(self) -> list[FaultKind]:
        """The faults that were found, in descending severity."""
        return [fault for fault in FaultKind if self.find_result_with_fault(fault)]

    @property
    def verdict(self) -> Verdict:
        return derive_verdict(
            self.faults, self.passed_boundary_states and self.scenario_result.is_complete
        )

    @property
    def passed_boundary_states(self) -> bool:
        return self.covers_all_boundary_states and all(
            result.bfs_result.is_complete and not result.bfs_result.faults
            for result in self.boundary_results
        )

    def find_result_with_fault(self, fault: FaultKind) -> InitialStateResult | None:
        return next(
            (result for result in self.all_results if fault in result.bfs_result.faults), None
        )

    def can_have_fault(self, fault: FaultKind, boundary_only: bool = False) -> bool | None:
        """Return whether `fault` is possible, or None if the budget left that undecided."""
        results = self.boundary_results if boundary_only else self.all_results
        if any(fault in result.bfs_result.faults for result in results):
            return True
        is_undecided = any(fault in result.bfs_result.undecided_faults for result in results)
        return None if is_undecided or not self.covers_all_boundary_states else False


def derive_verdict(faults: list[FaultKind], is_complete: bool) -> Verdict:
    if faults:
        return Verdict.UNSAFE if FaultKind.BREACH in faults else Verdict.FAILS
    return Verdict.SAFE if is_complete else Verdict.INCONCLUSIVE


def check_guard(
    scenario: Scenario, budget: WorkBudget, work_limit: int, previous: CheckResult | None = None
) -> CheckResult:
    """Search the boundary states and then `scenario`, reusing what `previous` has decided."""
    reserved = budget.remaining - work_limit
    check_result = previous
    if check_result is None or not (check_result.faults or check_result.passed_boundary_states):
        # Reserve half of the work for the scenario as given, which may still have a fault.
        check_result = check_boundary_states(scenario, budget, work_limit // 2)
    scenario_result = previous.scenario_result if previous else check_result.scenario_result
    if not scenario_result.is_complete:
        # An earlier search may have had a larger work limit, and so have covered more.
        scenario_result = max(
            budget.run_search(scenario, budget.remaining - reserved),
            scenario_result,
            key=lambda result: result.work,
        )
    return check_result._replace(scenario_result=scenario_result)


def check_boundary_states(scenario: Scenario, budget: WorkBudget, work_limit: int) -> CheckResult:
    """Search only the boundary initial states, which exposes most unsafe guards."""
    reserved = budget.remaining - work_limit
    # An initial state that violates the invariant says nothing about the guard.
    scenario_result = (
        BfsResult(undecided_faults=set(), is_complete=True)
        if scenario.starts_over_limit
        else BfsResult()
    )
    boundary_results: list[InitialStateResult] = []
    for initial_states in iter_boundary_states(scenario):
        latest = [result.bfs_result for result in boundary_results[-len(initial_states) :]]
        if any(FaultKind.BREACH in result.faults or not result.is_complete for result in latest):
            return CheckResult(scenario, boundary_results, False, scenario_result)
        for done_count, (name, initial_scenario) in enumerate(initial_states):
            share = (budget.remaining - reserved) // (len(initial_states) - done_count)
            boundary_results.append(
                InitialStateResult(
                    name, initial_scenario, budget.run_search(initial_scenario, share)
                )
            )
    return CheckResult(scenario, boundary_results, True, scenario_result)
