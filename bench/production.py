"""Benchmarks of the deployed service. Run `python -m bench.production --help`."""

import json
import random
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from itertools import count, takewhile
from statistics import quantiles
from typing import Any
from urllib.request import urlopen

import click

from bench.examples import iter_example_requests
from bench.load import TimedResponse, generate_load, open_idle_connections, send_request
from bench.stack import VENV_BIN, Replica, start_stack

THREADS_BY_WORKER_CLASS = {"sync": 1, "gthread": 4}
"""The WRITESKEW_THREADS that selects each."""

SMALL_BODY: dict[str, Any] = {}
LARGE_BODY = {"guard": "advisory_lock", "runs": 10_000, "limit": 10_000}
MAX_P99_RATIO = 5
MAX_MEMORY_GROWTH = 1.1
"""The maximum ratio of the last quarter's peak memory to the second quarter's."""


def measure_latency(requests: int, deadline: float) -> Iterator[tuple[str, bool]]:
    seconds = (deadline - time.monotonic()) / (2 * len(THREADS_BY_WORKER_CLASS))
    for name, threads in THREADS_BY_WORKER_CLASS.items():
        with start_stack(threads=threads) as (gateway, _):
            url = f"{gateway.url}/simulate"
            _measure_p99_ms(url, 200, seconds)  # Warms every worker up.
            idle_p99_ms = _measure_p99_ms(url, requests, seconds)
            with generate_load(url, LARGE_BODY) as large_responses:
                loaded_p99_ms = _measure_p99_ms(url, requests, seconds)
        _require_status_200(large_responses)
        yield (
            f"{name}: p99 {idle_p99_ms:.2f} ms idle, {loaded_p99_ms:.2f} ms beside"
            f" {len(large_responses):,} large requests:"
            f" {loaded_p99_ms / idle_p99_ms:.1f}x (target {MAX_P99_RATIO}x)",
            loaded_p99_ms <= MAX_P99_RATIO * idle_p99_ms
            or name != "sync",  # Only the default has to meet it.
        )


def _measure_p99_ms(url: str, requests: int, seconds: float) -> float:
    responses = [
        send_request(url, SMALL_BODY) for _ in _iterate_until(requests, time.monotonic() + seconds)
    ]
    _require_status_200(responses)
    return quantiles((response.seconds for response in responses), n=100)[-1] * 1000


def _require_status_200(responses: list[TimedResponse]) -> None:
    if failed := Counter(response.status for response in responses if response.status != 200):
        raise click.ClickException(f"Requests failed: {failed}")


def measure_workers(requests: int, deadline: float) -> Iterator[tuple[str, bool]]:
    seconds = (deadline - time.monotonic()) / len(THREADS_BY_WORKER_CLASS)
    for name, threads in THREADS_BY_WORKER_CLASS.items():
        with Replica(workers=1, threads=threads) as replica:
            url = f"{replica.url}/simulate"
            start_time = time.monotonic()
            with generate_load(url, SMALL_BODY, client_count=4) as responses:
                while len(responses) < requests and time.monotonic() < start_time + seconds:
                    time.sleep(0.05)
            rate = len(responses) / (time.monotonic() - start_time)
            _require_status_200(responses)
            with open_idle_connections(replica.port, 100):
                response = send_request(url, SMALL_BODY, timeout_seconds=2)
        was_served = response.status == 200
        latency_text = f"{response.seconds * 1000:.1f} ms" if was_served else "no response in 2 s"
        yield (
            f"{name}: {rate:,.0f} requests/s a worker; beside 100 idle connections, {latency_text}",
            was_served or name != "sync",
        )


