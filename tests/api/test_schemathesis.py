import os
import subprocess
import sys
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parent


def assert_schemathesis_passes(url, working_directory, *options):
    """Run every check on every operation of the published spec, against `url`."""
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        TEST_DIRECTORY.parents[1] / "openapi" / "openapi.json",
        f"--url={url}",
        "--checks=all",
        "--seed=1",
        "--generation-database=none",
        # Other tests share the machine, and bench/ does the timing.
        "--request-timeout=60",
        "--max-response-time=60",
        *options,
    ]
    result = subprocess.run(
        command,
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(TEST_DIRECTORY / "schemathesis_hooks.py")},
        cwd=working_directory,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "phases", [pytest.param("coverage", marks=pytest.mark.exhaustive), "examples,fuzzing,stateful"]
)
def test_schemathesis_passes_on_every_operation(service_url, tmp_path, phases):
    assert_schemathesis_passes(service_url, tmp_path, f"--phases={phases}", "--max-examples=30")
