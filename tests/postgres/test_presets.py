"""Each preset's lesson, checked against the model and a real server."""

import pytest

from tests.scenarios import load_scenario
from writeskew.conformance.verify import verify_scenario
from writeskew.model.presets import PRESETS

FAULTS = {
    "slots_without_retry": "unique_violation",
    "insert_then_lock": "deadlocks",
    "false_positive": "valid_requests_lost",
    "too_few_retries": "valid_requests_lost",
    "timeout_redispatch": "duplicate_grants",
    "fresh_key": "duplicate_grants",
    "key_checked_by_select": "duplicate_grants",
    "ignored_conflict": "duplicate_grants",
}
"""The expected metric of each field preset that stays within the limit."""


def find_faults_on_server(request, workspace):
    result = verify_scenario(load_scenario(request), workspace)
    assert result["agrees"], result["first_difference"]
    metrics = result["postgres"]["metrics"]
    values = {**metrics, **metrics["outcomes"]}
    return {name for name in ("over_limit_by", *FAULTS.values()) if values.get(name)}


@pytest.mark.parametrize("preset", [p for p in PRESETS if p.group == "field"], ids=lambda p: p.id)
def test_field_preset_has_expected_fault_and_fix_has_none(workspace, preset):
    assert find_faults_on_server(preset.request, workspace) == {
        FAULTS.get(preset.id, "over_limit_by")
    }
    assert find_faults_on_server(preset.fixed, workspace) == set()


@pytest.mark.parametrize("preset", [p for p in PRESETS if p.group == "tour"], ids=lambda p: p.id)
def test_tour_preset_agrees_with_server(workspace, preset):
    assert verify_scenario(load_scenario(preset.request), workspace)["agrees"]
