"""`writeskew serve` itself, with no gateway."""

import json
import os
import signal
import socket
import subprocess
import time
from http.client import HTTPResponse

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from bench.load import open_idle_connections, send_request
from bench.stack import LOOPBACK, VENV_BIN, Replica, find_free_port, wait_until
from writeskew.limits import MAX_BODY_BYTES, MAX_QUERY_BYTES

WIKI_ORIGIN = "https://wiki.example.com"
POST_HEAD = (
    b"POST /simulate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 2\r\n"
)


@pytest.fixture(scope="module")
def replica():
    with Replica(cors_origins=WIKI_ORIGIN, metrics_port=find_free_port()) as running:
        yield running


def get_request_counts(replica):
    """Return the request counts of `replica` by method, route and status."""
    url = f"http://{LOOPBACK}:{replica.environ['WRITESKEW_METRICS_PORT']}/metrics"
    (family,) = text_string_to_metric_families(requests.get(url).text)
    return {
        (sample.labels["method"], sample.labels["route"], sample.labels["status"]): sample.value
        for sample in family.samples
        if sample.name.endswith("_count")
    }


def test_clients_cannot_add_metric_labels(replica):
    for n in range(3):
        requests.get(f"{replica.url}/static/{n}")
        requests.request("PROPFIND", f"{replica.url}/nowhere/{n}")
    counts = get_request_counts(replica)
    assert counts["GET", "/static/<path:name>", "404"] == counts["other", "other", "404"] == 3


def test_api_port_does_not_serve_metrics(replica):
    """A plain proxy_pass adds no header, so its requests look just like the first of these."""
    metrics_address = f"{LOOPBACK}:{replica.environ['WRITESKEW_METRICS_PORT']}"
    for headers in ({}, {"Host": metrics_address}, {"X-Forwarded-Host": metrics_address}):
        assert requests.get(f"{replica.url}/metrics", headers=headers).status_code == 404


def test_metrics_aggregate_across_workers_and_survive_a_worker_exit(replica):
    first_pid, second_pid = replica.get_worker_pids()
    for paused_pid in (first_pid, second_pid):  # So that each worker handles requests
        os.kill(paused_pid, signal.SIGSTOP)
        try:
            assert [send_request(f"{replica.url}/presets").status for _ in range(3)] == [200] * 3
        finally:
            os.kill(paused_pid, signal.SIGCONT)
    assert get_request_counts(replica)["GET", "/presets", "200"] == 6
    os.kill(first_pid, signal.SIGTERM)
    wait_until(lambda: first_pid not in replica.get_worker_pids(), "the worker's exit")
    assert get_request_counts(replica)["GET", "/presets", "200"] == 6


def test_idle_connections_block_no_worker(replica):
    with open_idle_connections(replica.port, 200):
        assert send_request(f"{replica.url}/simulate", {}, timeout_seconds=20).status == 200


def test_a_listed_origin_passes_its_preflight(replica):
    preflight_headers = {"Origin": WIKI_ORIGIN, "Access-Control-Request-Method": "POST"}
    response = requests.options(f"{replica.url}/simulate", headers=preflight_headers)
    assert response.ok
    assert response.headers["Access-Control-Allow-Origin"] == WIKI_ORIGIN
    assert "Content-Type" in response.headers["Access-Control-Allow-Headers"]


def test_gunicorn_does_not_trust_headers_from_loopback(replica):
    assert requests.get(f"{replica.url}/healthz", headers={"SCRIPT_NAME": "/other"}).ok


def test_url_over_the_limit_returns_problem_414(replica):
    response = requests.get(f"{replica.url}/simulate?{'&' * (MAX_QUERY_BYTES + 1)}")
    assert (response.status_code, response.json()["status"]) == (414, 414)
    assert response.headers["Content-Type"] == "application/problem+json"
    assert f"{MAX_QUERY_BYTES:,}" in response.json()["detail"]


def test_client_receives_413_for_an_oversize_body(replica):
    assert requests.post(f"{replica.url}/simulate", json=" " * MAX_BODY_BYTES).status_code == 413