def measure_memory(requests: int, deadline: float) -> Iterator[tuple[str, bool]]:
    with Replica(workers=1) as replica:
        statuses: Counter[int | str] = Counter()
        resident_mb = []
        for _, (path, body) in zip(
            _iterate_until(requests, deadline), _generate_mixed_requests(replica.url), strict=False
        ):
            statuses[send_request(replica.url + path, body).status] += 1
            resident_mb.append(replica.get_resident_memory_mb())
    size = len(resident_mb) // 4
    peaks = [max(resident_mb[quarter * size : (quarter + 1) * size]) for quarter in range(4)]
    yield (
        f"{statuses.total():,} mixed requests {dict(statuses)}: the peak in each quarter is"
        f" {', '.join(f'{peak:.1f}' for peak in peaks)} MB",
        peaks[3] <= MAX_MEMORY_GROWTH * peaks[1] and set(statuses) == {200, 404, 422},
    )


def _generate_mixed_requests(url: str) -> Iterator[tuple[str, Any]]:
    """Yield example requests, unique valid and invalid requests, and occasional large ones.

    /explore is left out, because it is disabled on the replica at `url`.
    """
    with urlopen(f"{url}/openapi.json") as document:
        example_requests = [
            example
            for example in iter_example_requests(json.load(document))
            if example.path != "/explore"
        ]
    rng = random.Random(0)
    for n in count():
        example = rng.choice(example_requests)
        yield example.path, example.body
        yield "/simulate", {"runs": rng.randint(1, 200), "jitter_ms": 500, "seed": n}
        yield f"/simulate?think_ms={n}", None
        yield rng.choice([(f"/nowhere/{n}", None), ("/simulate", {f"field_{n}": 1})])
        if n % 250 == 0:
            yield "/simulate", LARGE_BODY


def run_fuzzer(requests: int, deadline: float) -> Iterator[tuple[str, bool]]:
    with start_stack() as (gateway, replicas):
        seeds = count()
        while len(gateway.read_log()) < requests and (seconds := deadline - time.monotonic()) >= 1:
            options = (
                f"--url {gateway.url} --seed {next(seeds)} --max-time {min(int(seconds), 15)}"
                " --phases fuzzing --checks not_a_server_error"
            )
            command = [str(VENV_BIN / "schemathesis"), "run", f"{gateway.url}/openapi.json"]
            process = subprocess.run(
                command + options.split(), cwd=gateway.directory, capture_output=True, text=True
            )
            if process.returncode:
                raise click.ClickException(process.stdout + process.stderr)
        statuses = Counter(entry["status"] for entry in gateway.read_log())
        # A worker that crashed would not show above, as the gateway would have tried another.
        error_count = sum(
            e["level"] != "info" for replica in replicas for e in replica.read_log("stderr")
        )
    yield (
        f"{statuses.total():,} schemathesis cases {dict(statuses)}; {error_count} errors logged",
        max(statuses) < 500 and not error_count,
    )


def _iterate_until(max_count: int, deadline: float) -> Iterator[int]:
    return takewhile(lambda _: time.monotonic() < deadline, range(max_count))


SECTIONS = {
    "latency": (measure_latency, 10_000),
    "workers": (measure_workers, 20_000),
    "memory": (measure_memory, 100_000),
    "fuzz": (run_fuzzer, 20_000),
}
"""Each function with its default request count. It yields (line, whether the target is met)."""


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option(
    "--requests", type=click.IntRange(100), help="Overrides each section's request count."
)
@click.option(
    "--seconds", type=click.IntRange(5), default=900, show_default=True, help="For each section."
)
def main(sections: tuple[str, ...], requests: int | None, seconds: int) -> None:
    """Measure real gunicorn and nginx on loopback, and exit with 1 if a target is missed.

    \b
    latency  small requests' p99 through the gateway, idle and beside a looping large request
    workers  each worker class's throughput, and its latency with idle connections
    memory   one worker's resident memory over mixed requests
    fuzz     schemathesis through the gateway, looking for a 500
    """  # noqa: D301 (click reads the backspace character)
    are_targets_met = True
    for name in sections or SECTIONS:
        measure, default_count = SECTIONS[name]
        for line, is_target_met in measure(requests or default_count, time.monotonic() + seconds):
            click.echo(f"{name:8} {line}{'' if is_target_met else '  MISSED'}")
            are_targets_met &= is_target_met
    raise SystemExit(not are_targets_met)


if __name__ == "__main__":
    main()
