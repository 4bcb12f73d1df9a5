"""The text that each repair step produces. No server is needed."""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.repairs import repair_steps
from writeskew.explore.repairs.repair_steps import Scope
from writeskew.explore.repairs.source_editor import SourceEditor
from writeskew.explore.repairs.unique_keys import iter_implied_keys
from writeskew.sql.query_clauses import find_queries


def create_table(name, referenced_by=()):
    return SimpleNamespace(
        schema="public",
        name=name,
        columns=dict.fromkeys(["id", "k", "v"]),
        unique_keys=[SimpleNamespace(columns=("id",), is_total=True)],
        referenced_by=referenced_by,
    )


HEADING = "-- @session s\n"
TABLES = {name: create_table(name) for name in ("t", "a")} | {
    "parent": create_table("parent", referenced_by=["child"])
}
LOCK_READ = repair_steps.create_read_lock_step("t", TABLES, slice(1))
LOCK_IN_ORDER = repair_steps.create_lock_order_step(TABLES, includes_reads=False)
MERGE = repair_steps.create_merge_step(lambda item: "effect()" in item.text, ())
SORT = repair_steps.create_sort_step(TABLES)
create_on_conflict_step = partial(repair_steps.create_on_conflict_step, TABLES["t"], ["id"])


def apply_step(step, text, scope):
    editor = SourceEditor(parse_race_file(text, ""))
    return editor.format_text(step.apply(editor.original, scope))


def rewrite_session(step, body, heading=HEADING):
    return apply_step(step, heading + body, Scope(["s"])).removeprefix(HEADING)


def rewrite_routine(step, definition):
    prefix, suffix = "-- @setup\nCREATE FUNCTION f() RETURNS int ", f";\n{HEADING}SELECT f();"
    text = apply_step(step, prefix + definition + suffix, Scope(routines=["f"]))
    return text.removeprefix(prefix).removesuffix(suffix)


def test_expectation_is_changed_only_in_its_heading():
    text = (
        "-- @setup\nSELECT '\n-- @expect unsafe';\n/*\n-- @expect fails\nwas true once */\n"
        f"{HEADING}SELECT 1;\n-- @expect unsafe -- for now\n"
    )
    editor = SourceEditor(parse_race_file(text, ""))
    assert editor.format_text(editor.original) == text.replace("unsafe -- for", "safe -- for")


def test_file_without_edits_is_written_back_unchanged():
    paths = sorted((Path(__file__).parents[1] / "known_bugs").glob("*.fixed.*"))
    irregular = (
        "-- @setup\nCOPY t FROM STDIN; -- a\n1\n\\.\nSELECT 1\n"
        f"{HEADING}\n/* a; */ begin ;; select ';' -- b\n  \\gset\n\t\\echo \\\\ commit -- c"
    )
    for text in [irregular, irregular.replace("\n", "\r\n"), *(p.read_text() for p in paths)]:
        editor = SourceEditor(parse_race_file(text, ""))
        assert editor.original.setups
        assert editor.original.sessions
        assert editor.format_text(editor.original) == text


