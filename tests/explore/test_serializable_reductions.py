"""The order of SERIALIZABLE steps matters only where it can decide a serialization failure."""

import pytest

from tests.explore.differential import compare_races

TABLES = """
CREATE TABLE small (id int PRIMARY KEY, n int); INSERT INTO small VALUES (1, 0), (2, 0);
CREATE TABLE large (id int PRIMARY KEY, n int);
INSERT INTO large SELECT n * 10, 0 FROM generate_series(1, 3000) n;
CREATE TABLE flag AS SELECT 0 AS n;
"""


def build_race(*transactions):
    return "".join(
        f"-- @session s{index} allow=40001\nBEGIN ISOLATION LEVEL SERIALIZABLE; {sql}; COMMIT;\n"
        for index, sql in enumerate(transactions)
    )


@pytest.mark.parametrize(
    ("read", "write"),
    [
        ("SELECT count(*) FROM small", "INSERT INTO small VALUES (3, 0)"),
        ("SELECT n FROM small LIMIT 1", "INSERT INTO small VALUES (3, 0)"),
        ("SELECT EXISTS (SELECT FROM small)", "INSERT INTO small VALUES (3, 0)"),
        ("SELECT n FROM large WHERE id = 10", "INSERT INTO large VALUES (11, 0)"),
    ],
    ids=["full scan", "limit", "exists", "index scan"],
)
def test_read_and_write_commute_only_if_both_orders_conflict(postgres_dsn, read, write):
    race = build_race(f"{read}; UPDATE flag SET n = 1", f"TABLE flag; {write}")
    assert compare_races(postgres_dsn, TABLES, [race]) == [[]]


def test_read_that_fails_a_pivot_is_ordered_with_each_of_its_steps(postgres_dsn):
    race = """
-- @session pivot allow=40001
BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE flag SET n = 1; TABLE small; ROLLBACK;
-- @session other
BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO small VALUES (3, 0); COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE flag; ROLLBACK;
"""
    assert compare_races(postgres_dsn, TABLES, [race]) == [[]]


def test_executions_grow_linearly_with_the_statements(explore):
    def count_executions(statement_count):
        updates = ["UPDATE small SET n = n + 1 WHERE id = {0}"] * statement_count
        race = build_race(*("; ".join(updates).format(key) for key in (1, 2)))
        result = explore(f"-- @setup\n{TABLES}{race}-- @finally\nSELECT true;")
        assert result["verdict"] == "safe"
        return result["orders"]

    assert count_executions(6) < 2.5 * count_executions(3)
