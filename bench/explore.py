"""`writeskew explore` as a whole command, on the race files in bench/races."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from bench.stack import ROOT, VENV_BIN
from bench.timing import repeat_for_median, run_command
from writeskew.postgres.cluster import open_cluster

RACES_DIRECTORY = ROOT / "bench/races"
BASELINE_SCRIPT = ROOT / "bench/baselines/every_order.py"
BASELINE_RACE_NAMES = ("row-lock-4", "serializable-3", "transfers-3")
SESSION_COUNTS = (3, 4, 5, 6, 8, 16)

MANY_TABLES_SQL = "\n".join(
    f"CREATE TABLE other_{n} (id serial PRIMARY KEY, order_id int REFERENCES orders, note text);"
    for n in range(198)
)
MANY_ROWS_SQL = """
INSERT INTO orders SELECT id, 100 FROM generate_series(2, 50000) id;
INSERT INTO refunds (order_id, amount) SELECT id, 10 FROM generate_series(2, 50000) id;
CREATE INDEX ON refunds (order_id); ANALYZE;
"""


class TimedResult(NamedTuple):
    seconds: float
    """From the start of the process to its exit."""
    result: dict[str, Any]

    def __str__(self) -> str:
        verdict, execution_count = self.result["verdict"], self.result["orders"]
        return f"{verdict}, {execution_count:,} executions, {self.seconds:.2f} s"


def measure_checkout() -> Iterator[str]:
    sizes = ("2x12", "2x40", "2x100", "2x100.broken", "3x20")
    yield from _measure_race_files(*(f"checkout-{size}" for size in sizes))
    yield f"checkout-2x40, starting its own cluster: {_explore_race(_read_race('checkout-2x40'))}"


def measure_checkout_guards() -> Iterator[str]:
    """Replace the row lock of the checkout by guards that conflict with more of its statements."""
    unguarded = _read_race("checkout-2x40").replace(" FOR UPDATE", "")
    races = {
        "LOCK TABLE": unguarded.replace("SELECT quantity,", "LOCK stock; SELECT quantity,"),
        "SERIALIZABLE": unguarded.replace(
            "\nBEGIN;", " retry=40001\nBEGIN ISOLATION LEVEL SERIALIZABLE;"
        ),
    }
    with open_cluster() as dsn:
        for guard, text in races.items():
            yield f"checkout-2x40 with {guard}: {_explore_race(text, '--dsn', dsn)}"


def measure_four_session_checkout() -> Iterator[str]:
    return _measure_race_files("checkout-4x20")


def measure_independent_sessions() -> Iterator[str]:
    return _measure_race_files("independent-tables-5", "independent-rows-5")


def measure_crashes() -> Iterator[str]:
    return _measure_race_files("crash-2x10")


def measure_sorted_upsert() -> Iterator[str]:
    return _measure_race_files("sorted-upsert-100")


def measure_retries() -> Iterator[str]:
    with open_cluster() as dsn:
        timed = _explore_race(_make_retrying_race(), "--dsn", dsn)
    yield f"three SERIALIZABLE sessions with retries: {timed}"


def measure_peak_memory() -> Iterator[str]:
    """Stop a race that is too large to prove after more and more executions."""
    race_text = _set_copies(_make_retrying_race(), 5)
    with open_cluster() as dsn:
        for max_executions in (200, 2_000):
            options = ("--dsn", dsn, "--max-orders", str(max_executions), "--max-seconds", "300")
            with _make_explore_command(race_text, *options) as command:
                peak_mb, result = _run_with_peak_memory(command)
            yield f"{result['orders']:,} executions: {peak_mb:.1f} MB"


def measure_against_every_order() -> Iterator[str]:
    total_seconds = total_baseline_seconds = 0.0
    with open_cluster() as dsn:
        for name in BASELINE_RACE_NAMES:
            timed = _explore_race(_read_race(name), "--dsn", dsn)
            baseline = _run_baseline(name, dsn)
            assert timed.result["verdict"] == baseline.result["verdict"] == "safe"
            total_seconds += timed.seconds
            total_baseline_seconds += baseline.seconds
            yield f"{name}: {timed}; baseline: {baseline}: {baseline.seconds / timed.seconds:.1f}x"
    yield (
        f"together: {total_seconds:.2f} s against {total_baseline_seconds:.2f} s: "
        f"{total_baseline_seconds / total_seconds:.1f}x"
    )


def measure_large_schemas() -> Iterator[str]:
    # The rule reads one order's refunds, so that its cost does not depend on the schema.
    race_text = _read_race("serializable-3").replace(
        "<= 100 FROM refunds;", "<= 100 FROM refunds WHERE order_id = 1;"
    )
    extra_setups = {"2 tables": "", "200 tables": MANY_TABLES_SQL, "100,000 rows": MANY_ROWS_SQL}
    with open_cluster() as dsn:
        for name, sql in extra_setups.items():
            extended_text = race_text.replace("-- @session", f"{sql}\n-- @session")
            timed = _explore_race(extended_text, "--dsn", dsn)
            execution_ms = 1000 * timed.result["seconds"] / timed.result["orders"]
            yield f"{name}: {timed}, {execution_ms:.1f} ms per execution"


def measure_largest_races() -> Iterator[str]:
    """Add sessions to each race until it is no longer proved within a minute, up to 16."""
    race_texts = {
        "row lock": _read_race("row-lock-4"),
        "serializable": _read_race("serializable-3"),
        "serializable with retries": _make_retrying_race(),
    }
    with open_cluster() as dsn:
        for name, race_text in race_texts.items():
            largest_proof = "none"
            for session_count in SESSION_COUNTS:
                options = ("--dsn", dsn, "--max-seconds", "60")
                timed = _explore_race(_set_copies(race_text, session_count), *options)
                if timed.result["verdict"] != "safe":
                    break
                largest_proof = f"{session_count} sessions, {timed}"
            yield f"{name}: the largest proof within a minute is {largest_proof}"


def _measure_race_files(*names: str) -> Iterator[str]:
    with open_cluster() as dsn:
        for name in names:
            yield f"{name}: {_explore_race(_read_race(name), '--dsn', dsn)}"


def _read_race(name: str) -> str:
    return (RACES_DIRECTORY / f"{name}.race.sql").read_text()


def _make_retrying_race() -> str:
    return _read_race("serializable-3").replace("allow=", "retry=")


def _set_copies(race_text: str, copy_count: int) -> str:
    return re.sub(r"copies=\d+", f"copies={copy_count}", race_text)


@contextmanager
def _make_explore_command(race_text: str, *options: str) -> Iterator[list[str | Path]]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bench.race.sql")
        path.write_text(race_text)
        yield [VENV_BIN / "writeskew", "explore", path, "--json", *options]


def _explore_race(race_text: str, *options: str) -> TimedResult:
    with _make_explore_command(race_text, *options) as command:
        return repeat_for_median(lambda: _measure_command(command))


def _run_baseline(race_name: str, dsn: str) -> TimedResult:
    path = RACES_DIRECTORY / f"{race_name}.race.sql"
    timed = _measure_command(["env", f"DSN={dsn}", sys.executable, BASELINE_SCRIPT, path])
    # It drops thousands of tables, whose files the explorer's DROP DATABASE would have to unlink.
    with psycopg.connect(dsn) as connection:
        connection.execute("CHECKPOINT")
    return timed


def _measure_command(command: list[str | Path]) -> TimedResult:
    start_time = time.perf_counter()
    # Exit code 2 is `inconclusive`. Code 1, a verdict other than the file's @expect, is an error.
    output = run_command(command, exit_codes=(0, 2))
    timed = TimedResult(time.perf_counter() - start_time, json.loads(output))
    assert "orders" in timed.result, timed.result
    return timed


def _run_with_peak_memory(command: list[str | Path]) -> tuple[float, dict[str, Any]]:
    """Return the peak resident set size of `command` in MB, and its JSON output.

    The size is polled from /proc, because a child's ru_maxrss includes its parent's peak.
    """
    peak_kb = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return peak_kb / 1024, json.loads(process.communicate(timeout=0.05)[0])
            status = Path(f"/proc/{process.pid}/status").read_text()
            if match := re.search(r"VmHWM:\s+(\d+)", status):
                peak_kb = int(match[1])
