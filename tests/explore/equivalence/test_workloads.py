"""Race files without a rule: correct ones raise no false alarm, and broken ones are found."""

import re
from pathlib import Path

import pytest


def load_workloads(file_name):
    """Return the parameters of each workload: the words of its heading after the name, its text."""
    _, *pieces = re.split(r"(?m)^-- ## (.*)\n", Path(__file__).with_name(file_name).read_text())
    headings = (heading.split() for heading in pieces[::2])
    return [
        pytest.param(*words, text, id=name)
        for (name, *words), text in zip(headings, pieces[1::2], strict=True)
    ]


@pytest.mark.parametrize("text", load_workloads("correct.sql"))
def test_correct_workload_is_safe(explore, text):
    assert explore(text)["verdict"] == "safe"


@pytest.mark.parametrize("text", load_workloads("correct.sql"))
def test_correct_workload_passes_without_reductions(explore, text):
    """The reductions skip the schedules that only permute generated values."""
    result = explore(text, use_reductions=False, preemption_bound=1)
    assert result["verdict"] in ("safe", "bounded")


@pytest.mark.parametrize(("table", "text"), load_workloads("broken.sql"))
def test_broken_workload_is_unsafe(explore, table, text):
    result = explore(text)
    assert result["verdict"] == "unsafe"
    assert f"{table} in this order" in str(result["counterexample"]["tables"])
