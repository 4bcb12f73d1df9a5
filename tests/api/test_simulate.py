import json

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from writeskew.model.guards.catalog import CATALOG
from writeskew.model.presets import PRESETS
from writeskew.schemas.guard import ISOLATIONS
from writeskew.service.api import create_app

few_examples = settings(max_examples=40)
durations_ms = st.integers(0, 50)


def make_guard_strategy(race, *, for_a_run):
    names = [n for n, e in CATALOG[race].items() if not (for_a_run and e.guard.is_schema_enforced)]
    write = ["update_version", "insert"]
    custom_guards = [
        ["lock_row", {"step": "think", "ms": 7}, *write],
        {"name": "mine & <yours>", "steps": [{"step": "advisory_lock", "nowait": True}, *write]},
    ]
    return st.sampled_from(names + custom_guards)


def make_body_strategy(race, **race_fields):
    run = {
        "start_ms": durations_ms,
        "guard": make_guard_strategy(race, for_a_run=True),
        "isolation": st.sampled_from(ISOLATIONS),
        "channel": st.sampled_from(["Zoë", "a+b=c&d", "100%"]),
    }
    runs = st.lists(st.fixed_dictionaries({}, optional=run), min_size=1, max_size=4)
    return st.fixed_dictionaries(
        {
            "scenario": st.just(race),
            "guard": make_guard_strategy(race, for_a_run=False),
            "think_ms": durations_ms,
        },
        optional={
            "runs": st.integers(1, 6) | runs,
            "gap_ms": durations_ms,
            "jitter_ms": durations_ms,
            "seed": durations_ms,
            "run_timeout_ms": durations_ms,
            "isolation": st.sampled_from(ISOLATIONS),
            "order": st.just([1]),
            **race_fields,
        },
    )


bodies = make_body_strategy("single_operation") | make_body_strategy(
    "credit_limit",
    limit=st.integers(0, 4),
    back_office=st.booleans(),
    customers=st.integers(1, 3),
    idempotency_key=st.sampled_from(["stable", "per_retry"]),
)


def post_json(client, body, path="/simulate", **query):
    response = client.post(path, json=body, query_string=query)
    assert response.status_code == 200, response.text
    return response


def encode_query(body):
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in body.items()
        if value is not None
    }


@pytest.fixture(scope="module")
def replica():
    return create_app().test_client()


@few_examples
@given(body=bodies, other=bodies)
def test_response_depends_only_on_the_request(client, replica, body, other):
    first = post_json(client, body).data
    post_json(client, other)
    assert post_json(client, body).data == first == post_json(replica, body).data


def test_another_process_gives_the_same_bytes(client, service_url):
    for preset in PRESETS:
        served = requests.post(f"{service_url}/simulate", json=preset.request, timeout=30)
        assert served.content == post_json(client, preset.request).data, preset.id


@few_examples
@given(body=bodies)
def test_posting_the_inputs_again_gives_the_same_bytes(client, body):
    response = post_json(client, body)
    assert post_json(client, response.json["inputs"]).data == response.data


@few_examples
@given(body=bodies)
def test_query_string_can_express_any_scenario(client, body):
    response = post_json(client, body)
    for form in (body, response.json["inputs"]):
        assert client.get("/simulate", query_string=encode_query(form)).data == response.data


@few_examples
@given(body=bodies, page_size=st.integers(3, 20))
def test_pages_concatenate_to_the_full_trace(client, body, page_size):
    export = post_json(client, body, "/export").json
    total_pages = post_json(client, body, page_size=page_size).json["trace"]["total_pages"]
    pages = [
        post_json(client, body, page=page, page_size=page_size).json
        for page in range(1, total_pages + 2)
    ]
    events = [event for page in pages for event in page["trace"]["events"]]
    assert events == export["trace"]["events"]
    assert [event["seq"] for event in events] == list(range(1, export["trace"]["total"] + 1))
    assert [bool(page["trace"]["events"]) for page in pages] == [True] * total_pages + [False]
    assert all(page["metrics"] == export["metrics"] for page in pages)


@pytest.mark.parametrize(("race", "gap_ms"), [("credit_limit", 600), ("single_operation", 0)])
def test_the_default_gap_depends_on_the_race(client, race, gap_ms):
    response = post_json(client, {"scenario": race})
    assert response.json["inputs"]["gap_ms"] == gap_ms
    assert client.get(f"/simulate?scenario={race}").data == response.data


def test_get_returns_304_for_a_matching_etag(client):
    first = client.get("/simulate?runs=3")
    etag = first.headers["ETag"]
    assert first.cache_control.max_age > 0
    # A gateway that compresses the response makes its ETag weak.
    for if_none_match in (etag, f"W/{etag}", f'"other", {etag}'):
        revalidation = client.get("/simulate?runs=3", headers={"If-None-Match": if_none_match})
        assert (revalidation.status_code, revalidation.data, revalidation.headers["ETag"]) == (
            304,
            b"",
            etag,
        )
    assert client.get("/simulate?runs=4", headers={"If-None-Match": etag}).status_code == 200
