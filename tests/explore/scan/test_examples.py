"""The example applications: a scan with no rule finds exactly their races, and proves the fixes."""

import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
NODE_FAULTS = {
    "refund refund": "unsafe",
    "buy buy": "unsafe",
    "buy restock": "unsafe",
    "sign_up sign_up": "fails",
    "pay repay": "fails",
}
FASTAPI_FAULTS = {"book book": "unsafe", "like like": "unsafe"}


@pytest.mark.parametrize(
    ("example", "pair_count", "expected_faults"),
    [
        pytest.param("node", 55, NODE_FAULTS, marks=pytest.mark.exhaustive),
        ("fastapi", 6, FASTAPI_FAULTS),
    ],
    ids=["node", "fastapi"],
)
def test_scan_finds_races_and_proves_fixes(scan, example, pair_count, expected_faults):
    shutil.copytree(EXAMPLES / example, scan.directory, dirs_exist_ok=True)
    if example == "node":
        subprocess.run(["npm", "install", "--no-audit"], cwd=scan.directory, check=True)
    verdicts = {names: line["verdict"] for names, line in scan.run_json(exit_code=1).items()}
    assert len(verdicts) == pair_count
    assert {names: each for names, each in verdicts.items() if each != "safe"} == expected_faults

    scan.environment["FIXED"] = "1"
    assert [line["verdict"] for line in scan.run_json(exit_code=0).values()] == [
        "safe"
    ] * pair_count
