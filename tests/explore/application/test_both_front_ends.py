"""A race file and callables that send the same statements get the same verdict."""

from functools import partial

import psycopg
import pytest

from tests.explore.application.refunds import (
    CONDITIONAL_INSERT,
    FOR_UPDATE,
    INSERT,
    PAID,
    SCHEMA,
    TOTAL,
    WITHIN_PAYMENT,
    execute_sql,
)

FUNCTIONS = f"""
INSERT INTO orders VALUES (2, 100);
CREATE FUNCTION transfer(source int, target int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE orders SET paid = paid - 1 WHERE id = source;
    UPDATE orders SET paid = paid + 1 WHERE id = target;
END $$;
CREATE FUNCTION refund() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM orders WHERE id = 1 FOR UPDATE;
    IF ({TOTAL}) = 0 THEN {INSERT}; END IF;
END $$
"""
LOCK_ALL = "SELECT FROM orders ORDER BY id {} FOR UPDATE"


def build_copies(*statements):
    return [statements, statements]


WORKLOADS = {
    "autocommit": ("unsafe", build_copies(CONDITIONAL_INSERT)),
    "row lock": ("safe", build_copies("BEGIN", PAID + FOR_UPDATE, CONDITIONAL_INSERT, "COMMIT")),
    "row lock after the snapshot": (
        "unsafe",
        build_copies(
            "BEGIN ISOLATION LEVEL REPEATABLE READ", PAID + FOR_UPDATE, CONDITIONAL_INSERT, "COMMIT"
        ),
    ),
    "serializable without retry": (
        "fails",
        build_copies("BEGIN ISOLATION LEVEL SERIALIZABLE", CONDITIONAL_INSERT, "COMMIT"),
    ),
    "session lock": ("safe", build_copies("SELECT pg_advisory_lock(1)", CONDITIONAL_INSERT)),
    "lock released by a savepoint": (
        "unsafe",
        build_copies(
            "BEGIN", "SAVEPOINT a", PAID + FOR_UPDATE, "ROLLBACK TO a", CONDITIONAL_INSERT, "COMMIT"
        ),
    ),
    "try-lock in the statement": (
        "unsafe",
        build_copies(f"{CONDITIONAL_INSERT} AND pg_try_advisory_xact_lock(1)"),
    ),
    "lock in a function": ("safe", build_copies("SELECT refund()")),
    "deadlock in a function": ("fails", [["SELECT transfer(1, 2)"], ["SELECT transfer(2, 1)"]]),
    "deadlock between rows": (
        "fails",
        [[LOCK_ALL.format("ASC")], [LOCK_ALL.format("DESC")]],
    ),
    "unique violation": ("fails", build_copies("INSERT INTO orders VALUES (3, 0)")),
}


def send_statements(url, statements):
    """Use named prepared statements, which the proxy must instrument without changing them."""
    with psycopg.connect(url, autocommit=True) as connection:
        for sql in statements:
            connection.execute(sql, prepare=True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_same_verdict(explore, shop, name):
    verdict, sessions = WORKLOADS[name]
    sections = [f"-- @setup\n{SCHEMA};{FUNCTIONS};", f"-- @invariant\n{WITHIN_PAYMENT};"]
    for index, statements in enumerate(sessions):
        sections.append(f"-- @session s{index}\n{';\n'.join(statements)};")
    expected = explore("\n".join(sections))
    assert expected["verdict"] == verdict

    execute_sql(shop, FUNCTIONS)
    result = shop.explore(
        *(partial(send_statements, shop.url, each) for each in sessions), invariant=WITHIN_PAYMENT
    )
    assert (result.verdict, result.errors) == (verdict, expected["errors"]), result


def test_inferred_unique_violation_names_its_constraint(shop):
    execute_sql(shop, "CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE)")
    constraint_names = set()

    def add_user():
        try:
            execute_sql(shop, "INSERT INTO users VALUES (1, 'a') ON CONFLICT (id) DO NOTHING")
        except psycopg.errors.UniqueViolation as error:
            constraint_names.add(error.diag.constraint_name)

    shop.explore(add_user, add_user, finally_="SELECT count(*) = 1 FROM users").assert_safe()
    assert constraint_names == {"users_email_key"}