@pytest.mark.parametrize(
    ("step", "template"),
    [
        (LOCK_READ, "SELECT v FROM t WHERE id = 1{| FOR UPDATE} -- why\n;"),
        (LOCK_READ, "SELECT 'max(v) from u', 'é' FROM t{| FOR UPDATE} \\gset"),
        (LOCK_READ, "SELECT v /* count(*) */ FROM /* u */ t WHERE v = :v{| FOR UPDATE};"),
        (LOCK_READ, "SELECT v IS DISTINCT FROM k FROM ONLY public.t{| FOR UPDATE};"),
        (LOCK_READ, "SELECT v FROM t {FOR SHARE|FOR UPDATE} NOWAIT;"),
        (LOCK_READ, "SELECT v FROM t FOR NO KEY UPDATE;"),
        (LOCK_READ, "SELECT min(v) FROM (SELECT v FROM t LIMIT 1{| FOR UPDATE}) x;"),
        (LOCK_READ, "INSERT INTO u SELECT v FROM t{| FOR UPDATE} ON CONFLICT DO NOTHING;"),
        (
            LOCK_READ,
            "{|SELECT 1 FROM t x WHERE v > :'low' ORDER BY id FOR UPDATE;\n}"
            "SELECT coalesce(sum(v), 0) FROM t x WHERE v > :'low' GROUP BY k;",
        ),
        (
            LOCK_READ,
            "{|SELECT 1 FROM t WHERE v > 0 ORDER BY id FOR UPDATE;\n}"
            "SELECT EXISTS (SELECT FROM t WHERE v > 0);",
        ),
        (
            LOCK_READ,
            "{|SELECT 1 FROM t ORDER BY id FOR UPDATE;\n}SELECT v FROM t UNION SELECT 1;",
        ),
        (
            LOCK_IN_ORDER,
            "BEGIN;\nSET LOCAL lock_timeout = :timeout;\n"
            "{|SELECT 1 FROM a ORDER BY id FOR UPDATE;\n"
            "SELECT 1 FROM t WHERE (id = 2) OR (id = 1) ORDER BY id FOR UPDATE;\n}"
            "UPDATE t SET v = 1 WHERE id = 2;\nDELETE FROM a;\nDELETE FROM t WHERE id = 1;\nEND;",
        ),
        (MERGE, "{|BEGIN;\n}SELECT 1; -- a\nSELECT 2{|;\nCOMMIT;\n}"),
        (MERGE, "BEGIN;\nSELECT 1;\n-- a\n{COMMIT; |}-- b\n{BEGIN;\n|}SELECT 2;\nCOMMIT;\n"),
        (MERGE, "{|BEGIN;\n}SELECT 1;\n\\if :a\n{|  COMMIT;\n}  \\quit\n\\endif\n{|COMMIT;\n}"),
        (
            MERGE,
            "{|BEGIN;\n}SELECT 1;\n{BEGIN;\n|}\\if :a\nCOMMIT;\n\\else\nROLLBACK;\n\\endif\n",
        ),
        (MERGE, "{|BEGIN;\n}\\if :a\n\\else\n  SELECT 1;\n\\endif\n{|COMMIT;\n}"),
        (MERGE, "{|BEGIN;\n}SELECT 1;\nSELECT 2;\n{|COMMIT;\n}SELECT effect();\nSELECT 3;"),
        (
            MERGE,
            "{|BEGIN;\n}SELECT 1;\n\\if :a\n  SELECT 2;\n{|  COMMIT;\n}  SELECT effect();\n"
            "{|\\else\n  COMMIT;\n}\\endif\n",
        ),
        (MERGE, "SELECT 1;\n\\if :a\n\\else\n  SELECT effect();\n\\endif\n"),
        (MERGE, "BEGIN;\nSELECT effect();\nCOMMIT;\nSELECT 1;"),
        (MERGE, "BEGIN;\nSELECT 1;\nCOMMIT;\nINSERT INTO emails VALUES (1);"),
        (
            repair_steps.SESSION_LOCK,
            "{|SELECT pg_advisory_lock(1);\n}\\if :a\n{|SELECT pg_advisory_unlock(1);\n}\\q\n"
            "\\endif\nSELECT 1;\n{|SELECT pg_advisory_unlock(1);\n}",
        ),
        (
            repair_steps.create_isolation_step("SERIALIZABLE"),
            "begin /* serializable */ isolation level {read committed|SERIALIZABLE}, read write;"
            "SET TRANSACTION ISOLATION LEVEL {REPEATABLE READ|SERIALIZABLE}; COMMIT;",
        ),
        (SORT, "INSERT INTO t (v, id) SELECT * FROM unnest(:a, :b){| ORDER BY 2} RETURNING id;"),
        (SORT, "INSERT INTO t VALUES (2), (1){| ORDER BY 2} ON CONFLICT (k) DO UPDATE SET v = 1;"),
        (SORT, "INSERT INTO t VALUES (1);"),
        (SORT, "SELECT v FROM t ORDER BY {v DESC|id} FOR UPDATE;"),
        (SORT, "SELECT v FROM t WHERE k = 1{| ORDER BY id} FOR SHARE;"),
        (SORT, "SELECT v FROM t ORDER BY v LIMIT 1 FOR UPDATE;"),
        (
            repair_steps.create_weaker_lock_step(TABLES),
            "SELECT FROM t FOR UPDATE; SELECT FROM parent FOR {|NO KEY }UPDATE NOWAIT;",
        ),
        (
            create_on_conflict_step(updates=False),
            "INSERT INTO t VALUES (1){| ON CONFLICT (id) DO NOTHING} -- a\nRETURNING id;",
        ),
        (
            create_on_conflict_step(updates=True),
            "INSERT INTO t VALUES (1){| ON CONFLICT (id) DO UPDATE SET id = EXCLUDED.id} "
            "RETURNING k",
        ),
        (
            create_on_conflict_step(updates=True),
            "UPDATE t SET v = v + :v, k = 1 WHERE id = 1;"
            "INSERT INTO t VALUES (1){| ON CONFLICT (id) DO UPDATE SET v = t.v + :v, k = 1};",
        ),
    ],
)
def test_step_edits_a_session(step, template):
    before, after = expand_template(template)
    assert rewrite_session(step, before) == after


