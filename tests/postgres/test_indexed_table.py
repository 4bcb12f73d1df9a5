"""SERIALIZABLE across customers: the model, and a table of production size with its own plans."""

from contextlib import ExitStack

import psycopg
import pytest

from tests.scenarios import load_scenario
from writeskew.conformance.verify import verify_scenario
from writeskew.model.guards import sql_templates
from writeskew.model.simulation import report
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.sql import MONTH, bind_parameters
from writeskew.model.simulation.workload import ScenarioWorkload

FIFTY_CUSTOMERS = {"guard": "serializable", "runs": 50, "customers": 50, "gap_ms": 0}
WORKLOAD = ScenarioWorkload(load_scenario(FIFTY_CUSTOMERS))


@pytest.fixture
def large_table(database):
    """10,000 customers, with a credit in each of ten months."""
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(
            ";".join(sql_templates.build_schema_sql(WORKLOAD.programs, WORKLOAD.context))
        )
        connection.execute(
            "INSERT INTO customers SELECT generate_series(1, 10000);"
            "INSERT INTO credits (customer_id, month) "
            f"SELECT id, {MONTH} - age * interval '1 month' "
            "FROM generate_series(9, 0, -1) age, customers ORDER BY age DESC, id;"
            "ANALYZE"
        )
    return database


def find_aborted_customers(dsn, customers):
    """Run one transaction per customer in lockstep, and return those that fail with 40001."""
    failed = set()
    with ExitStack() as stack:
        sessions = {
            customer: stack.enter_context(psycopg.connect(dsn, autocommit=True))
            for customer in customers
        }
        for statement in sql_templates.build_program_sql(WORKLOAD.programs[0]):
            for customer, session in sessions.items():
                try:
                    session.execute(
                        bind_parameters(statement, {"customer": customer, "month": MONTH})
                    )
                except psycopg.errors.SerializationFailure:
                    failed.add(customer)
    return failed


def test_fifty_customers_lose_no_request_in_the_model():
    metrics = report.compute_metrics(simulate_scenario(load_scenario(FIFTY_CUSTOMERS)))
    assert (metrics["serialization_failures"], metrics["valid_requests_lost"]) == (0, 0)


def test_only_customers_on_same_index_page_conflict(large_table):
    assert find_aborted_customers(large_table, range(100, 10_000, 200)) == set()
    assert find_aborted_customers(large_table, [1, 2]) == {2}


@pytest.mark.parametrize(
    "guard", ["serializable", "lock_existing_rows", "unique_slot", "quota_row", "customer_version"]
)
@pytest.mark.parametrize("existing_credits", [0, 1])
def test_replay_has_no_conflicts_between_customers(workspace, guard, existing_credits):
    changes = {"guard": guard, "isolation": "serializable", "existing_credits": existing_credits}
    result = verify_scenario(load_scenario(FIFTY_CUSTOMERS | changes), workspace)
    assert result["agrees"], result["first_difference"]
    assert result["postgres"]["metrics"]["serialization_failures"] == 0
