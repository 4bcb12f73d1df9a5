"""The cells of the verdict table in docs/guards.md, and guards that fail."""

from tests.scenarios import ISOLATION_LEVELS
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.scenario import DEFAULT_SCENARIOS

RUNS = 3


def build_table_scenarios(race):
    """Map each guard of `race` to its scenarios, in the order of the table's columns."""
    back_office = (False, True) if race == "credit_limit" else (False,)
    return {
        guard: [
            DEFAULT_SCENARIOS[race]._replace(
                guard=guard, runs=RUNS, isolation=level, back_office=has_back_office
            )
            for has_back_office in back_office
            for level in ISOLATION_LEVELS
        ]
        for guard in CATALOG[race]
    }


def has_fault(fault, metrics):
    """Return whether the `metrics` of a simulation or replay exhibit `fault`."""
    return {
        "breach": not metrics["invariant_held"],
        "deadlock": metrics["deadlocks"] > 0,
        "paid_twice": metrics["duplicate_grants"] > 0,
        "never_grants": metrics["valid_requests_lost"] > 0,
    }[fault]


FAILING_REQUESTS = {
    "deadlock": {"guard": ["insert", {"step": "lock_row", "mode": "update"}, "count"]},
    "paid_twice": {"guard": "quota_row", "limit": 5, "existing_credits": 3, "run_timeout_ms": 2000},
    "never_grants": {"guard": ["update_quota", "update_quota", "insert"]},
}
"""An example request for each fault that does not exceed the limit."""
