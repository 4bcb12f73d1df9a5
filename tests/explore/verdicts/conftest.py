import pytest


@pytest.fixture
def get_step_kinds():
    """Return a function that lists the session and the kind of each step of a counterexample."""

    def get_step_kinds(result):
        steps = result["counterexample"]["steps"]
        return [(step["session"], step["kind"]) for step in steps if step["kind"] != "begin"]

    return get_step_kinds
