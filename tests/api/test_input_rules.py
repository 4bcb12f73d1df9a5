import http.client
import json
from urllib.parse import urlsplit

import pytest

from writeskew import limits

JSON = "application/json"
CANONICAL_BODY = {
    "runs": [{"channel": "Zoë"}, {}],
    "guard": "quota_row",
    "isolation": "repeatable_read",
}
CANONICAL_TEXT = json.dumps(CANONICAL_BODY, indent=2, ensure_ascii=False)
INSERT_ONLY = {"guard": ["insert"]}


def assert_problem(response, status, kind=None):
    assert (response.status_code, response.content_type) == (status, "application/problem+json")
    assert response.json["status"] == status
    assert response.json["type"] == (f"urn:writeskew:{kind}" if kind else "about:blank")
    return response.json


def get_single_error(response, kind="invalid-field"):
    body = assert_problem(response, 422, kind)
    [error] = body["errors"]
    assert error["message"] in body["detail"]
    return error["field"], error["message"]


@pytest.mark.parametrize(
    "body",
    [
        CANONICAL_TEXT.encode("utf-8-sig"),
        CANONICAL_TEXT.encode("utf-16"),
        CANONICAL_TEXT.encode("utf-16-le"),
        CANONICAL_TEXT.encode("utf-16-be"),
        CANONICAL_TEXT.replace("\n", "\r\n").encode(),
        json.dumps(CANONICAL_BODY | {"limit": 2.0}),
        json.dumps(CANONICAL_BODY | {"isolation": "REPEATABLE READ", "guard": "Quota-Row"}),
        json.dumps(CANONICAL_BODY | {"scenario": " Credit  Limit "}),
    ],
)
def test_body_variant_equals_the_canonical_body(client, body):
    response = client.post("/simulate", data=body, content_type=JSON)
    assert response.status_code == 200
    assert response.data == client.post("/simulate", json=CANONICAL_BODY).data


def test_steps_and_their_options_may_be_spelled_as_in_sql(client):
    sql_spelling = [{"step": "Lock Row", "mode": "NO KEY UPDATE"}, "INSERT"]
    canonical_spelling = [
        {"step": "lock_row", "mode": "no_key_update", "row": "customer"},
        {"step": "insert"},
    ]
    response = client.post("/simulate", json={"guard": sql_spelling})
    assert response.status_code == 200
    assert (
        response.data
        == client.post("/simulate", json={"guard": {"steps": canonical_spelling}}).data
    )


