"""Fault injection behind the gateway, under steady load."""

import os
import signal
from contextlib import contextmanager

import pytest

from bench.load import generate_load, open_idle_connections, send_request
from bench.stack import wait_until


@contextmanager
def generate_steady_load(url, killed_worker_count=0):
    """Send requests to `url`, and yield a function that waits for 40 more responses.

    Each response must be a complete 200, except one for each of `killed_worker_count` workers:
    nginx cannot retry a request after it has forwarded the response headers.
    """
    with generate_load(f"{url}/simulate", {"runs": 20}, client_count=4) as responses:

        def wait_for_responses():
            target_count = len(responses) + 40
            wait_until(lambda: len(responses) >= target_count, "more responses")

        wait_for_responses()
        yield wait_for_responses
    failed_statuses = [response.status for response in responses if response.status != 200]
    assert len(failed_statuses) <= killed_worker_count
    assert 502 not in failed_statuses


def test_requests_fail_over_when_a_replica_is_killed(stack, url):
    replica = stack.replicas[0]
    with generate_steady_load(url, killed_worker_count=2) as wait_for_responses:
        replica.process.send_signal(signal.SIGSTOP)  # Or it would replace its workers
        for pid in [*replica.get_worker_pids(), replica.process.pid]:
            os.kill(pid, signal.SIGKILL)
        replica.process.wait()
        wait_for_responses()
        replica.start()


def test_the_requests_of_killed_workers_are_retried_and_the_workers_replaced(stack, url):
    with generate_steady_load(url, killed_worker_count=4) as wait_for_responses:
        for replica in stack.replicas * 2:
            killed_pid = replica.get_worker_pids()[0]
            os.kill(killed_pid, signal.SIGKILL)
            wait_until(
                lambda: len(set(replica.get_worker_pids()) - {killed_pid}) == replica.worker_count,  # noqa: B023
                "a new worker",
            )
            wait_for_responses()


def test_a_rolling_restart_loses_no_request(stack, url):
    with generate_steady_load(url) as wait_for_responses:
        for replica in stack.replicas:
            assert replica.stop() == 0
            wait_for_responses()
            replica.start()
        wait_for_responses()


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"POST /writeskew/simul",
        b"POST /writeskew/simulate HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{",
        b"GET /writeskew/healthz HTTP/1.1\r\nHost: x\r\n\r\n",
    ],
    ids=["nothing", "half a line", "half a body", "a whole request"],
)
def test_idle_connections_do_not_starve_other_clients(stack, url, payload):
    with open_idle_connections(stack.gateway.port, 200, payload):
        # Shorter than the gateway's timeouts, so that they cannot make the test pass.
        assert send_request(f"{url}/simulate", {}, timeout_seconds=9).status == 200
