"""The service behind deploy/nginx.conf, under a path prefix."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urljoin

import pytest
import requests

from bench.stack import LOOPBACK, PATH_PREFIX, Gateway, Replica
from writeskew.limits import MAX_BODY_BYTES, MAX_QUERY_BYTES

PAGES = ["/", "/docs", "/embed"]
"""HTML pages, each fetched with its assets."""

JSON_HEADERS = {"Content-Type": "application/json"}
RATE_LIMITED_ADDRESS = "127.0.0.2"


def assert_problem(response, status):
    assert response.headers["Content-Type"] == "application/problem+json"
    assert (response.status_code, response.json()["status"]) == (status, status)


def test_every_get_path_in_the_spec_works_under_the_prefix(url, spec):
    (server,) = spec["servers"]
    base = urljoin(f"{url}/openapi.json", server["url"]).rstrip("/")
    assert base == url
    paths = [path for path, item in spec["paths"].items() if "get" in item]
    assert "/simulate" in paths
    statuses = {path: requests.get(base + path).status_code for path in paths}
    assert statuses == dict.fromkeys(paths, 200)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_and_its_assets_work_under_the_prefix(url, page):
    response = requests.get(url + page)
    assert response.status_code == 200
    assert "frame-ancestors" in response.headers["Content-Security-Policy"]
    assets = re.findall(
        r'<(?:script|link|img)\b[^>]*?\b(?:src|href)="(?!data:)([^"]+)"', response.text
    )
    assert assets
    for asset in (urljoin(response.url, reference) for reference in assets):
        assert asset.startswith(f"{url}/")
        assert requests.get(asset).status_code == 200, asset


def test_prefix_without_a_slash_redirects_to_the_page(url):
    assert requests.get(url, allow_redirects=False).headers["Location"] == f"{PATH_PREFIX}/"


def test_trace_pages_from_different_replicas_concatenate_to_the_full_trace(stack, url):
    scenario = {"guard": "serializable", "runs": 12, "gap_ms": 0, "jitter_ms": 30, "seed": 7}

    def fetch_trace(base, **pagination):
        return requests.post(f"{base}/simulate", json=scenario, params=pagination).json()["trace"]

    full_trace = fetch_trace(url, page_size=1000)
    assert 14 < len(full_trace["events"]) == full_trace["total"]
    pages = [
        fetch_trace(stack.replicas[page % 2].url, page=page, page_size=7)["events"]
        for page in range(1, full_trace["total"] // 7 + 2)
    ]
    assert [event for page in pages for event in page] == full_trace["events"]


def test_etag_from_one_replica_is_valid_on_the_other(stack, url):
    etag = requests.get(f"{stack.replicas[0].url}/simulate").headers["ETag"]
    for base in (stack.replicas[1].url, url):
        assert requests.get(f"{base}/simulate", headers={"If-None-Match": etag}).status_code == 304


def test_a_cookie_as_large_as_single_sign_on_sets_is_accepted(url):
    assert requests.get(f"{url}/healthz", cookies={"session": "x" * 30_000}).ok


def test_basic_authentication_allows_preflights_and_returns_problem_401(stack):
    preflight_headers = {
        "Origin": "https://wiki.example.com",
        "Access-Control-Request-Method": "POST",
    }
    with Gateway(stack.replicas, htpasswd_text="reader:{PLAIN}secret\n") as gateway:
        address = f"{gateway.url}/simulate"
        preflight = requests.options(address, headers=preflight_headers)
        assert preflight.ok
        assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
        unauthorized = requests.post(address, json={})
        assert_problem(unauthorized, 401)
        assert unauthorized.headers["WWW-Authenticate"] == 'Basic realm="writeskew"'
        assert requests.post(address, json={}, auth=("reader", "secret")).ok


def test_explorer_requires_authentication_and_falls_back_to_a_replica():
    race = "-- @setup\nCREATE TABLE t (n int);\n-- @session a\nINSERT INTO t VALUES (1);"
    request_options = {"json": {"race": race}, "auth": ("reader", "secret")}
    with (
        Replica() as replica,
        Replica(explore=True, trusted_proxies=LOOPBACK) as explorer,
        Gateway([replica] * 2, "reader:{PLAIN}secret\n", explorer) as gateway,
    ):
        address = f"{gateway.url}/explore"
        assert_problem(requests.post(address, json=request_options["json"]), 401)
        same_origin_headers = {"Origin": f"http://{gateway.address}"}
        result = requests.post(
            f"{address}?page_size=7", **request_options, headers=same_origin_headers
        ).json()
        assert (result["verdict"], result["trace"]["page_size"]) == ("safe", 7)
        dns_rebinding_headers = {"Host": "rebound.example", "Origin": "http://rebound.example"}
        assert_problem(
            requests.post(address, **request_options, headers=dns_rebinding_headers), 403
        )
        explorer.stop()
        assert "serve --explore" in requests.post(address, **request_options).json()["detail"]


def test_a_replica_logs_the_gateways_id_and_the_real_client(stack):
    with closing(HTTPConnection(stack.gateway.address, source_address=("127.0.0.3", 0))) as client:
        client.request("GET", f"{PATH_PREFIX}/healthz", headers={"X-Forwarded-For": "6.6.6.6"})
        response = client.getresponse()
        response.read()
        client.request("GET", "/")  # nginx logs one request before it reads the next.
        client.getresponse()
    request_id = response.headers["X-Request-Id"]
    entries = [entry for server in (stack.gateway, *stack.replicas) for entry in server.read_log()]
    clients = [entry["client"] for entry in entries if entry["request_id"] == request_id]
    assert clients == ["127.0.0.3"] * 2


def test_url_may_be_as_long_as_the_limit(url):
    padding = "&" * (MAX_QUERY_BYTES - 100)
    assert requests.get(f"{url}/simulate?{padding}runs=3").json()["inputs"]["runs"] == 3
    assert_problem(requests.get(f"{url}/simulate?{padding}{'&' * 100}"), 414)


@pytest.mark.parametrize(
    "encode_body", [bytes, lambda body: iter([body])], ids=["whole", "chunked"]
)
def test_a_body_may_be_as_large_as_the_limit(url, encode_body):
    body = b"{}".ljust(MAX_BODY_BYTES)
    assert (
        requests.post(f"{url}/simulate", encode_body(body), headers=JSON_HEADERS).status_code == 200
    )
    oversize_response = requests.post(
        f"{url}/simulate", encode_body(body + b" "), headers=JSON_HEADERS
    )
    assert_problem(oversize_response, 413)


def test_client_receives_the_error_for_a_large_unread_body(url):
    for _ in range(5):
        assert_problem(
            requests.post(f"{url}/nowhere", b" " * MAX_BODY_BYTES, headers=JSON_HEADERS), 404
        )


def test_a_path_outside_the_prefix_is_a_problem(stack):
    assert_problem(requests.get(f"http://{stack.gateway.address}/simulate"), 404)


def test_rate_limit_applies_to_each_client_address(stack, url):
    connection = HTTPConnection(
        LOOPBACK, stack.gateway.port, source_address=(RATE_LIMITED_ADDRESS, 0)
    )
    with closing(connection):
        for accepted_count in range(1000):  # noqa: B007
            connection.request("GET", f"{PATH_PREFIX}/healthz")
            response = connection.getresponse()
            body = response.read()
            if response.status != 200:
                break
    assert accepted_count >= 200
    assert (response.status, response.headers["Retry-After"]) == (429, "1")
    assert response.headers["Content-Type"] == "application/problem+json"
    assert json.loads(body)["status"] == 429
    assert requests.get(f"{url}/healthz").ok
