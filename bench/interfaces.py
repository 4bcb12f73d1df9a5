"""Latency of every endpoint and command on small, large and maximum inputs."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.load import send_request
from bench.stack import ROOT, VENV_BIN, Replica
from bench.timing import measure_elapsed_ms, measure_interleaved, measure_request_ms, run_command
from writeskew import limits
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.conformance.verify import verify_scenario
from writeskew.model.scenario import Scenario
from writeskew.postgres.cluster import open_cluster

_LARGE_QUERY = "guard=quota_row&runs=10000&limit=5000&gap_ms=7&jitter_ms=900"
_LARGE_BODY = {"guard": "quota_row", "runs": 10_000, "limit": 5_000, "gap_ms": 7, "jitter_ms": 900}
_LARGE_FLAGS = " ".join(f"--{pair.replace('_ms', '-ms')}" for pair in _LARGE_QUERY.split("&"))
_GAP_AXIS = {"field": "gap_ms", "from": 0, "to": 999, "step": 1}

_ENDPOINTS: list[tuple[str, str, Any]] = [
    *(("", path, None) for path in ("/healthz", "/guards", "/presets", "/openapi.json", "/")),
    *(
        case
        for path in ("/simulate", "/timeline.svg", "/embed")
        for case in (
            ("defaults", path, None),
            ("10,000 runs", f"{path}?{_LARGE_QUERY}", None),
        )
    ),
    *(
        case
        for path in ("/simulate", "/timeline.svg", "/export", "/guards/sql")
        for case in (("defaults", path, {}), ("10,000 runs", path, _LARGE_BODY))
    ),
    ("defaults", "/export?format=sql", {}),
    ("defaults", "/export?format=isolationtester", {}),
    ("defaults", "/check", {}),
    ("advisory lock, 32 runs", "/check", {"guard": "advisory_lock", "runs": 32}),
    ("quota row, 32 runs", "/check", {"guard": "quota_row", "runs": 32}),
    ("serializable, 8 runs", "/check", {"guard": "serializable", "runs": 8}),
    ("defaults", "/compare", {}),
    ("12 runs", "/compare", {"runs": 12}),
    ("1,000 cells", "/sweep", {"vary": [_GAP_AXIS]}),
]
"""A label, a path, and a body if it is a POST."""

_COMMANDS = [
    "--version",
    "simulate",
    f"simulate {_LARGE_FLAGS} --json",
    f"simulate {_LARGE_FLAGS}",
    "export --format=sql",
    "check --guard=quota_row --runs=32",
    "compare",
    "sweep --vary=gap_ms=0:999:1",
    "verify",
    "race --scenario=single_operation --guard=conditional_update --trials=100",
]

_MAX_CONTENTION = {"runs": limits.MAX_RUNS, "limit": limits.MAX_RUNS, "gap_ms": 0}
_MAX_EVENTS = {**_MAX_CONTENTION, "guard": "serializable", "retries": 7}
_LISTED_RUNS = [{"start_ms": n, "think_ms": 9, "channel": "x" * 80} for n in range(limits.MAX_RUNS)]
_MAX_REDISPATCHES = {
    **_MAX_CONTENTION,
    "run_timeout_ms": 1,
    "max_redispatches": limits.MAX_REDISPATCHES,
}
_SIMULATION_BODIES = [
    _MAX_EVENTS,
    _MAX_REDISPATCHES,
    {**_MAX_CONTENTION, "guard": "customer_version"},
    {**_MAX_CONTENTION, "guard": "unique_slot", "runs": _LISTED_RUNS},
]
_CHECK_BODIES = [
    {"guard": "customer_version", "runs": 30, "limit": 9},
    {"guard": "serializable", "runs": 60, "customers": 30},
    {"guard": "quota_row", "runs": 9, "run_timeout_ms": 1, "idempotency_key": "stable", "limit": 9},
    {**_MAX_CONTENTION, "guard": "advisory_lock", "limit": 9},
    {"guard": "serializable", "runs": 1_400, "customers": 700},
]
_COMPARISON_BODIES = [
    *_CHECK_BODIES[:3],
    {"runs": 1_000, "limit": 500, "gap_ms": 0},
    {**_MAX_REDISPATCHES, "limit": limits.MAX_CREDITS, "idempotency_key": "per_retry"},
]
_HEAVIEST_BODIES_BY_PATH: dict[str, list[Any]] = {
    "/simulate?page_size=1000": _SIMULATION_BODIES,
    "/timeline.svg": _SIMULATION_BODIES,
    "/check": _CHECK_BODIES,
    "/export": _SIMULATION_BODIES,
    "/compare": _COMPARISON_BODIES,
    "/sweep": [
        {"vary": [_GAP_AXIS, {"field": "write_ms", "from": 1, "to": 10, "step": 1}]},
        {"vary": [{**_GAP_AXIS, "to": 9}], "jitter_ms": 500, "seeds": 1_000},
    ],
}
_DEEP_LISTS = json.loads("[" * 200 + "]" * 200)
_OVER_LIMIT_BODIES = [
    [_DEEP_LISTS] * 10_400,  # Almost 4 MiB
    {f"x{n}": 0 for n in range(300_000)},
    {**_MAX_CONTENTION, "guard": "serializable", "retries": limits.MAX_RETRIES},
    {**_MAX_CONTENTION, "guard": "customer_version", "retries": limits.MAX_RETRIES},
    {**_MAX_CONTENTION, "guard": ["insert", "lock_row"], "statement_ms": 1},
    {**_MAX_CONTENTION, "guard": "quota_row", "lock_timeout_ms": 30},
    {**_MAX_REDISPATCHES, "guard": ["count"] * 15 + ["insert"], "statement_ms": 1},
]


def measure_endpoints() -> Iterator[str]:
    with Replica(workers=1) as replica:
        for label, path, body in _ENDPOINTS:
            (elapsed_ms,) = measure_interleaved(
                [partial(measure_request_ms, replica.url + path, body)], 9
            )
            method = "GET" if body is None else "POST"
            name = f"{method} {path.replace(f'?{_LARGE_QUERY}', '')} {label}"
            yield f"{name:48} {elapsed_ms:7.1f} ms"


def measure_hosted_exploration() -> Iterator[str]:
    """Measure POST /explore for two sessions, which includes starting and stopping a cluster."""
    with Replica(workers=1, explore=True) as replica:
        for name in ("wallet.broken", "wallet.fixed"):
            body = {"race": (ROOT / f"examples/races/{name}.race.sql").read_text()}
            (elapsed_ms,) = measure_interleaved(
                [partial(measure_request_ms, f"{replica.url}/explore", body)], 9
            )
            yield f"POST /explore {name:14} {elapsed_ms:6,.0f} ms"


def measure_commands() -> Iterator[str]:
    for arguments in _COMMANDS:
        command = partial(run_command, [VENV_BIN / "writeskew", *arguments.split()])
        (elapsed_ms,) = measure_interleaved([partial(measure_elapsed_ms, command)])
        yield f"{elapsed_ms:7.0f} ms  writeskew {arguments.replace(_LARGE_FLAGS, '(10,000 runs)')}"


def measure_replay() -> Iterator[str]:
    def connect_and_verify() -> None:
        with TemporarySchema(dsn) as workspace:
            if not verify_scenario(Scenario(), workspace)["agrees"]:
                raise RuntimeError("The default scenario does not agree.")

    with open_cluster() as dsn:
        (elapsed_ms,) = measure_interleaved([partial(measure_elapsed_ms, connect_and_verify)], 21)
    yield f"{elapsed_ms:.1f} ms from connecting to cleaning up"


def measure_heaviest_requests() -> Iterator[str]:
    """Measure on one worker after a warm-up pass, so the peaks include retained memory."""
    with Replica(workers=1) as replica:
        for path, bodies in _HEAVIEST_BODIES_BY_PATH.items():
            for body in bodies:
                measure_request_ms(replica.url + path, body)
        for path, bodies in _HEAVIEST_BODIES_BY_PATH.items():
            replica.reset_peak_memory()
            elapsed_ms = max(measure_request_ms(replica.url + path, body) for body in bodies)
            peak_memory_mb = replica.get_peak_memory_mb()
            yield f"{path:26} {elapsed_ms:6,.0f} ms, {peak_memory_mb:4.0f} MB"
        replica.reset_peak_memory()
        responses = [send_request(f"{replica.url}/simulate", body) for body in _OVER_LIMIT_BODIES]
        elapsed_ms, peak_memory_mb = (
            max(response.seconds for response in responses) * 1000,
            replica.get_peak_memory_mb(),
        )
    if any(response.status not in (400, 422) for response in responses):
        raise RuntimeError("A request over the limits was not rejected with 400 or 422.")
    yield f"{'rejections':26} {elapsed_ms:6,.0f} ms, {peak_memory_mb:4.0f} MB"
