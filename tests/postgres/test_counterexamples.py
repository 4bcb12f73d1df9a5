import pytest

from tests.scenarios import generate_scenario, load_scenario
from tests.verdicts import FAILING_REQUESTS, build_table_scenarios, has_fault
from writeskew.conformance.verify import verify_scenario
from writeskew.model.analysis.check import check_scenario
from writeskew.model.guards.catalog import CATALOG


def is_reproduced_on_server(counterexample, workspace):
    result = verify_scenario(load_scenario(counterexample["request"]), workspace)
    return result["agrees"] and has_fault(counterexample["fault"], result["postgres"]["metrics"])


@pytest.mark.parametrize("race", CATALOG)
def test_verdict_table_counterexamples_reproduce(workspace, race):
    responses = [
        check_scenario(scenario) for row in build_table_scenarios(race).values() for scenario in row
    ]
    counterexamples = [
        response["counterexample"] for response in responses if response["verdict"] == "unsafe"
    ]
    assert counterexamples
    for counterexample in counterexamples:
        assert counterexample["replayable"]
        assert is_reproduced_on_server(counterexample, workspace), counterexample["request"]


@pytest.mark.parametrize(
    "request_",
    [
        *FAILING_REQUESTS.values(),
        {"guard": ["lock_credits", "count", "insert"]},
        {"limit": 1_000_000, "existing_credits": 4000},
    ],
)
def test_boundary_state_counterexamples_reproduce(workspace, request_):
    counterexample = check_scenario(load_scenario(request_))["counterexample"]
    assert counterexample["replayable"]
    assert is_reproduced_on_server(counterexample, workspace)


def test_random_counterexamples_reproduce_including_explicit_schedules(workspace):
    schedule_count = 0
    for seed in range(200):
        counterexample = check_scenario(generate_scenario(seed, max_runs=3), 20_000)[
            "counterexample"
        ]
        if counterexample and counterexample["replayable"]:
            assert is_reproduced_on_server(counterexample, workspace), seed
            schedule_count += counterexample["request"]["order"] is not None
    assert schedule_count
