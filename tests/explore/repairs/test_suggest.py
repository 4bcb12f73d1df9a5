"""The fixes that are offered for sessions, and the form in which they are offered."""

import subprocess

import pytest

from bench.baselines import every_order
from tests.explore.repairs.races import LOCKED_PAYMENT_RACE, PAYMENT_RACE, SETUP, read_known_bug
from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.repairs.validation import RejectionReason
from writeskew.explore.runtime.options import Limits

FIRST_FIX_TITLES = {
    "booking-overlap": "Take an advisory lock first",
    "catch-in-aborted-transaction": "Roll back to a savepoint after the error",
    "counter-write-back": "Lock the rows of counters before relying on them",
    "deadlock-row-order": "Lock the rows first and in one order",
    "job-claimed-twice": "Use one transaction, and lock the rows of jobs before relying on them",
    "last-admin": "Lock the rows of members before relying on them",
    "max-plus-one": "Lock the rows of items before relying on them",
    "oversell": "Use one transaction, and lock the rows of stock before relying on them",
    "upsert-by-select": "Insert into settings with ON CONFLICT DO UPDATE",
}


def apply_patch(text, diff, directory):
    path = directory / "test.race.sql"
    path.write_bytes(text.encode())
    subprocess.run(["git", "apply", "-p0"], cwd=directory, check=True, input=diff.encode())
    return path.read_bytes().decode()


def list_rule_tokens(text):
    return [token.text for rule in parse_race_file(text, "").rules for token in rule.tokens]


@pytest.mark.parametrize("name", FIRST_FIX_TITLES)
def test_each_fix_of_a_known_bug_is_safe_in_the_baseline(suggest_fixes, database, tmp_path, name):
    text = read_known_bug(name)
    fixes = suggest_fixes(text, max_fixes=2).fixes
    assert fixes[0].title == FIRST_FIX_TITLES[name]
    for fix in fixes:
        assert every_order.explore(every_order.parse(fix.race), database)["verdict"] == "safe"
        assert fix.race.startswith("-- @expect safe\n")
        assert list_rule_tokens(fix.race) == list_rule_tokens(text)
        assert apply_patch(text, fix.diff, tmp_path) == fix.race


def test_fault_of_a_serial_order_has_no_fix(suggest_fixes):
    suggestions = suggest_fixes(read_known_bug("tool-call-twice"))
    assert not suggestions.fixes
    assert suggestions.rejection_counts.keys() == {
        RejectionReason.VIOLATION,
        RejectionReason.DIFFERENT_RESULT,
    }


def test_safe_file_gets_a_note_and_no_search(suggest_fixes):
    fixes, note, rejection_counts = suggest_fixes(LOCKED_PAYMENT_RACE)
    assert (fixes, rejection_counts) == ((), None)
    assert note


def test_fix_reports_its_proof_cost_and_assumption(suggest_fixes, explore, plain_dsn):
    lock, _, retry = suggest_fixes(PAYMENT_RACE, dsn=plain_dsn, max_fixes=3).fixes
    assert lock.race == LOCKED_PAYMENT_RACE
    assert lock.orders == explore(LOCKED_PAYMENT_RACE)["orders"]
    assert lock.cost == "Each order that was run has at most 1 lock wait and no retry."
    assert "accounts" in lock.assumes
    assert "retry=40001\nBEGIN ISOLATION LEVEL REPEATABLE READ;" in retry.race
    assert retry.cost.endswith("at most 1 retry.")


def test_proof_ignores_the_schedule_and_bound_of_the_first_search(suggest_fixes, explore):
    schedule = explore(PAYMENT_RACE)["order"]
    fixes = suggest_fixes(PAYMENT_RACE, schedule=schedule, preemption_bound=1).fixes
    assert fixes[0].race == LOCKED_PAYMENT_RACE
    assert fixes[0].orders == explore(LOCKED_PAYMENT_RACE)["orders"]


def test_fix_is_never_a_superset_of_another(suggest_fixes):
    fixes = suggest_fixes(
        f"""{SETUP}-- @session transfer
UPDATE accounts SET balance = balance - 10 WHERE id = 1;
UPDATE accounts SET balance = balance + 10 WHERE id = 2;
-- @invariant
SELECT sum(balance) = 200 FROM accounts;""",
        max_fixes=3,
    ).fixes
    assert [fix.title for fix in fixes] == ["Use one transaction"]


def test_advisory_lock_comes_with_read_committed(suggest_fixes):
    fixes = suggest_fixes(read_known_bug("booking-overlap"), isolation="repeatable read").fixes
    assert "LEVEL READ COMMITTED;\nSELECT pg_advisory_xact_lock(1);" in fixes[0].race


def test_fix_must_not_make_a_statement_unreachable(suggest_fixes):
    """Under any lock, no session ever finds that the balance has changed."""
    suggestions = suggest_fixes(
        PAYMENT_RACE.replace(
            "UPDATE accounts SET",
            "SELECT balance <> :balance AS changed FROM accounts WHERE id = 1 \\gset\n"
            "\\if :changed\nSELECT 'changed';\n\\endif\nUPDATE accounts SET",
        )
    )
    assert not suggestions.fixes
    assert suggestions.rejection_counts[RejectionReason.LOST_WORK]


def test_statement_that_was_already_unreachable_allows_a_fix(suggest_fixes):
    text = PAYMENT_RACE.replace("COMMIT;", "\\if false\nSELECT 1;\n\\endif\nCOMMIT;")
    assert suggest_fixes(text).fixes


def test_session_with_an_include_is_not_edited(suggest_fixes, tmp_path):
    body = PAYMENT_RACE[PAYMENT_RACE.index("BEGIN") : PAYMENT_RACE.index("-- @invariant")]
    (tmp_path / "pay.sql").write_text(body)
    text = PAYMENT_RACE.replace(body, "\\ir pay.sql\n")
    fixes, note, rejection_counts = suggest_fixes(text, tmp_path / "test.race.sql")
    assert (fixes, rejection_counts) == ([], {})
    assert note.endswith(": pay.")


def test_included_schema_stays_included(suggest_fixes, tmp_path):
    (tmp_path / "schema.sql").write_text(SETUP.removeprefix("-- @setup"))
    setup = "-- @setup\n\\ir schema.sql\n"
    fixes = suggest_fixes(PAYMENT_RACE.replace(SETUP, setup), tmp_path / "test.race.sql").fixes
    assert fixes[0].race == LOCKED_PAYMENT_RACE.replace(SETUP, setup)


def test_unfinished_search_proves_nothing(suggest_fixes):
    suggestions = suggest_fixes(PAYMENT_RACE, limits=Limits(max_executions=4))
    assert not suggestions.fixes
    assert suggestions.rejection_counts[RejectionReason.BUDGET_EXHAUSTED]


def test_diff_applies_to_crlf_text_without_a_final_newline(suggest_fixes, tmp_path):
    text = PAYMENT_RACE.rstrip().replace("\n", "\r\n")
    fix = suggest_fixes(text).fixes[0]
    assert fix.race == LOCKED_PAYMENT_RACE.rstrip().replace("\n", "\r\n")
    assert apply_patch(text, fix.diff, tmp_path) == fix.race
