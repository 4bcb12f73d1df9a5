"""The middleware in process, around a minimal app that echoes its request."""

import json
import logging
import re

import flask
import pytest
from werkzeug.test import Client

from writeskew.service.serving.logs import JsonFormatter
from writeskew.service.serving.metrics import Metrics
from writeskew.service.serving.middleware import apply_middleware
from writeskew.service.serving.settings import PREFIX, read_settings

WIKI_ORIGIN = "https://wiki.example.com"
PAGE_POLICY = "default-src 'self'"
FORWARDED_HEADERS = {
    "X-Forwarded-For": "6.6.6.6, 198.51.100.7",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Host": "tools.example.com",
    "X-Forwarded-Prefix": "/writeskew",
}


def create_test_app():
    app = flask.Flask("small")

    @app.get("/")
    @app.get("/embed")
    def get_page():
        response = flask.Response("<p>", headers={"Content-Security-Policy": PAGE_POLICY})
        response.set_etag("page")
        return response.make_conditional(flask.request)

    @app.route("/echo/<name>", methods=["GET", "POST"])
    def echo_request(name):
        return {"client": flask.request.remote_addr, "root": flask.request.root_url}

    @app.get("/error")
    def raise_error():
        raise ValueError("first line\nsecond \x9b line")

    return app


@pytest.fixture
def make_client(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", "")  # Restores the variable on teardown

    def create_client(peer="203.0.113.5", **variables):
        settings = read_settings({PREFIX + name.upper(): text for name, text in variables.items()})
        app = apply_middleware(create_test_app(), settings, Metrics(str(tmp_path)))
        return Client(lambda environ, start: app(environ | {"REMOTE_ADDR": peer}, start))

    return create_client


@pytest.mark.parametrize("proxies", ["", "10.0.0.0/8 ::1"])
def test_forwarded_headers_of_other_peers_are_ignored(make_client, proxies):
    echoed = make_client(trusted_proxies=proxies).get("/echo/x", headers=FORWARDED_HEADERS).json
    assert echoed == {"client": "203.0.113.5", "root": "http://localhost/"}


@pytest.mark.parametrize("peer", ["10.1.2.3", "::ffff:10.1.2.3", "::1"])
def test_trusted_proxy_supplies_only_the_last_forwarded_address(make_client, peer):
    response = make_client(peer, trusted_proxies="10.0.0.0/8 ::1").get(
        "/echo/x", headers=FORWARDED_HEADERS
    )
    assert response.json == {
        "client": "198.51.100.7",
        "root": "https://tools.example.com/writeskew/",
    }


def test_request_is_logged_as_one_line_with_the_response_request_id(make_client, capfd):
    response = make_client().post("/echo/x?channel=private")
    entry = json.loads(capfd.readouterr().out)
    assert entry.pop("time").endswith("+00:00")
    assert isinstance(entry.pop("duration_us"), int)
    assert entry == {
        "level": "info",
        "message": "request",
        "request_id": response.headers["X-Request-Id"],
        "client": "203.0.113.5",
        "method": "POST",
        "path": "/echo/x",
        "status": 200,
    }


def test_client_input_is_escaped_in_the_log(make_client, capfd):
    make_client().get("/%22%0A%1B%9B%E2%80%AE" + "%FF" * 5000)
    line = capfd.readouterr().out.removesuffix("\n")
    assert re.fullmatch("[ -~]{1,4095}", line)
    assert json.loads(line)["path"].startswith("/%22%0A%1B")


def test_requests_are_not_logged_above_the_info_level(make_client, capfd):
    make_client(log_level="warning").get("/")
    assert capfd.readouterr().out == ""


def test_exception_is_logged_as_one_line_with_its_request_id(make_client, caplog):
    caplog.handler.setFormatter(JsonFormatter())
    with caplog.at_level(logging.ERROR):
        make_client().get("/error", headers={"X-Request-Id": "abc-1"})
    (line,) = caplog.text.splitlines()
    entry = json.loads(line)
    assert line.isascii()
    assert (entry["level"], entry["request_id"]) == ("error", "abc-1")
    assert entry["traceback"].endswith("first line\nsecond \x9b line")


@pytest.mark.parametrize("request_id", ["", 'a"b', "caf\xe9", "x" * 129])
def test_invalid_request_id_is_replaced(make_client, request_id):
    response = make_client().get("/", headers={"X-Request-Id": request_id})
    assert re.fullmatch("[0-9a-f]{32}", response.headers["X-Request-Id"])


@pytest.mark.parametrize("conditional_headers", [{}, {"If-None-Match": '"page"'}])
@pytest.mark.parametrize(
    ("path", "setting", "ancestors"),
    [
        ("/", WIKI_ORIGIN, "'none'"),
        ("/embed", "", "'self'"),
        ("/embed", WIKI_ORIGIN, f"'self' {WIKI_ORIGIN}"),
    ],
)
def test_only_the_embed_may_be_framed(make_client, path, setting, ancestors, conditional_headers):
    response = make_client(frame_ancestors=setting).get(path, headers=conditional_headers)
    assert response.status_code == (304 if conditional_headers else 200)
    policies = response.headers.getlist("Content-Security-Policy")
    assert policies == [PAGE_POLICY, f"frame-ancestors {ancestors}"]


@pytest.mark.parametrize("path", ["/", "/echo/x", "/nowhere", "/error"])
def test_every_response_has_nosniff(make_client, path):
    assert make_client().get(path).headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("method", ["GET", "OPTIONS"])
@pytest.mark.parametrize(
    ("setting", "origin", "expected_origin", "expected_vary"),
    [
        ("", WIKI_ORIGIN, None, None),
        (WIKI_ORIGIN, WIKI_ORIGIN, WIKI_ORIGIN, "Origin"),
        (WIKI_ORIGIN, WIKI_ORIGIN + ".other.example", None, "Origin"),
        ("*", WIKI_ORIGIN, "*", None),
    ],
)
def test_cors_allows_only_listed_origins(
    make_client, method, setting, origin, expected_origin, expected_vary
):
    client = make_client(cors_origins=setting)
    headers = client.open("/echo/x", method=method, headers={"Origin": origin}).headers
    assert (headers.get("Access-Control-Allow-Origin"), headers.get("Vary")) == (
        expected_origin,
        expected_vary,
    )
