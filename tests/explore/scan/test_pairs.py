"""`Sandbox.scan` on Python callables."""

import psycopg
import pytest

from writeskew import Sandbox


@pytest.fixture(scope="module")
def sandbox(postgres_dsn):
    with Sandbox(postgres_dsn) as opened:
        execute_sql(opened, "CREATE TABLE accounts AS SELECT 100 AS balance")
        execute_sql(opened, "CREATE TABLE visits (page text)")
        yield opened


def execute_sql(sandbox, sql, *parameters):
    with psycopg.connect(sandbox.url, autocommit=True) as connection:
        cursor = connection.execute(sql, parameters)
        return cursor.fetchone()[0] if cursor.description else None


def get_verdicts(scan):
    return {" + ".join(names): result.verdict for names, result in scan.pairs.items()}


def test_lost_update_is_found_in_its_pair_only(sandbox):
    def get_balance():
        return execute_sql(sandbox, "SELECT balance FROM accounts")

    def add_deposit():
        execute_sql(sandbox, "UPDATE accounts SET balance = %s", get_balance() + 1)

    scan = sandbox.scan(add_deposit, get_balance)
    assert get_verdicts(scan) == {
        "add_deposit + add_deposit": "unsafe",
        "add_deposit + get_balance": "safe",
        "get_balance + get_balance": "safe",
    }
    assert scan.verdict == "unsafe"
    assert scan.pairs["get_balance", "get_balance"].assumptions
    assert [line["operations"] for line in scan.as_json()] == [list(each) for each in scan.pairs]
    for assert_passed in (scan.assert_safe, scan.assert_no_fault):
        with pytest.raises(AssertionError, match="UPDATE accounts SET balance"):
            assert_passed()


def test_options_reach_each_pair_and_lambdas_get_distinct_names(sandbox):
    scan = sandbox.scan(
        lambda: execute_sql(sandbox, "UPDATE accounts SET balance = balance - 60"),
        lambda: execute_sql(sandbox, "INSERT INTO visits VALUES ('/')"),
        invariant="SELECT balance >= 0 FROM accounts",
    )
    assert get_verdicts(scan) == {
        "callable 1 + callable 1": "unsafe",
        "callable 1 + callable 2": "safe",
        "callable 2 + callable 2": "safe",
    }


def test_scan_that_writes_nothing_is_inconclusive(sandbox):
    scan = sandbox.scan(lambda: execute_sql(sandbox, "SELECT balance FROM accounts"))
    assert scan.verdict == "inconclusive"
    with pytest.raises(AssertionError):
        scan.assert_no_fault()


@pytest.mark.parametrize(
    ("callables", "options"), [([], {}), ([None], {}), ([print], {"order": "1"})]
)
def test_invalid_arguments_are_rejected(sandbox, callables, options):
    with pytest.raises(TypeError):
        sandbox.scan(*callables, **options)
