import pytest
from hypothesis import given, strategies

from writeskew.sql.plpgsql import RoutineParseError, RoutineStatement, parse_routine
from writeskew.sql.routine_body import RETURN_VALUE

CURSOR_QUERY = "SELECT a FROM t WHERE a > k"


def parse_block(statements):
    declarations = f"DECLARE c CURSOR (k int) FOR {CURSOR_QUERY};"
    return parse_routine(f"DO $$ {declarations} BEGIN {statements} END $$")


@pytest.mark.parametrize(
    ("statement", "expected_queries", "is_dynamic"),
    [
        ("x := f(1)", ["SELECT f(1)"], False),
        ("r.a[g()] = 2", ["SELECT 2", "SELECT r.a[g()]"], False),
        ("close := 1", ["SELECT 1"], False),
        ("perform f() FROM t", ["SELECT f() FROM t"], False),
        ("SELECT a, b INTO STRICT r.x, y FROM t", ["SELECT a, b FROM t"], False),
        ("SELECT INTO x a FROM t", ["SELECT a FROM t"], False),
        (
            "INSERT INTO t TABLE u RETURNING a INTO x",
            ["INSERT INTO t TABLE u RETURNING a"],
            False,
        ),
        (
            "EXECUTE q || f() INTO x USING 1, y",
            ["SELECT q || f()", "SELECT 1", "SELECT y"],
            True,
        ),
        ("RAISE NOTICE '%;', f() USING HINT = g()", ["SELECT f()", "SELECT g()"], False),
        ("ASSERT f(1, 2), 'x'", ["SELECT f(1, 2)", "SELECT 'x'"], False),
        ("RETURN NEXT f()", ["SELECT f()"], False),
        ("RETURN QUERY TABLE t", ["TABLE t"], False),
        ("RETURN QUERY EXECUTE q", ["SELECT q"], True),
        ("OPEN c(k := f())", ["SELECT f()", CURSOR_QUERY], False),
        ("OPEN d NO SCROLL FOR TABLE t", ["TABLE t"], False),
        ("FETCH RELATIVE f() FROM c INTO x", ["SELECT f()", CURSOR_QUERY], False),
        ("MOVE d", [], True),
        ("GET DIAGNOSTICS x = ROW_COUNT", [], False),
        ("FOR r IN c(1) LOOP END LOOP", ["SELECT 1", CURSOR_QUERY], False),
        (
            "FOR i IN REVERSE 9..n BY 2 LOOP END LOOP",
            ["SELECT 9", "SELECT n", "SELECT 2"],
            False,
        ),
        ("FOR r IN EXECUTE q USING 1 LOOP END LOOP", ["SELECT q", "SELECT 1"], True),
        ("FOREACH x SLICE 1 IN ARRAY f() LOOP END LOOP", ["SELECT f()"], False),
        ("WHILE r.loop LOOP END LOOP", ["SELECT r.loop"], False),
        ("DECLARE x int DEFAULT f(); BEGIN END", ["SELECT f()"], False),
        ("DO $nested$ BEGIN PERFORM 1; END $nested$", ["SELECT 1"], False),
    ],
)
def test_statement_has_all_of_its_queries(statement, expected_queries, is_dynamic):
    parsed = parse_block(f"{statement};").statements[1]
    assert parsed._replace(target=()) == RoutineStatement(1, tuple(expected_queries), is_dynamic)


@pytest.mark.parametrize(
    ("statement", "is_known"),
    [("CLOSE d", True), ("OPEN d FOR TABLE u", False), ("d := 'c'", False), ("CALL p(d)", False)],
)
def test_refcursor_has_a_known_query_if_only_one_open_assigns_it(statement, is_known):
    loop = f"LOOP FETCH NEXT FROM d INTO x; {statement}; END LOOP;"
    routine = parse_routine(f"DO $$ DECLARE d refcursor; BEGIN OPEN d FOR TABLE t; {loop} END $$")
    expected = RoutineStatement(1, ("TABLE t",) * is_known, is_dynamic=not is_known)
    assert routine.statements[2] == expected


def test_transaction_control_is_marked():
    statements = parse_block("\nCOMMIT;\nROLLBACK AND CHAIN;").statements
    assert [statement.line for statement in statements if statement.ends_transaction] == [2, 3]


def test_conditions_of_all_handlers_are_collected():
    routine = parse_block(
        "BEGIN EXCEPTION WHEN Unique_Violation OR SQLSTATE '40P01' THEN END;"
        "EXCEPTION WHEN OTHERS THEN"
    )
    assert routine.handled_conditions == {"unique_violation", "40P01", "others"}


@pytest.mark.parametrize(
    "body",
    ["AS $$\nDELETE FROM t;\nSELECT 1 $$", "\nBEGIN ATOMIC\nDELETE FROM t;\nRETURN 1; END;"],
)
def test_sql_function_has_its_statements(body):
    assert parse_routine(f"CREATE FUNCTION f() RETURNS int LANGUAGE sql {body}").statements == (
        RoutineStatement(2, ("DELETE FROM t",)),
        RoutineStatement(3, ("SELECT 1",), target=RETURN_VALUE),
    )


@pytest.mark.parametrize(
    "definition",
    [
        "SELECT 1",
        "DO 'BEGIN'",
        "DO 'BEGIN END; SELECT'",
        "DO 'BEGIN SELECT ''; END'",
        "DO 'BEGIN SELECT FROM FROM; END'",
        "DO LANGUAGE plperl 'BEGIN END'",
        "DO $$ BEGIN DO 'BEGIN END'; END $$",
    ],
)
def test_unsupported_definition_is_rejected(definition):
    with pytest.raises(RoutineParseError):
        parse_routine(definition)


WORDS = "IF THEN ELSE END LOOP FOR IN CASE WHEN FETCH OPEN DO EXECUTE INTO CONTINUE x ( ) ; ; := '"


@given(strategies.lists(strategies.sampled_from(WORDS.split()), max_size=10))
def test_arbitrary_tokens_parse_or_raise_the_parse_error(words):
    try:
        statements = parse_block(" ".join(words)).statements
    except RoutineParseError:
        return
    assert statements[0].queries == (CURSOR_QUERY,)