@pytest.mark.parametrize(
    ("body", "field", "expected_text"),
    [
        ({"gap": 0}, "gap", 'Did you mean "gap_ms"?'),
        ({"thinkMs": 0}, "thinkMs", 'Did you mean "think_ms"?'),
        ({"runs": [{}, {"chanel": "x"}]}, "runs[1].chanel", 'Did you mean "channel"?'),
        ({"guard": "advisory"}, "guard", 'Did you mean "advisory_lock"?'),
        ({"guard": ["cuont", "insert"]}, "guard[0]", 'Did you mean "count"?'),
        ({"guard": {"steps": [{"step": "insrt"}]}}, "guard.steps[0].step", '"insert"?'),
        ({"guard": [{"step": "insert", "nowait": True}]}, "guard[0].nowait", "Allowed here: step."),
        ({"guard": [{"nowait": True}]}, "guard[0].step", "Missing; expected one of count"),
        ({"guard": {"name": "mine"}}, "guard.steps", "Missing; expected a list of 1 to"),
        ({"guard": []}, "guard", "Got an empty list"),
        ({"guard": ["count"] * (limits.MAX_STEPS + 1)}, "guard", f"1 to {limits.MAX_STEPS} items"),
        ({"guard": "conditional_update"}, "guard", '"scenario": "single_operation"'),
        ({"scenario": "single_operation", "limit": 2}, "limit", '"scenario": "credit_limit"'),
        ({"scenario": "single"}, "scenario", 'Did you mean "single_operation"?'),
        ({"scenario": None}, "scenario", "Got null"),
        ({"scenario": []}, "scenario", "Got an empty list"),
        ({"isolation": "serialisable"}, "isolation", 'Did you mean "serializable"?'),
        ({"limit": "5"}, "limit", 'Got "5"; expected a whole number from 0 to 1,000,000.'),
        ({"limit": 5.5}, "limit", "Got 5.5;"),
        ({"limit": True}, "limit", "Got true;"),
        ({"limit": None}, "limit", "Got null;"),
        ({"limit": float("nan")}, "limit", "Got NaN;"),
        ({"limit": float("inf")}, "limit", "Got Infinity;"),
        ({"limit": 10**400}, "limit", f"Got 1{'0' * 39}...;"),
        ({"limit": -1}, "limit", "Got -1;"),
        ({"write_ms": 0}, "write_ms", "from 1 to 86,400,000"),
        ({"retries": 101}, "retries", "from 0 to 100"),
        ({"runs": 0}, "runs", "from 1 to 10,000"),
        ({"runs": "2"}, "runs", "10,000, or a list"),
        ({"runs": []}, "runs", "Got an empty list"),
        ({"runs": [{}] * 10_001}, "runs", "Got a list of 10,001"),
        ({"runs": [None]}, "runs[0]", "Got null; expected an object."),
        ({"back_office": "yes"}, "back_office", 'Got "yes"; expected true or false.'),
        ({"back_office": 1}, "back_office", "Got 1;"),
        (
            {"order": [1, {"run": 1, "action": "go"}]},
            "order[1].action",
            "one of step, snapshot, wake",
        ),
        ({"runs": [{"channel": "\ud800"}]}, "runs[0].channel", r'Got "\ud800"'),
        ({"runs": [{"channel": "\x1b[2J"}]}, "runs[0].channel", r'Got "\x1b[2J"'),
        ({"runs": [{"channel": "x" * 5000}]}, "runs[0].channel", f'Got "{"x" * 40}...";'),
        ({"\udfff\n": 1}, r"\udfff\n", "Unknown name."),
        ([], "", "Got an empty list; expected an object."),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_field_error_names_the_received_and_allowed_values(client, body, field, expected_text):
    actual_field, message = get_single_error(
        client.post("/simulate", data=json.dumps(body), content_type=JSON)
    )
    assert actual_field == field
    assert expected_text in message


def test_response_lists_every_error_up_to_the_limit(client):
    three_errors = client.post("/simulate", json={"limit": -1, "runs": [{"x": 1}, {"write_ms": 0}]})
    assert {error["field"] for error in three_errors.json["errors"]} == {
        "limit",
        "runs[0].x",
        "runs[1].write_ms",
    }
    capped_errors = client.post("/simulate", json={"runs": [{"x": 1}] * 10_000})
    assert [error["field"] for error in capped_errors.json["errors"]] == [
        f"runs[{index}].x" for index in range(limits.MAX_FIELD_ERRORS)
    ]


@pytest.mark.parametrize(
    ("body", "kind", "field", "expected_text"),
    [
        (
            {"guard": ["count", "unlock", "insert"]},
            "senseless-guard",
            "guard[1]",
            "Step 2 (unlock)",
        ),
        (
            {"runs": [{"guard": {"steps": ["count"]}}]},
            "senseless-guard",
            "runs[0].guard.steps[0]",
            "add an insert",
        ),
        (
            {"guard": {"steps": ["insert"], "trigger": ["commit"]}},
            "senseless-guard",
            "guard.trigger[0]",
            "cannot stand in a trigger",
        ),
        ({"runs": [{}, {"guard": "unique_slot"}]}, "invalid-scenario", "runs[1].guard", "schema"),
        ({"order": [1, 7]}, "invalid-scenario", "order[1]", "Run 7"),
        (
            {"runs": 10_000, "limit": 10_000, "gap_ms": 0, "guard": "serializable", "retries": 100},
            "too-much-work",
            "",
            "Reduce runs",
        ),
    ],
)
def test_a_rule_across_fields_has_a_problem_type_of_its_own(
    client, body, kind, field, expected_text
):
    actual_field, message = get_single_error(client.post("/simulate", json=body), kind)
    assert actual_field == field
    assert expected_text in message


def test_too_many_custom_guards_are_rejected_before_loading(client):
    max_custom_guards = [INSERT_ONLY] * limits.MAX_CUSTOM_GUARDS
    assert client.post("/simulate", json={"runs": max_custom_guards}).status_code == 200
    response = client.post("/simulate", json={"guard": ["no such step"], "runs": max_custom_guards})
    assert get_single_error(response, "too-much-work")[0] == "runs"


def test_only_the_first_unknown_names_are_reported(client):
    body = json.dumps({f"x{index}": 1 for index in range(100_000)})
    errors = client.post("/simulate", data=body, content_type=JSON).json["errors"]
    assert [error["field"] for error in errors] == [f"x{n}" for n in range(limits.MAX_FIELD_ERRORS)]


def test_the_stated_bounds_are_accepted(client):
    day_ms = 86_400_000
    body = {"runs": 10_000, "limit": 10_000, "existing_credits": 10_000, "retries": 100}
    times = dict.fromkeys(("gap_ms", "think_ms", "write_ms", "retry_backoff_ms"), day_ms)
    response = client.post("/simulate?page_size=1000", json=body | times).json
    assert response["metrics"]["duration_ms"] == 9_999 * day_ms


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b'{\n"runs": 2,}', "line 2"),
        (b"{} {}", "Extra data"),
        (b"// two runs\n{}", 'line 1, column 1, before "// two runs"'),
        (b'{"runs": 2', "column 11, the end of the line"),
        (b'{"runs": 2, "runs": 3}', '"runs" appears more than once'),
        (b'{"runs": [{"start_ms": 1, "start_ms": 1}]}', '"start_ms" appears more than once'),
        (b"[" * 200_000, "nested too deeply"),
        (b"[%b0]" % ((b"[" * 200 + b"]" * 200 + b",") * 10_000), "opening brackets"),
        (b'{"runs": ' + b"9" * 5000 + b"}", "too many digits"),
        (CANONICAL_TEXT.encode("latin-1"), "Save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_malformed_json_returns_400_with_the_cause(client, body, expected_text):
    response = client.post("/simulate", data=body, content_type=JSON)
    assert expected_text in assert_problem(response, 400, "malformed-json")["detail"]


@pytest.mark.parametrize("content_type", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_a_content_type_that_is_not_json_gets_415(client, content_type):
    response = client.post("/simulate", data=b"{}", content_type=content_type)
    assert (content_type or "no Content-Type") in assert_problem(response, 415)["detail"]


@pytest.mark.parametrize("content_type", ["Application/JSON; charset=utf-8", "application/x+json"])
def test_any_spelling_of_the_json_content_type_is_accepted(client, content_type):
    assert client.post("/simulate", data=b"{}", content_type=content_type).status_code == 200


def test_a_body_past_the_size_limit_gets_413(client):
    def post_padded_body(length):
        return client.post("/simulate", data=b"{}".ljust(length), content_type=JSON)

    assert post_padded_body(limits.MAX_BODY_BYTES).status_code == 200
    for excess in (1, 1000):
        detail = assert_problem(post_padded_body(limits.MAX_BODY_BYTES + excess), 413)["detail"]
        assert f"{limits.MAX_BODY_BYTES:,}" in detail


@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 413), (1000, 413)])
def test_oversize_chunked_body_is_rejected_and_not_truncated(service_url, excess, status):
    connection = http.client.HTTPConnection(urlsplit(service_url).netloc, timeout=30)
    chunks = iter([b"{}".ljust(limits.MAX_BODY_BYTES + excess)])
    connection.request("POST", "/simulate", chunks, {"Content-Type": JSON})
    assert connection.getresponse().status == status
    connection.close()


