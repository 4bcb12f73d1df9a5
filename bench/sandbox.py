"""The sandbox on application code, alone and beside frontrun on the same code."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from bench.stack import ROOT
from bench.timing import repeat_for_median, run_command
from writeskew.postgres.cluster import open_cluster

CHECKOUT_WORKLOADS = ("sqlalchemy_checkout", "django_checkout")
REFUND_WORKLOADS = ("row_lock_refund", "advisory_lock_refund")

FRONTRUN_PACKAGES = (
    "frontrun[sql]==0.8.0",
    "django",
    "psycopg[binary]",
    "psycopg2-binary",
    "sqlalchemy",
)
FRONTRUN_PYTHON = os.environ.get("FRONTRUN_PYTHON", "python3.11")
"""frontrun 0.8.0 is several times slower on Python 3.14, which would be an unfair baseline."""
FRONTRUN_VENV = ROOT / ".tools" / f"frontrun-{Path(FRONTRUN_PYTHON).name}"
FRONTRUN_TIMEOUT_SECONDS = 30


class Proof(NamedTuple):
    seconds: float
    """Of the search alone, without imports and the creation of the schema."""
    verdict: str
    execution_count: int

    def __str__(self) -> str:
        return f"{self.verdict}, {self.execution_count:,} executions, {self.seconds:.2f} s"


def measure_orm_checkout() -> Iterator[str]:
    with open_cluster() as dsn:
        for workload in CHECKOUT_WORKLOADS:
            yield f"{workload}: {_run_writeskew(workload, dsn)}"


def measure_checkout_against_frontrun() -> Iterator[str]:
    return _compare_with_frontrun(CHECKOUT_WORKLOADS)


def measure_refund_against_frontrun() -> Iterator[str]:
    return _compare_with_frontrun(REFUND_WORKLOADS)


def _compare_with_frontrun(workloads: Sequence[str]) -> Iterator[str]:
    frontrun_python = _install_frontrun()
    with open_cluster() as dsn:
        for workload in workloads:
            proof = _run_writeskew(workload, dsn)
            try:
                baseline = _run_proof(
                    frontrun_python, "frontrun", workload, dsn, FRONTRUN_TIMEOUT_SECONDS
                )
            except subprocess.TimeoutExpired:
                comparison = f"did not finish in {FRONTRUN_TIMEOUT_SECONDS} s"
            else:
                comparison = str(baseline)
                if baseline.verdict == proof.verdict == "safe":
                    comparison += f": {baseline.seconds / proof.seconds:.1f}x"
            yield f"{workload}: {proof}; frontrun on {FRONTRUN_PYTHON}: {comparison}"


def _install_frontrun() -> list[str | Path]:
    """Return the command that runs Python under frontrun.

    It has its own environment, because it patches libraries and is also a pytest plugin.
    """
    venv_bin = FRONTRUN_VENV / "bin"
    if not (venv_bin / "frontrun").exists():
        if not shutil.which(FRONTRUN_PYTHON):
            raise RuntimeError(f"{FRONTRUN_PYTHON} is not on PATH. Set FRONTRUN_PYTHON.")
        run_command([FRONTRUN_PYTHON, "-m", "venv", FRONTRUN_VENV])
        run_command([venv_bin / "pip", "install", *FRONTRUN_PACKAGES])
    return [venv_bin / "frontrun", venv_bin / "python"]


def _run_writeskew(workload: str, dsn: str) -> Proof:
    return repeat_for_median(lambda: _run_proof([sys.executable], "writeskew", workload, dsn))


def _run_proof(
    python: Sequence[str | Path],
    tool: str,
    workload: str,
    dsn: str,
    timeout_seconds: float | None = None,
) -> Proof:
    database_name = f"bench_{secrets.token_hex(4)}"
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database_name}")
    url = f"postgresql:///?{urlencode(conninfo_to_dict(dsn, dbname=database_name))}"
    command = [*python, "-m", "bench.applications.prove", tool, workload, url]
    output = run_command(command, ROOT, timeout_seconds=timeout_seconds)
    return Proof(**json.loads(output.splitlines()[-1]))
