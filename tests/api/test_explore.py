"""The explore operations, called in this process. tests/serving has their limits."""

import json
import subprocess
from xml.etree.ElementTree import fromstring

import pytest

from tests.api.test_openapi import SCHEMAS, make_response_validator
from writeskew.explore.hosted.messages import ResourceLimits
from writeskew.explore.race_file.examples import list_examples
from writeskew.limits import MAX_HOSTED_RACE_LENGTH, MAX_HOSTED_SESSIONS
from writeskew.service.api import create_app
from writeskew.service.exploration_limiter import ExplorationLimiter

WALLET_RACE = list_examples()["wallet.broken"].read_text()
TIMESTAMP_COLUMN = "ALTER TABLE payments ADD created_at timestamptz DEFAULT now();\n"


@pytest.fixture(scope="module")
def enabled_client(tmp_path_factory):
    lock_directory = tmp_path_factory.mktemp("locks")
    return create_app(
        ExplorationLimiter(ResourceLimits(seconds=60), 1, ("sql.example",), lock_directory)
    ).test_client()


@pytest.fixture(scope="module")
def result(enabled_client):
    return enabled_client.post("/explore", json={"race": WALLET_RACE}).json


def test_exploring_is_disabled_by_default(client):
    response = client.post("/explore", json={"race": WALLET_RACE})
    assert (response.status_code, response.mimetype) == (403, "application/problem+json")
    assert "serve --explore" in response.json["detail"]


def test_examples_and_limits_are_returned_whether_enabled_or_not(client, enabled_client):
    disabled_info, enabled_info = client.get("/explore").json, enabled_client.get("/explore").json
    make_response_validator("/explore", "get").validate(disabled_info)
    assert (
        disabled_info["enabled"],
        enabled_info["enabled"],
        enabled_info["limits"]["seconds"],
    ) == (False, True, 60)
    assert (
        {"name": "wallet.broken", "race": WALLET_RACE}
        in disabled_info["examples"]
        == enabled_info["examples"]
    )


def test_response_equals_the_command_output(result, command_path, tmp_path):
    (tmp_path / "race.sql").write_text(WALLET_RACE)
    command = [command_path, "explore", "race.sql", "--json"]
    command_result = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert command_result["verdict"] == "unsafe"
    assert result == {**result, **command_result, "seconds": result["seconds"]}


def test_response_matches_the_spec_and_has_every_key(result):
    make_response_validator("/explore", "post").validate(result)
    counterexample = result["counterexample"]
    parts = {
        "Exploration": result,
        "RaceCounterexample": counterexample,
        "RaceStep": counterexample["steps"][0],
        "BrokenRule": counterexample["rule"],
        "RaceTable": counterexample["tables"][0],
    }
    for name, part in parts.items():
        optional_keys = {"operations", "script", "script_note"}
        assert part.keys() == SCHEMAS[name]["properties"].keys() - optional_keys, name


def test_fixes_for_a_replayed_order_match_the_spec_and_are_safe(enabled_client):
    """Use a `now()` default, whose values differ between the runs that a fix is compared with."""
    race = WALLET_RACE.replace("-- @session", TIMESTAMP_COLUMN + "-- @session", 1)
    order = enabled_client.post("/explore", json={"race": race}).json["order"]
    body = {"race": race, "order": order, "suggest": True}
    result = enabled_client.post("/explore", json=body).json
    make_response_validator("/explore", "post").validate(result)
    fix, *_ = result["fixes"]
    assert (result["orders"], fix.keys()) == (1, SCHEMAS["RaceFix"]["properties"].keys())
    assert enabled_client.post("/explore", json={"race": fix["race"]}).json["verdict"] == "safe"


def test_later_page_comes_from_a_replay_of_the_order(enabled_client, result):
    steps = result["counterexample"]["steps"]
    body = {"race": WALLET_RACE, "order": result["order"], "script_format": "sql"}
    page = enabled_client.post("/explore?page=2&page_size=4", json=body).json
    assert (page["orders"], page["order"]) == (1, result["order"])
    assert page["counterexample"]["steps"] == steps[4:8]
    assert page["trace"] == {"page": 2, "page_size": 4, "total": len(steps), "total_pages": 3}
    assert all(step["sql"] in page["script"] for step in steps)


@pytest.mark.parametrize(
    ("options", "verdict", "stop_reason"),
    [
        (
            {"max_switches": 0, "reductions": False, "locale": "C", "ignore": ["payments.*"]},
            "bounded",
            "preemption_bound",
        ),
        ({"max_orders": 1, "script_format": "sql"}, "inconclusive", "execution_limit"),
    ],
)
def test_request_bounds_the_search(enabled_client, options, verdict, stop_reason):
    result = enabled_client.post("/explore", json={"race": WALLET_RACE, **options}).json
    make_response_validator("/explore", "post").validate(result)
    assert (result["verdict"], result["stop_reason"]) == (verdict, stop_reason)


@pytest.mark.parametrize(("field", "value"), [("order", "1 3"), ("locale", "no such")])
def test_invalid_option_is_reported_for_its_field(enabled_client, field, value):
    response = enabled_client.post("/explore", json={"race": WALLET_RACE, field: value})
    assert (response.status_code, response.json["errors"][0]["field"]) == (422, field)


