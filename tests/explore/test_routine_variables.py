"""A routine's variables narrow the rows of its statements, and never to the wrong ones."""

import pytest

from tests.explore.differential import compare_races

TABLES = """
CREATE TABLE t (id int PRIMARY KEY, n int, label text); CREATE TABLE seen (n bigint);
INSERT INTO t VALUES (1, 1, 'false'), (2, 2, 'a');
CREATE TABLE children (parent int REFERENCES t); CREATE TABLE labels (label text UNIQUE);
CREATE FUNCTION read_stable(k int) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN RETURN (SELECT sum(n) FROM t WHERE id = k); END $$;
"""
UPDATE_SECOND_ROW = "UPDATE t SET n = n + 10 WHERE id = 2;"
ROUTINES_THAT_READ_SECOND_ROW = {
    "variable": "BEGIN k := 2; RETURN (SELECT n FROM t WHERE t.id = k); END",
    "inner block": "BEGIN DECLARE k int := 2;"
    " BEGIN RETURN (SELECT n FROM t WHERE t.id = k); END; END",
    "column wins": "#variable_conflict use_column\n"
    "BEGIN RETURN (SELECT sum(n) FROM t WHERE t.id = id); END",
    "derived column wins": "#variable_conflict use_column\n"
    "BEGIN RETURN (SELECT n FROM t, (SELECT 2 AS k) s WHERE t.id = k); END",
    "variable wins": "#variable_conflict use_variable\n"
    "BEGIN RETURN (SELECT sum(n) FROM t WHERE id = k); END",
    "record wins": "#variable_conflict use_variable\nDECLARE x record;"
    " BEGIN SELECT 1 AS id INTO x; RETURN (SELECT sum(n) FROM t x WHERE x.id = k); END",
    "loop variable wins": "#variable_conflict use_variable\n"
    "BEGIN FOR n IN 1..1 LOOP RETURN (SELECT sum(t.n) FROM t WHERE n = 1); END LOOP; END",
    "alias": "BEGIN RETURN (SELECT n FROM t, (SELECT 2 AS k) r WHERE t.id = r.k); END",
    "stable callee": "BEGIN RETURN (SELECT read_stable(2) FROM t WHERE t.id = k); END",
    "execute": "BEGIN EXECUTE 'SELECT n FROM t WHERE id = $1' INTO k USING 2; RETURN k; END",
    "target": "BEGIN k := 2; SELECT n INTO k FROM t WHERE t.id = k; RETURN k; END",
}


def format_function(body):
    return f"CREATE FUNCTION f(k int, id int) RETURNS bigint LANGUAGE plpgsql AS $$\n{body} $$;"


def format_race(first, second):
    return f"""
-- @session first allow=23505
{first}
-- @session second allow=23505
{second}
-- @observe
SELECT (SELECT sum(n) FROM seen), (SELECT array_agg(t ORDER BY id) FROM t);
"""


@pytest.mark.parametrize("name", ROUTINES_THAT_READ_SECOND_ROW)
def test_read_races_with_the_update_of_its_row(explore, name):
    setup = TABLES + format_function(ROUTINES_THAT_READ_SECOND_ROW[name])
    race = format_race("INSERT INTO seen VALUES (f(1, 1));", UPDATE_SECOND_ROW)
    assert len(explore(f"-- @setup\n{setup}{race}")["observed"]) == 2


def test_unassigned_record_that_a_cached_plan_skips_raises_no_error(explore):
    body = (
        "DECLARE r record; BEGIN IF k > 0 THEN SELECT * INTO r FROM t WHERE t.id = k; END IF;"
        " UPDATE t SET n = n + 1 WHERE k > 0 AND t.id = r.id; RETURN 1; END"
    )
    race = format_race("SELECT f(1, 0); SELECT f(0, 0);", UPDATE_SECOND_ROW)
    assert explore(f"-- @setup\n{TABLES}{format_function(body)}{race}")["verdict"] == "safe"


def test_row_that_the_hash_of_a_uuid_chooses_is_never_safe(explore):
    body = (
        "BEGIN k := 1 + abs(hashtext(gen_random_uuid()::text) % 2);"
        " UPDATE t SET n = n + 1 WHERE t.id = k; RETURN 1; END"
    )
    race = format_race("SELECT f(0, 0);", UPDATE_SECOND_ROW)
    result = explore(f"-- @setup\n{TABLES}{format_function(body)}{race}")
    assert result["stop_reason"] in ("random_values", "nondeterminism")


@pytest.mark.parametrize(
    ("body", "first", "second"),
    [
        (
            "DECLARE b bool := true; BEGIN INSERT INTO labels VALUES (b) ON CONFLICT DO NOTHING;"
            " RETURN FOUND::int; END",
            "SELECT f(1, 1);",
            "INSERT INTO labels VALUES ('true');",
        ),
        (
            "BEGIN UPDATE t SET n = n * 2 WHERE t.id = k; RETURN 1; END",
            "SELECT f(1, 0);",
            "BEGIN; UPDATE t SET n = 5 WHERE id = 1; UPDATE t SET n = n + 1 WHERE id = 1; COMMIT;",
        ),
        (
            "BEGIN PERFORM FROM t WHERE t.id = k FOR UPDATE; RETURN 1; END",
            "INSERT INTO seen SELECT f(1, 0) + (SELECT n FROM t WHERE id = 2);",
            f"BEGIN; SELECT f(1, 0); {UPDATE_SECOND_ROW} COMMIT;",
        ),
        (
            "BEGIN PERFORM pg_advisory_xact_lock(k); RETURN 1; END",
            "INSERT INTO children VALUES (f(1, 0));",
            "BEGIN; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1); COMMIT;",
        ),
    ],
    ids=["cast", "wait", "wait after the caller's snapshot", "wait of the caller"],
)
def test_reductions_lose_no_result_of_a_routine(postgres_dsn, body, first, second):
    race = format_race(first, second)
    assert compare_races(postgres_dsn, TABLES + format_function(body), [race]) == [[]]


@pytest.mark.parametrize(
    "body",
    [
        "BEGIN UPDATE t SET n = n + 1 WHERE t.id = k; RETURN 1; END",
        "BEGIN UPDATE t SET n = n + 1 WHERE t.id = $1; RETURN 1; END",
        "#variable_conflict use_variable\n"
        "BEGIN UPDATE t SET n = n + 1 WHERE t.id = id; RETURN 1; END",
        "DECLARE r record; BEGIN SELECT k AS id INTO r;"
        " PERFORM FROM t WHERE t.id = r.id FOR UPDATE; INSERT INTO seen VALUES (1); RETURN 1; END",
    ],
    ids=["argument", "number", "use_variable", "field"],
)
@pytest.mark.parametrize(("key", "execution_count"), [(":copy", 1), ("1", 2)])
def test_routine_takes_the_executions_of_plain_statements(explore, body, key, execution_count):
    result = explore(
        f"-- @setup\n{TABLES}{format_function(body)}\n"
        f"-- @session add copies=2\nSELECT f({key}, {key});\n-- @finally\nSELECT true;"
    )
    assert (result["verdict"], result["orders"]) == ("safe", execution_count)
