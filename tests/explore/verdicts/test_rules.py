"""When rules are evaluated, and what a counterexample says about their violation."""

import pytest

LOST_UPDATE = """
    -- @setup
    CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n >= 0)); INSERT INTO t VALUES (1, 5), (2, 0);
    -- @session add {options}
    BEGIN ISOLATION LEVEL {level};
    SELECT n FROM t WHERE id = 1 \\gset
    UPDATE t SET n = :n + 1 WHERE id = 1;
    COMMIT;
    -- @session double {options}
    BEGIN ISOLATION LEVEL {level};
    SELECT n FROM t WHERE id = 1 \\gset
    UPDATE t SET n = :n * 2 WHERE id = 1;
    COMMIT;
    -- @serial
    SELECT n FROM t WHERE id = 1;
"""


def test_autocommit_statement_and_its_commit_are_two_steps(explore, get_step_kinds):
    result = explore("""
        -- @setup
        CREATE TABLE credits (n int);
        -- @session grant copies=2
        INSERT INTO credits SELECT 1 WHERE (SELECT count(*) FROM credits) < 1;
        -- @invariant one credit
        SELECT count(*) <= 1 FROM credits;
    """)
    assert [kind for _, kind in get_step_kinds(result)] == ["statement"] * 2 + ["commit"] * 2
    (table,) = result["counterexample"]["tables"]
    assert (table["name"], table["rows"]) == ("credits", [["1"], ["1"]])


def test_serial_rule_lists_the_results_of_a_lost_update(explore):
    race = LOST_UPDATE.format(level="READ COMMITTED", options="")
    counterexample = explore(race)["counterexample"]
    assert counterexample["rule"]["serial_results"] == [[["11"]], [["12"]]]
    assert counterexample["anomaly"] == "lost update"
    assert counterexample["conflicting_rows"] == ["t (id = 1)"]


@pytest.mark.parametrize("options", ["retry=40001", "allow=40001"])
def test_serial_rule_holds_under_serializable(explore, options):
    result = explore(LOST_UPDATE.format(level="SERIALIZABLE", options=options))
    assert (result["verdict"], result["handled_errors"]) == ("safe", ["40001"])


def test_write_skew_names_both_rows(explore):
    counterexample = explore("""
        -- @setup
        CREATE TABLE doctors (id int PRIMARY KEY, is_on_call bool);
        INSERT INTO doctors VALUES (1, true), (2, true);
        -- @session leave copies=2
        BEGIN ISOLATION LEVEL REPEATABLE READ;
        SELECT count(*) > 1 AS may_leave FROM doctors WHERE is_on_call \\gset
        UPDATE doctors SET is_on_call = false WHERE id = :copy AND :'may_leave';
        COMMIT;
        -- @invariant
        SELECT bool_or(is_on_call) FROM doctors;
    """)["counterexample"]
    assert counterexample["anomaly"] == "write skew"
    assert sorted(counterexample["conflicting_rows"]) == ["doctors (id = 1)", "doctors (id = 2)"]


def test_check_and_update_of_one_row_is_no_write_skew(explore):
    counterexample = explore("""
        -- @setup
        CREATE TABLE stock (id int PRIMARY KEY, n int); INSERT INTO stock VALUES (1, 1);
        -- @session buy copies=2
        SELECT n > 0 AS is_available FROM stock WHERE id = 1 \\gset
        UPDATE stock SET n = n - 1 WHERE id = 1 AND :'is_available';
        -- @invariant
        SELECT n >= 0 FROM stock;
    """)["counterexample"]
    assert counterexample["anomaly"] == "lost update"
    assert counterexample["conflicting_rows"] == ["stock (id = 1)"]


def test_read_skew_is_named(explore):
    counterexample = explore("""
        -- @setup
        CREATE TABLE accounts (id int PRIMARY KEY, balance int); CREATE TABLE reports (total int);
        INSERT INTO accounts VALUES (1, 50), (2, 50);
        -- @session report
        BEGIN;
        SELECT balance AS first FROM accounts WHERE id = 1 \\gset
        SELECT balance AS second FROM accounts WHERE id = 2 \\gset
        INSERT INTO reports VALUES (:first + :second);
        COMMIT;
        -- @session transfer
        BEGIN;
        UPDATE accounts SET balance = 40 WHERE id = 1;
        UPDATE accounts SET balance = 60 WHERE id = 2;
        COMMIT;
        -- @finally
        SELECT total = 100 FROM reports;
    """)["counterexample"]
    assert counterexample["anomaly"] == "read skew"


def test_violated_rule_outranks_an_error_that_is_found_first(explore):
    result = explore("""
        -- @setup
        CREATE TABLE t (n int);
        -- @session grant copies=2
        SELECT count(*) AS seen FROM t \\gset
        INSERT INTO t SELECT 1 / (1 - :seen);
        -- @invariant
        SELECT count(*) <= 1 FROM t;
    """)
    assert (result["verdict"], result["errors"]) == ("unsafe", ["22012"])


def test_fault_that_needs_no_overlap_is_serial(explore):
    counterexample = explore("""
        -- @setup
        CREATE TABLE t (n int UNIQUE);
        -- @session add copies=3
        INSERT INTO t VALUES (1);
    """)["counterexample"]
    assert (counterexample["is_serial"], counterexample["sessions"]) == (True, ["add 1", "add 2"])


def test_invariant_is_evaluated_after_a_commit_that_changes_no_table(explore):
    result = explore("""
        -- @setup
        SELECT lo_from_bytea(4242, 'a');
        -- @session write
        SELECT lo_put(4242, 0, 'b');
        -- @invariant
        SELECT lo_get(4242) = 'a';
    """)
    assert result["verdict"] == "unsafe"


def test_counterexample_names_the_rules_rows_and_folds_repeated_reads(explore):
    counterexample = explore("""
        -- @setup
        CREATE TABLE stock (id int PRIMARY KEY, n int); INSERT INTO stock VALUES (1, 1);
        CREATE TABLE counters (id int PRIMARY KEY, n int); INSERT INTO counters VALUES (1, 0);
        -- @session buy copies=2
        BEGIN;
        SELECT n FROM counters WHERE id = 1;
        SELECT n > 0 AS is_available FROM stock WHERE id = 1 \\gset
        SELECT n > 0 AS is_available FROM stock WHERE id = 1 \\gset
        UPDATE stock SET n = n - 1 WHERE id = 1 AND :'is_available';
        SELECT n FROM stock WHERE id = 1;
        UPDATE counters SET n = n + 1 WHERE id = 1;
        COMMIT;
        -- @invariant
        SELECT n >= 0 FROM stock;
    """)["counterexample"]
    assert counterexample["conflicting_rows"] == ["stock (id = 1)"]
    reads = [
        (step["session"], step["sql"])
        for step in counterexample["steps"]
        if step["is_conflicting"] and step["sql"].startswith("SELECT") and "stock" in step["sql"]
    ]
    assert len(reads) == len(set(reads)) == 2
