"""The checker against SPIN, end to end, on the advisory lock."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.stack import ROOT, VENV_BIN, Replica
from bench.timing import measure_elapsed_ms, measure_interleaved, measure_request_ms, run_command

RUN_COUNT = 12


def measure_check_against_spin() -> Iterator[str]:
    body = {"guard": "advisory_lock", "runs": RUN_COUNT}
    with Replica(workers=1) as replica:
        spin_ms, service_ms, command_ms = measure_interleaved(
            [
                partial(measure_elapsed_ms, _verify_with_spin),
                partial(measure_request_ms, f"{replica.url}/check", body),
                partial(measure_elapsed_ms, _verify_with_cli),
            ],
        )
    for name, elapsed_ms in (("POST /check", service_ms), ("writeskew check", command_ms)):
        yield (
            f"{name} proves {RUN_COUNT} runs safe in {elapsed_ms:.1f} ms, "
            f"SPIN in {spin_ms:,.0f} ms: {spin_ms / elapsed_ms:,.0f}x"
        )


def _verify_with_spin() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        shutil.copy(ROOT / "bench/baselines/advisory.pml", directory)
        run_command(["spin", f"-DN={RUN_COUNT}", "-a", "advisory.pml"], directory)
        run_command(["gcc", "-O2", "-DSAFETY", "-o", "pan", "pan.c"], directory)
        if "errors: 0" not in (report := run_command(["./pan"], directory)):
            raise RuntimeError(report)


def _verify_with_cli() -> None:
    flags = ["--guard=advisory_lock", f"--runs={RUN_COUNT}", "--json"]
    if json.loads(run_command([VENV_BIN / "writeskew", "check", *flags]))["verdict"] != "safe":
        raise RuntimeError("The advisory lock was not proved safe.")
