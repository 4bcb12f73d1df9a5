"""A script sends the server the same statements as real psql does, and each on its own."""

import pytest

from tests import psql
from writeskew.errors import Mistake
from writeskew.explore.race_file.psql_interpreter import PsqlInterpreter
from writeskew.postgres.connection import Connection
from writeskew.sql.lexer import split_statements, tokenize

SCRIPTS = [
    r"""\set a 'it''s' \\ \set b 'x\\y' :a "q" \\ SELECT :'a', :'b', 1 AS :"a";""",
    r"\set a '\303\251\x41\tz' \\ SELECT :'a';",
    "SELECT 1 AS a, 'x' AS b \\gset p_\nSELECT :p_a, :'p_b', :{?a};",
    "\\set a 1\nSELECT NULL AS a \\gset\nSELECT :{?a};",
    "\\set a 1\nSELECT 2 AS a WHERE false \\gset\nSELECT :a;",
    "\\set a 1\n\\unset a\n\\set b\nSELECT :{?a}, :{?b};",
    "\\if no\n\\if yes\nSELECT 1;\n\\else\nSELECT 2;\n\\endif\n\\elif on\nSELECT 3;\n"
    "\\elif t\nSELECT 4;\n\\else\nSELECT 5;\n\\endif",
    "SELECT 1\n\\if f\n+ 2;\n\\else\n+ 4\n\\endif\n;",
    "SELECT 1;\n\\if f\n\\quit\n\\endif\nSELECT 2\n\\quit\nSELECT 3;",
    "SELECT 1 / 0; SELECT :ERROR, :'SQLSTATE'; SELECT :ERROR, :'LAST_ERROR_SQLSTATE';",
    "SELECT generate_series(1, 3); SELECT :ROW_COUNT; SHOW enable_sort; SELECT :ROW_COUNT;",
    "\\set a ':b + 1'\n\\set b 2\nSELECT :a, :'a';",
    "\\set q 'SELECT 1; /* c */ SELECT 2;'\n:q\n:q\nSELECT 3;",
    "\\set end ';'\nSELECT 1 :end SELECT 2 :end",
    "SELECT 1;; SELECT 2 \\g\n\\g\n",
    "\\set a 1\nSELECT $$;:a$$, $x$ $$; $x$, E'\\';:a', '\\', ';' /* /* ; */ :a */ -- ;\n, :a;",
    "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; "
    "SELECT CASE WHEN true THEN 2 END; END; SELECT f();",
    "CREATE FUNCTION begin() RETURNS int RETURN 7; SELECT begin();",
    "\\set int 9\nSELECT ('{1,2,3}'::int[])[2:3], :int::int, ('{1,2}'::int[])[1\\:int4(1)];",
]


def iter_statements(text):
    return PsqlInterpreter(tokenize(text, "test"), {}).iter_statements()


@pytest.mark.parametrize("text", SCRIPTS)
def test_script_returns_the_same_rows_as_in_psql(database, text):
    error_words = ("ERROR:", "22012", "no", "rows", "returned", "for", "\\gset")
    expected = [word for word in psql.run_script(database, text) if word not in error_words]

    connection, printed = Connection(database), []
    connection.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    interpreter = PsqlInterpreter(tokenize(text, "test"), {})
    for statement in interpreter.iter_statements():
        assert len(split_statements(statement.sql)) == 1
        connection.send(statement.sql)
        result = interpreter.apply_result(statement, connection.wait())
        if statement.gset_prefix is None:
            printed += ["|".join(row) for row in result.rows]
    connection.close()
    assert expected
    assert " ".join(printed).split() == expected


@pytest.mark.parametrize(
    "text",
    [
        "\\set close )\nSELECT (1 :close; SELECT 2;",
        "SELECT\n\\if t\n(1\n\\else\n(2\n\\endif\n); SELECT 2;",
        "\\set a ':a'\nSELECT :a;",
    ],
)
def test_expansion_that_is_not_one_statement_is_an_input_error(text):
    with pytest.raises(Mistake, match=r"more than one statement|holds itself"):
        list(iter_statements(text))


def test_query_is_split_as_the_server_splits_it():
    query = "-- @setup\nSELECT a[1:n];; COPY t FROM STDIN; SELECT ';'"
    assert split_statements(query) == ["SELECT a[1:n]", "COPY t FROM STDIN", "SELECT ';'"]


def test_copies_differ_when_a_variable_leads_to_their_number(explore):
    result = explore(r"""
        -- @setup
        CREATE TABLE t (n int);
        INSERT INTO t VALUES (0);
        \set mine ':copy'
        -- @session s copies=2
        UPDATE t SET n = :mine;
        -- @observe
        TABLE t;
    """)
    assert result["observed"] == [[["1"]], [["2"]]]


def test_copy_variable_in_a_comment_does_not_break_symmetry(explore):
    text = """
        -- @setup
        CREATE TABLE t AS SELECT 0 AS n;
        -- @session s copies=3
        UPDATE t {comment} SET n = n + 1;
        -- @finally
        SELECT n = 3 FROM t;
    """
    plain, commented = (explore(text.format(comment=each)) for each in ("", "/* no :copy */"))
    assert commented["orders"] == plain["orders"]
