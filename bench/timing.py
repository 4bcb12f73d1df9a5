"""Timing helpers for the benchmarks."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, Protocol

from bench.load import send_request

DEFAULT_ROUND_COUNT = 3
MAX_REPEATED_SECONDS = 3
"""A measurement that takes longer is not repeated."""


class Timed(Protocol):
    @property
    def seconds(self) -> float: ...


def repeat_for_median[T: Timed](measure: Callable[[], T]) -> T:
    """Return the result of `measure` with the median duration, or its first if that is slow."""
    results = [measure()]
    if results[0].seconds <= MAX_REPEATED_SECONDS:
        results += [measure() for _ in range(DEFAULT_ROUND_COUNT - 1)]
    return sorted(results, key=lambda result: result.seconds)[len(results) // 2]


def measure_interleaved(
    measures: Sequence[Callable[[], float]], round_count: int = DEFAULT_ROUND_COUNT
) -> list[float]:
    """Return the median of each of `measures` over `round_count` rounds.

    The measures alternate, so that a change in the machine's load affects all of them.
    """
    results = [[measure() for measure in measures] for _ in range(round_count)]
    return [median(column) for column in zip(*results, strict=True)]


def measure_throughput(url: str, body: Any, seconds: int = 1) -> float:
    """Return requests per second from wrk, whose two connections keep one worker saturated."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(
            'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n'
            f"wrk.body = [[{json.dumps(body)}]]\n"
        )
        script.flush()
        options = ["--threads=1", "--connections=2", "--timeout=30s", f"--duration={seconds}s"]
        report = run_command(["wrk", *options, f"--script={script.name}", url])
    send_request(url, body)  # Waits for the requests that wrk left in progress.
    if "Non-2xx" in report:
        raise RuntimeError(f"{url} returned an error status for {body}")
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


def measure_request_ms(url: str, body: Any = None, expected_status: int = 200) -> float:
    response = send_request(url, body)
    if response.status != expected_status:
        raise RuntimeError(f"{url} returned {response.status} for {str(body)[:200]}")
    return response.seconds * 1000


def measure_elapsed_ms(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return (time.perf_counter() - start_time) * 1000


def run_command(
    command: Sequence[str | Path],
    working_directory: Path | None = None,
    exit_codes: Sequence[int] = (0,),
    timeout_seconds: float | None = None,
) -> str:
    """Return the standard output of `command`. On a timeout, kill its process group and raise."""
    # An installed package has its bytecode, so a command should not be timed compiling it.
    environ = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    with subprocess.Popen(
        command,
        cwd=working_directory,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout_seconds)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode not in exit_codes or not (process.returncode == 0 or stdout):
        raise RuntimeError(f"{command} exited with {process.returncode}: {stderr or stdout}")
    return stdout