def test_scan_result_is_written_as_html_under_its_operations(client, result):
    scan_line = result | {"operations": ["refund", "expire"]}
    del scan_line["file"]
    assert "refund and expire" in client.post("/explore/report.html", json=scan_line).text


def test_file_with_bom_and_crlf_is_explored_at_the_requested_level(enabled_client):
    race = "\ufeff" + WALLET_RACE.replace("\n", "\r\n")
    result = enabled_client.post(
        "/explore", json={"race": race, "isolation": "REPEATABLE READ"}
    ).json
    assert (result["verdict"], result["errors"]) == ("fails", ["40001"])


@pytest.mark.parametrize(
    ("race", "line", "expected_text"),
    [
        ("-- @session a\nSELECT 1;\nSELECT * FROM missing;", 3, '"missing" does not exist'),
        ("-- @setup\n\\i schema.sql\n-- @session a\nSELECT 1;", 2, "No file can be included"),
        (f"\n-- @session a copies={MAX_HOSTED_SESSIONS + 1}\nSELECT 1;", 2, "8 sessions"),
        ("", None, "There is no session"),
        ("-" * (MAX_HOSTED_RACE_LENGTH + 1), None, "at most 262,144 characters"),
        ("\ud800", None, "Unicode text"),
    ],
    ids=["table", "include", "sessions", "empty", "length", "lone surrogate"],
)
def test_input_error_has_its_line(enabled_client, race, line, expected_text):
    response = enabled_client.post("/explore", json={"race": race})
    (error,) = response.json["errors"]
    assert (response.status_code, error["field"], error.get("line")) == (422, "race", line)
    assert expected_text in error["message"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.rebound.example"},
    ],
    ids=str,
)
def test_cross_origin_request_is_rejected(enabled_client, headers):
    assert (
        enabled_client.post("/explore", json={"race": WALLET_RACE}, headers=headers).status_code
        == 403
    )


@pytest.mark.parametrize("content_type", ["text/plain", "application/x-www-form-urlencoded", None])
def test_request_without_cors_preflight_is_rejected(enabled_client, content_type):
    body = json.dumps({"race": WALLET_RACE})
    assert enabled_client.post("/explore", data=body, content_type=content_type).status_code == 415


@pytest.mark.parametrize("origin", ["http://[::1]:8000", "https://SQL.example"])
def test_same_origin_request_is_accepted(enabled_client, origin):
    headers = {"Origin": origin, "Host": origin.partition("//")[2]}
    body = {"race": "-- @session a\nSELECT 1;"}
    assert enabled_client.post("/explore", json=body, headers=headers).status_code == 200


def test_timeline_is_drawn_while_disabled_and_escapes_user_text(client, result):
    modified_result = json.loads(json.dumps(result).replace("pay 1", "<b>&")) | {"later_key": 1}
    response = client.post("/explore/timeline.svg", json=modified_result)
    assert response.mimetype == "image/svg+xml"
    svg = fromstring(response.text)
    assert "<b>&" in "".join(svg.itertext())
    drawn_seqs = {int(seq) for element in svg.iter() if (seq := element.get("data-seq"))}
    assert drawn_seqs >= {step["seq"] for step in result["counterexample"]["steps"]}


def test_incomplete_counterexample_is_not_drawn(client, result):
    counterexample = result["counterexample"]
    for invalid in (
        None,
        counterexample | {"steps": counterexample["steps"][:4]},
        counterexample | {"sessions": []},
    ):
        response = client.post("/explore/timeline.svg", json=result | {"counterexample": invalid})
        assert response.json["type"] == "urn:writeskew:nothing-to-draw"


def test_html_is_written_while_disabled_and_escapes_user_text(client, result):
    modified_result = json.loads(json.dumps(result).replace("pay 1", "<script>&"))
    response = client.post("/explore/report.html", json=modified_result)
    assert response.mimetype == "text/html"
    assert "&lt;script&gt;&amp;" in response.text
    assert "<script" not in response.text
    safe = result | {"verdict": "safe", "counterexample": None}
    del safe["trace"]
    assert '<h1 class="held">Safe' in client.post("/explore/report.html", json=safe).text


def test_oversized_report_is_rejected(client, result):
    counterexample = result["counterexample"]
    fix = {"title": "", "race": "", "diff": "\n" * 30_000, "cost": "", "assumes": "", "orders": 1}
    table = counterexample["tables"][0] | {"columns": ["a"], "rows": [[""]] * 15_000}
    for oversized_part in (
        {"counterexample": counterexample | {"steps": counterexample["steps"] * 300}},
        {
            "counterexample": counterexample
            | {"sessions": [*counterexample["sessions"], *map(str, range(40))]}
        },
        {"counterexample": counterexample | {"tables": [table]}},
        {"fixes": [fix]},
    ):
        response = client.post("/explore/report.html", json=result | oversized_part)
        assert response.json["type"] == "urn:writeskew:too-much-work"


@pytest.mark.parametrize(
    "invalid_rows", [{"rows": [[]]}, {"serial_results": [[["1", "2"]]]}], ids=str
)
def test_rows_that_do_not_match_their_columns_are_rejected(client, result, invalid_rows):
    counterexample = result["counterexample"]
    invalid = result | {
        "counterexample": counterexample | {"rule": counterexample["rule"] | invalid_rows}
    }
    response = client.post("/explore/report.html", json=invalid)
    assert "one value for each column" in response.json["detail"]