@pytest.mark.parametrize(
    ("method", "url", "kind", "field", "expected_text"),
    [
        ("POST", "/simulate?pagesize=5", "invalid-field", "pagesize", 'mean "page_size"?'),
        ("POST", "/simulate?runs=5", "invalid-field", "runs", "Allowed here: page, page_size."),
        ("POST", "/simulate?page=0", "invalid-field", "page", "from 1"),
        ("POST", "/simulate?page_size=1001", "invalid-field", "page_size", "to 1,000."),
        ("POST", "/simulate?page=1&page=2", "invalid-field", "page", "more than once"),
        ("POST", "/export?format=xml", "invalid-field", "format", "json"),
        ("GET", "/guards?race=x", "invalid-field", "race", "takes no parameters."),
        ("GET", "/simulate?gap=0", "invalid-field", "gap", 'mean "gap_ms"?'),
        ("GET", "/simulate?limit=", "invalid-field", "limit", 'Got ""'),
        ("GET", "/simulate?limit=5.5", "invalid-field", "limit", 'Got "5.5"'),
        ("GET", "/simulate?limit=1_0", "invalid-field", "limit", 'Got "1_0"'),
        ("GET", f"/simulate?limit={'9' * 5000}", "invalid-field", "limit", "whole number"),
        ("GET", "/simulate?back_office=yes", "invalid-field", "back_office", "true or false"),
        ("GET", "/simulate?guard=%FF", "invalid-field", "guard", "expected one of"),
        ("GET", "/simulate?order=1,2", "invalid-field", "order", "a list as JSON text"),
        ("GET", "/simulate?runs=[{", "invalid-scenario", "runs", "Not valid JSON"),
        ("GET", "/simulate?runs=[1]", "invalid-scenario", "runs[0]", "an object"),
        ("GET", '/simulate?guard=["count"]', "senseless-guard", "guard[0]", "Step 1"),
        ("GET", "/simulate?initial_version=1", "invalid-scenario", "initial_version", "single_op"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_query_parameter_is_named(client, method, url, kind, field, expected_text):
    actual_field, message = get_single_error(client.open(url, method=method, json={}), kind)
    assert actual_field == field
    assert expected_text in message


def test_invalid_utf8_in_a_query_is_a_field_error(client):
    response = client.get("/simulate", environ_overrides={"QUERY_STRING": "guard=\xff"})
    assert get_single_error(response)[0] == "guard"


def test_an_unknown_path_or_method_is_a_problem_too(client):
    assert_problem(client.get("/simulation"), 404)
    response = client.delete("/simulate")
    assert_problem(response, 405)
    assert {"GET", "POST"} <= set(response.allow)
