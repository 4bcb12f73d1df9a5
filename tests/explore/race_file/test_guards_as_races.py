"""The model and the explorer share no code, and agree on the published SQL of each guard."""

from functools import cache

import pytest

from tests.scenarios import ISOLATION_LEVELS, load_scenario
from tests.verdicts import FAILING_REQUESTS
from writeskew.export.race import export_race_file
from writeskew.model.analysis.check import check_scenario
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.presets import PRESETS
from writeskew.model.scenario import DEFAULT_SCENARIOS
from writeskew.model.scripting.race_file import build_race_file

GUARDS = [(race, guard) for race, guards in CATALOG.items() for guard in guards]
EXPLORER_VERDICTS = {
    None: "safe",
    "breach": "unsafe",
    "paid_twice": "unsafe",
    "never_grants": "unsafe",
    "deadlock": "fails",
}
"""For each fault of `check`. A race file states every fault except a deadlock as a rule."""

PRESET_REQUESTS = {
    **{preset.id: preset.request for preset in PRESETS},
    **{f"{p.id}_fixed": p.fixed for p in PRESETS if "run_timeout_ms" in p.request},
}
MAX_RUNS = 2
"""A proof for more runs takes the explorer too long for this suite."""


@pytest.fixture(scope="module")
def get_verdict(explore):
    """Return a function that explores a race file once, as many scenarios share the same file."""
    return cache(lambda text: explore(text)["verdict"])


def assert_same_verdict_as_given(get_verdict, scenario):
    as_given = check_scenario(scenario)["starts"][0]
    assert as_given["start"] == "as given"
    assert get_verdict(build_race_file(scenario)) == as_given["verdict"]


def assert_export_matches_check(get_verdict, request):
    scenario = load_scenario(request)
    response = check_scenario(scenario)
    assert response["verdict"] != "inconclusive"
    fault = response["counterexample"] and response["counterexample"]["fault"]
    assert get_verdict(export_race_file(scenario)) == EXPLORER_VERDICTS[fault]


@pytest.mark.parametrize("isolation", ISOLATION_LEVELS)
@pytest.mark.parametrize(("race", "guard"), GUARDS)
def test_explorer_agrees_with_model(get_verdict, race, guard, isolation):
    scenario = DEFAULT_SCENARIOS[race]._replace(guard=guard, isolation=isolation)
    assert_same_verdict_as_given(get_verdict, scenario)


@pytest.mark.parametrize(
    "fields",
    [
        {"guard": "advisory_lock", "back_office": True, "runs": 1},
        {"guard": "unique_slot", "back_office": True, "runs": 1},
        {"guard": "quota_trigger", "back_office": True, "runs": 1},
        {"guard": "serializable", "existing_credits": 0, "limit": 1, "retries": 0},
        {"guard": "none", "existing_credits": 0},
        {"guard": "none", "customers": 2},
        {"guard": "recheck", "idempotency_key": "stable"},
    ],
    ids=str,
)
def test_race_file_reflects_scenario_fields(get_verdict, fields):
    assert_same_verdict_as_given(get_verdict, load_scenario(fields))


@pytest.mark.parametrize("name", PRESET_REQUESTS)
def test_exported_preset_matches_check(get_verdict, name):
    request = PRESET_REQUESTS[name]
    if load_scenario(request).run_count > MAX_RUNS:
        request = request | {"runs": MAX_RUNS}
    assert_export_matches_check(get_verdict, request)


@pytest.mark.parametrize(
    "request_",
    [
        {"guard": "none", "existing_credits": 0},
        {"guard": "none", "customers": 2},
        {"guard": "none", "existing_credits": 2},
        {"scenario": "single_operation", "runs": 1},
        {"guard": "quota_row", "runs": 1, "run_timeout_ms": 1},
        FAILING_REQUESTS["never_grants"],
        FAILING_REQUESTS["deadlock"] | {"runs": 1},
    ],
    ids=str,
)
def test_export_has_fault_that_check_finds_from_boundary_state(get_verdict, request_):
    assert check_scenario(load_scenario(request_))["verdict"] in ("unsafe", "fails")
    assert_export_matches_check(get_verdict, request_)


def test_explorer_finds_commit_between_snapshot_and_try_lock(get_verdict):
    guard = [{"step": "advisory_lock", "nowait": True}, "count", "insert"]
    assert_export_matches_check(get_verdict, {"guard": guard, "isolation": "repeatable_read"})


def test_export_comment_lists_changed_fields():
    text = export_race_file(load_scenario({"existing_credits": 0, "runs": 1}))
    header = text.partition("-- @setup")[0].replace("\n-- ", " ")
    assert "existing_credits is 1 instead of 0. runs is 2 instead of 1." in header


def test_service_exports_scenario_as_given_if_it_has_the_fault(client):
    response = client.post("/export?format=race", json={})
    assert response.text == build_race_file(DEFAULT_SCENARIOS["credit_limit"])


@pytest.mark.parametrize(
    ("request_", "problem_type"),
    [
        ({"runs": 33}, "too-much-work"),
        ({"runs": 17, "run_timeout_ms": 1}, "too-much-work"),
        ({"existing_credits": 3}, "invalid-scenario"),
    ],
)
def test_service_rejects_scenario_without_race_file(client, request_, problem_type):
    response = client.post("/export?format=race", json=request_)
    assert (response.status_code, response.json["type"]) == (422, f"urn:writeskew:{problem_type}")
