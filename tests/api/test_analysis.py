import pytest

from tests.api.test_openapi import SPEC, make_response_validator
from writeskew.limits import CHECK_BUDGET, MAX_LISTED_GUARDS, MAX_SEEDS
from writeskew.model.presets import PRESETS

PATHS = ["/check", "/compare", "/sweep"]


def make_range(field, start, end, **step):
    return {"field": field, "from": start, "to": end, **step}


@pytest.mark.parametrize("path", PATHS)
def test_responses_to_examples_and_presets_match_the_spec(client, path):
    examples = SPEC["paths"][path]["post"]["requestBody"]["content"]["application/json"]["examples"]
    size_limits = (
        {"vary": [make_range("gap_ms", 0, 40, step=20)]} if path == "/sweep" else {"budget": 30_000}
    )
    bodies = [example["value"] for example in examples.values()]
    bodies += [preset.request | size_limits for preset in PRESETS]
    if path != "/sweep":
        bodies.append({"budget": 1})
    validator = make_response_validator(path, "post")
    for body in bodies:
        response = client.post(path, json=body)
        assert response.status_code == 200, response.text
        validator.validate(response.json)


@pytest.mark.parametrize("path", PATHS)
def test_sending_the_documented_defaults_equals_omitting_them(client, path):
    fields = SPEC["components"]["schemas"][f"CreditLimit{path[1:].title()}Request"]["properties"]
    defaults = {name: field["default"] for name, field in fields.items()}
    assert client.post(path, json=defaults).data == client.post(path, json={}).data


def test_a_counterexample_breaks_the_limit_in_simulate(client):
    result = client.post("/check", json={"guard": "Conditional Insert"}).json
    replayed = client.post("/simulate", json=result["counterexample"]["request"]).json
    assert (result["verdict"], replayed["metrics"]["invariant_held"]) == ("unsafe", False)


def test_a_lowered_budget_is_inconclusive_and_never_safe(client):
    result = client.post("/check", json={"guard": "advisory_lock", "budget": 50}).json
    assert (result["verdict"], result["budget"]) == ("inconclusive", 50)


def test_a_range_includes_its_end_only_if_a_step_lands_on_it(client):
    body = {"vary": [make_range("Gap-MS", 0, 10.0, step=4), make_range("runs", 1, 2)]}
    assert client.post("/sweep", json=body).json["axes"] == [
        {"field": "gap_ms", "values": [0, 4, 8]},
        {"field": "runs", "values": [1, 2]},
    ]


@pytest.mark.parametrize(
    ("path", "body", "field", "expected_text"),
    [
        ("/check", {"budget": CHECK_BUDGET + 1}, "budget", f"to {CHECK_BUDGET:,}"),
        ("/compare", {"budget": CHECK_BUDGET + 1}, "budget", f"to {CHECK_BUDGET:,}"),
        ("/compare", {"guards": []}, "guards", "an empty list"),
        ("/compare", {"guards": ["none"] * (MAX_LISTED_GUARDS + 1)}, "guards", "a list of 1 to"),
        ("/compare", {"guards": ["none", "quota"]}, "guards[1]", 'Did you mean "quota_row"'),
        ("/compare", {"guards": [["count"]]}, "guards[0][0]", "Step 1 (count)"),
        ("/compare", {"guards": ["conditional_update"]}, "guards[0]", "single_operation"),
        ("/sweep", {"seeds": MAX_SEEDS + 1}, "seeds", f"to {MAX_SEEDS:,}"),
        ("/sweep", {"vary": [make_range("gap", 0, 1)]}, "vary[0].field", 'Did you mean "gap_ms"'),
        ("/sweep", {"vary": [make_range("back_office", 0, 1)]}, "vary[0].field", "expected one of"),
        (
            "/sweep",
            {"vary": [make_range("initial_version", 0, 1)]},
            "vary[0].field",
            "single_operation",
        ),
        (
            "/sweep",
            {"vary": [make_range("write_ms", 0, 9)]},
            "vary[0].from",
            "from 1 to 86,400,000",
        ),
        ("/sweep", {"vary": [make_range("retries", 0, 101)]}, "vary[0].to", "from 0 to 100"),
        ("/sweep", {"vary": [make_range("gap_ms", 9, 0)]}, "vary[0].to", "at least 9"),
        ("/sweep", {"vary": [make_range("gap_ms", 0, 9, step=0)]}, "vary[0].step", "from 1"),
        ("/sweep", {"vary": [make_range("gap_ms", 0, 9)] * 2}, "vary[1].field", "twice"),
        ("/sweep", {"vary": [make_range("gap_ms", 0, 9)] * 3}, "vary", "1 to 2"),
        ("/sweep", {"runs": [{}], "vary": [make_range("runs", 1, 2)]}, "vary[0].field", "a list"),
        ("/sweep", {"vary": [make_range("gap_ms", 0, 10_000)]}, "", "10,001 cells"),
    ],
)
def test_validation_error_names_the_field_and_the_allowed_values(
    client, path, body, field, expected_text
):
    response = client.post(path, json=body)
    [error] = response.json["errors"]
    assert (response.status_code, error["field"]) == (422, field)
    assert expected_text in error["message"]
