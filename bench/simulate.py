"""Throughput of POST /simulate against the SimPy service, and its scaling with input size."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from urllib.request import urlopen

from bench.baselines.simpy_service import GUARDS as BASELINE_GUARDS
from bench.stack import ROOT, VENV_BIN, Replica, Server
from bench.timing import measure_interleaved, measure_request_ms, measure_throughput
from writeskew.model.guards.catalog import CATALOG

LARGE_RUN_COUNT = 1_000
CONTENDED_GAP_MS, UNCONTENDED_GAP_MS = 0, 600
"""At the first gap every run contends, and at the second none does."""


class BaselineServer(Server):
    """The SimPy service under gunicorn, preloaded and with one sync worker like a replica."""

    def __init__(self) -> None:
        super().__init__()
        self.command = [
            VENV_BIN / "gunicorn",
            *(f"--bind={self.address}", "--workers=1", "--preload", "--no-control-socket"),
            f"--chdir={ROOT}",
            "bench.baselines.simpy_service:app",
        ]


@contextmanager
def _start_servers() -> Iterator[tuple[str, str]]:
    with Replica(workers=1) as replica, BaselineServer() as baseline:
        yield replica.url, baseline.url


def _make_body(guard: str, run_count: int, gap_ms: int) -> dict[str, object]:
    return {"guard": guard, "runs": run_count, "limit": run_count, "gap_ms": gap_ms}


def _compare_with_baseline(run_count: int, gap_ms: int) -> Iterator[str]:
    with _start_servers() as urls:
        for guard in BASELINE_GUARDS:
            body = _make_body(guard, run_count, gap_ms)
            writeskew_rate, baseline_rate = measure_interleaved(
                [partial(measure_throughput, f"{url}/simulate", body) for url in urls]
            )
            yield (
                f"{guard:18} {run_count:5,} runs, gap {gap_ms:3}: "
                f"{writeskew_rate:,.1f} requests/s against {baseline_rate:,.1f}: "
                f"{writeskew_rate / baseline_rate:.2f}x"
            )


def measure_contended_throughput() -> Iterator[str]:
    return _compare_with_baseline(LARGE_RUN_COUNT, CONTENDED_GAP_MS)


def measure_small_throughput() -> Iterator[str]:
    return _compare_with_baseline(2, CONTENDED_GAP_MS)


def measure_uncontended_throughput() -> Iterator[str]:
    return _compare_with_baseline(LARGE_RUN_COUNT, UNCONTENDED_GAP_MS)


def measure_scaling() -> Iterator[str]:
    with Replica(workers=1) as replica:
        for guard in CATALOG["credit_limit"]:
            for gap_ms in (CONTENDED_GAP_MS, UNCONTENDED_GAP_MS):
                bodies = [
                    _make_body(guard, run_count, gap_ms) for run_count in (10, 100, 1_000, 10_000)
                ]
                latencies_ms = measure_interleaved(
                    [partial(measure_request_ms, f"{replica.url}/simulate", b) for b in bodies]
                )
                max_ratio = max(large / small for small, large in pairwise(latencies_ms))
                yield (
                    f"{guard:18} gap {gap_ms:3}: "
                    f"{' / '.join(f'{ms:.1f}' for ms in latencies_ms)} ms; "
                    f"ten times the runs costs up to {max_ratio:.1f}x"
                )


def measure_pagination() -> Iterator[str]:
    with Replica(workers=1) as replica:
        url = f"{replica.url}/simulate?guard=advisory_lock&runs=10000&limit=10000"
        with urlopen(url) as response:
            last_page = json.load(response)["trace"]["total_pages"]
        first_page_ms, last_page_ms = measure_interleaved(
            [partial(measure_request_ms, f"{url}&page={n}") for n in (1, last_page)], 21
        )
    yield (
        f"page 1 takes {first_page_ms:.1f} ms and page {last_page} {last_page_ms:.1f} ms: "
        f"{last_page_ms / first_page_ms:.2f}x"
    )