@pytest.mark.parametrize(
    ("step", "template"),
    [
        (
            LOCK_READ,
            "LANGUAGE plpgsql AS $f$ DECLARE n int; BEGIN\n"
            "  SELECT v INTO STRICT n FROM t WHERE k = 'é'{| FOR UPDATE}; RETURN n; END $f$",
        ),
        (
            LOCK_READ,
            "LANGUAGE plpgsql AS $$BEGIN\n  PERFORM g();\n"
            "{|  PERFORM 1 FROM t WHERE k = 1 ORDER BY id FOR UPDATE;\n}"
            "  IF EXISTS (SELECT FROM t WHERE k = 1) THEN RETURN 1; END IF; END$$",
        ),
        (
            repair_steps.create_read_lock_step("parent", TABLES, slice(1)),
            "LANGUAGE plpgsql AS $$BEGIN PERFORM FROM parent{| FOR NO KEY UPDATE}; END$$",
        ),
        (
            LOCK_IN_ORDER,
            "AS 'BEGIN {|PERFORM 1 FROM t WHERE k = ''x'' ORDER BY id FOR UPDATE; }"
            "UPDATE t SET v = 1 WHERE k = ''x''; END' LANGUAGE plpgsql",
        ),
        (
            repair_steps.ADVISORY_LOCK,
            "LANGUAGE sql AS $$ {|SELECT pg_advisory_xact_lock(1); }DELETE FROM t RETURNING v $$",
        ),
        (
            repair_steps.ADVISORY_LOCK,
            "BEGIN ATOMIC {|SELECT pg_advisory_xact_lock(1); }DELETE FROM t RETURNING v; END",
        ),
        (repair_steps.ADVISORY_LOCK, "STABLE LANGUAGE sql AS $$ SELECT v FROM t $$"),
        (
            repair_steps.SORTED_LOOP,
            "LANGUAGE plpgsql AS $$BEGIN FOR i IN SELECT unnest(ids){| ORDER BY 1} LOOP END LOOP;"
            "FOREACH i IN ARRAY {ids|ARRAY(SELECT unnest(ids) ORDER BY 1)} LOOP END LOOP; END$$",
        ),
    ],
)
def test_step_edits_a_routine(step, template):
    before, after = expand_template(template)
    assert rewrite_routine(step, before) == after


def expand_template(template):
    """Return the texts before and after the edits, which are written as `{before|after}`."""
    return [re.sub(r"\{([^{|]*)\|([^}]*)\}", group, template) for group in (r"\1", r"\2")]


def test_added_retry_joins_the_existing_option():
    step = repair_steps.create_retry_step(frozenset({"40001"}))
    text = rewrite_session(step, "SELECT 1;", "-- @session s retry = 40P01 copies=2 -- why\n")
    assert text == "-- @session s retry=40001,40P01 copies=2 -- why\nSELECT 1;"


def test_section_may_begin_on_the_line_of_a_statement():
    text = rewrite_session(MERGE, "SELECT 1; -- @expect unsafe\n")
    assert text == "BEGIN;\nSELECT 1;\nCOMMIT;\n-- @expect safe\n"


def test_unique_constraint_ends_the_setup_and_quotes_its_names():
    step = repair_steps.create_unique_step(create_table("order"), ["Name", "user", "k"])
    assert apply_step(step, f"-- @setup\nSELECT 1\n\n{HEADING}SELECT 2;", Scope()) == (
        '-- @setup\nSELECT 1;\nALTER TABLE "order" ADD UNIQUE ("Name", "user", k);\n'
        f"\n{HEADING}SELECT 2;"
    )


@pytest.mark.parametrize(
    ("sql", "expected_keys"),
    [
        ("SELECT EXISTS (SELECT FROM t WHERE k = 1 AND p = t.v)", [("k", "v")]),
        ("SELECT count(*) = count(DISTINCT v) FROM t WHERE k = 1", [("k", "v")]),
        ("SELECT FROM t GROUP BY k, v HAVING count(*) > 1", [("k", "v")]),
        ("SELECT sum(v) FROM t WHERE k = 1", []),
        ("SELECT count(*) FROM t WHERE k = 1 AND v > 0", []),
        ("SELECT count(*) FROM t", []),
    ],
)
def test_lookup_or_duplicate_count_implies_a_key(sql, expected_keys):
    (query,) = find_queries(sql)
    assert list(iter_implied_keys(query, TABLES["t"])) == expected_keys