@pytest.mark.parametrize(
    "body",
    [{"guard": "x" * 4_000_000}, {"runs": [{"think_ms": ["ab"] * 200_000}]}],
    ids=["one long text", "many short ones"],
)
def test_rejected_bodies_do_not_leak_memory(replica, body):
    before_mb = replica.get_resident_memory_mb()
    for _ in range(40):
        assert send_request(f"{replica.url}/simulate", body).status == 422
    assert replica.get_resident_memory_mb() - before_mb < 80


def test_a_worker_that_has_served_heavy_requests_stays_within_its_memory():
    nested_list = json.loads("[" * 200 + "]" * 200)
    max_contention = {"runs": 10_000, "limit": 10_000, "gap_ms": 0}
    with Replica(workers=1) as replica:
        for path, body, status in (
            ("/check", {"guard": "serializable", "runs": 1_400, "customers": 700}, 200),
            ("/export", {**max_contention, "run_timeout_ms": 1, "max_redispatches": 5}, 200),
            ("/simulate", [nested_list] * 10_400, 400),
        ):
            assert send_request(replica.url + path, body).status == status
        assert replica.get_peak_memory_mb() <= 256


def test_stalled_headers_time_out_without_restarting_the_worker():
    with Replica(workers=1) as replica:
        assert send_request(f"{replica.url}/healthz").status == 200
        workers = replica.get_worker_pids()
        with socket.create_connection((LOOPBACK, replica.port)) as connection:
            connection.sendall(b"POST /simulate HTTP/1.1\r\nHo")
            assert connection.recv(1) == b""
        assert replica.get_worker_pids() == workers


def test_stalled_body_returns_408_and_logs_no_traceback(replica):
    with socket.create_connection((LOOPBACK, replica.port)) as connection:
        connection.sendall(POST_HEAD + b"\r\n{")
        with HTTPResponse(connection) as response:
            response.begin()
            assert response.status == json.load(response)["status"] == 408
    assert not any("traceback" in entry for entry in replica.read_log("stderr"))


def test_client_that_never_disconnects_blocks_no_worker(replica):
    with socket.create_connection((LOOPBACK, replica.port)) as connection:
        connection.sendall(POST_HEAD + b"\r\n{}")
        while connection.recv(1 << 20):
            pass
        # A worker that was still reading would accept these bytes. A closed socket resets.
        with pytest.raises(ConnectionError):  # noqa: PT012
            for _ in range(50):
                connection.sendall(b"x")
                time.sleep(0.01)


def test_a_malformed_chunk_is_a_bad_request(replica):
    head = b"POST /simulate HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    with socket.create_connection((LOOPBACK, replica.port)) as connection:
        connection.sendall(head + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n{}\r\n0\r\n\r\n")
        assert connection.recv(1 << 20).startswith(b"HTTP/1.1 400")


def test_sigterm_finishes_the_current_request_and_leaves_only_json_logs(tmp_path):
    replica = Replica(workers=1)
    replica.environ["TMPDIR"] = str(tmp_path)
    with replica:
        with socket.create_connection((LOOPBACK, replica.port)) as connection:
            connection.sendall(POST_HEAD + b"Expect: 100-continue\r\n\r\n")
            assert b"100 Continue" in connection.recv(100)
            replica.process.terminate()
            wait_until(lambda: "signal: term" in str(replica.read_log("stderr")), "the signal")
            connection.sendall(b"{}")
            with HTTPResponse(connection) as response:
                response.begin()
                assert json.load(response)["metrics"]["final_credits"] == 3
        assert replica.process.wait(timeout=60) == 0
        assert [entry["status"] for entry in replica.read_log()] == [200]
        assert {entry["level"] for entry in replica.read_log("stderr")} == {"info"}
    assert list(tmp_path.iterdir()) == []


def test_service_starts_with_the_pytest_plugins_dsn_set():
    with Replica(workers=1, dsn="postgresql:///unused") as replica:
        assert send_request(f"{replica.url}/healthz").status == 200


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ([], {"WRITESKEW_WORKER": "2"}, "Did you mean WRITESKEW_WORKERS?"),
        (["--port", "9000"], {"WRITESKEW_METRICS_PORT": "9000"}, "must not be the API's port"),
        (["--host", "localhost:80"], {}, "without a port"),
    ],
)
def test_invalid_setting_prevents_startup(options, variables, message):
    command = [VENV_BIN / "writeskew", "serve", *options]
    process = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert process.returncode == 2
    assert message in process.stderr
