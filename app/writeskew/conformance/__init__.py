"""Conformance tests of the model against a real server.

`writeskew verify` (verify.py) replays a scenario step by step on a server (replay_backend.py), and
then searches for a simulation with the same trace (trace_matching.py, tolerances.py).

`writeskew race` (stress_test.py) executes each run freely on a thread (blocking_backend.py).

Both use a temporary schema (temporary_schema.py) and send the same SQL (statement_binding.py).
"""

from writeskew.model.scenario import Scenario


def count_required_connections(scenario: Scenario) -> int:
    """Count one connection per possible dispatch, and one for the back office."""
    return scenario.run_count * scenario.max_dispatches + scenario.back_office
