import re

import pytest

from writeskew.explore.race_file.examples import list_examples

EXAMPLE_NAMES = sorted({name.partition(".")[0] for name in list_examples()})


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_broken_example_needs_a_preemption_or_a_crash_and_its_fix_is_safe(explore, plain_dsn, name):
    text = list_examples()[f"{name}.broken"].read_text()
    broken = explore(text, plain_dsn)
    assert f"-- @expect {broken['verdict']}\n" in text
    assert broken["counterexample"]["switches"] > 0 or re.search(
        ":crash|:lost_reply", broken["order"]
    )

    text = list_examples()[f"{name}.fixed"].read_text()
    fixed = explore(text, plain_dsn)
    assert "-- @expect safe\n" in text
    assert (fixed["verdict"], fixed["never_ran"]) == ("safe", [])
