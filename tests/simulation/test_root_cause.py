"""A reported root cause is correct: repairing its defects removes that violation."""

from collections import Counter

import pytest

from tests.scenarios import generate_scenario, load_scenario
from tests.simulation.repairs import ScenarioRepair
from writeskew.model.simulation import report
from writeskew.model.simulation.attempt import get_last_attempt
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.guard_defects import Defect, DefectKind
from writeskew.model.simulation.root_cause import explain_violation, find_root_cause, find_violation

RELEASED_BY_COMMIT = {
    "guard": ["lock_credits", "commit", "count", "insert"],
    "gap_ms": 30,
    "statement_ms": 10,
}
STALE_IN_TRIGGER = {
    "guard": {"steps": ["advisory_lock", "insert"], "trigger": ["count"]},
    "isolation": "repeatable_read",
    "gap_ms": 0,
}


def describe_violation(simulation, agent_runs):
    """Return the violator, its attempt and the other run. A run is (request, dispatch)."""

    def describe_run(run):
        if run is None or run.is_back_office or run.request > agent_runs:
            return "the back office"
        return run.request, (run.number - 1) // simulation.scenario.run_count

    violation = find_violation(simulation)
    return violation and (
        describe_run(violation.violator),
        violation.violator.attempts,
        describe_run(violation.other_run),
    )


def is_violated_after_repair(simulation, cause):
    repaired = simulate_scenario(ScenarioRepair(simulation, cause).build_scenario())
    runs = simulation.scenario.run_count
    return describe_violation(repaired, runs) == describe_violation(simulation, runs)


def iter_violations(seeds):
    for seed in seeds:
        scenario = generate_scenario(seed, max_runs=3)._replace(order=None)
        if scenario.scenario == "credit_limit":  # A low limit exposes most unsafe guards.
            scenario = scenario._replace(limit=1 + seed % 2, existing_credits=seed % 4 // 3)
        simulation = simulate_scenario(scenario)
        if cause := find_root_cause(simulation):
            yield seed, simulation, cause


def test_repairing_reported_defects_removes_violation():
    defect_counts = Counter()
    for seed, simulation, cause in iter_violations(range(5000)):
        assert explain_violation(simulation) in report.build_overview(simulation)["summary"]
        assert not is_violated_after_repair(simulation, cause), (seed, cause.clauses)
        defect_counts.update(defect.kind for defect in cause.defects)
    assert set(defect_counts) == set(DefectKind)


@pytest.mark.parametrize(
    ("request_", "expected", "unexpected", "expected_text"),
    [
        (
            RELEASED_BY_COMMIT,
            DefectKind.EARLY_COMMIT,
            DefectKind.NO_CREDIT_YET,
            "lock_credits step ended",
        ),
        (
            STALE_IN_TRIGGER,
            DefectKind.TRANSACTION_SNAPSHOT,
            DefectKind.NO_LOCK,
            "snapshot taken earlier",
        ),
    ],
)
def test_repairing_wrong_defect_leaves_violation(request_, expected, unexpected, expected_text):
    simulation = simulate_scenario(load_scenario(request_))
    cause = find_root_cause(simulation)
    assert [defect.kind for defect in cause.defects] == [expected]
    assert expected_text in explain_violation(simulation)
    assert not is_violated_after_repair(simulation, cause)

    [defect] = cause.defects
    check = get_last_attempt(simulation, defect.run)[-1]
    assert is_violated_after_repair(
        simulation, cause._replace(defects=[Defect(unexpected, defect.run, check)])
    )


def test_stale_check_precedes_missed_commit():
    for seed, simulation, cause in iter_violations(range(1000)):
        if cause.check_verb:
            missed_commit_index = cause.violation.previous_commit_index
            check, commit = (
                simulation.events[index] for index in (cause.check_index, missed_commit_index)
            )
            assert cause.check_index < missed_commit_index, seed
            assert (check[1], commit[2]) == (cause.violation.violator.number, "commit"), seed
