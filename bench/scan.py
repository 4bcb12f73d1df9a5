"""`writeskew scan` as a whole command, on the ten operations of examples/node."""

import json
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.stack import ROOT, VENV_BIN
from bench.timing import run_command
from writeskew.postgres.cluster import open_cluster


def measure_scan() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name, open_cluster() as dsn:
        directory = Path(shutil.copytree(ROOT / "examples/node", Path(name, "node")))
        run_command(["npm", "install", "--no-audit", "--no-fund"], directory)
        scan_command = [VENV_BIN / "writeskew", "scan", "scan.toml", "--json", "--dsn", dsn]
        for variant, variables in (("fixed", ["FIXED=1"]), ("racy", [])):
            start_time = time.perf_counter()
            output = run_command(["env", *variables, *scan_command], directory, (0, 1, 2))
            seconds = time.perf_counter() - start_time
            results = [json.loads(line) for line in output.splitlines()]
            verdicts = Counter(result["verdict"] for result in results)
            execution_count = sum(result["orders"] for result in results)
            yield (
                f"{variant} application: {len(results)} pairs {dict(verdicts)}, "
                f"{execution_count:,} executions, {seconds:.1f} s"
            )
