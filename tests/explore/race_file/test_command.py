"""`writeskew explore`: its input errors, options, exit codes and scripts."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import psycopg
import pytest
from click.testing import CliRunner

from writeskew.cli import main
from writeskew.explore.race_file.examples import list_examples
from writeskew.postgres.binaries import find_binaries
from writeskew.postgres.cluster import open_cluster

WALLET_RACE = list_examples()["wallet.broken"].read_text()
SLEEPING_RACE = "-- @session s\nSELECT pg_sleep(600);"
NO_RULE_RACE = """
-- @setup
CREATE TABLE seats (id integer PRIMARY KEY);
-- @session book copies=2
SELECT pg_advisory_lock(:copy);
INSERT INTO seats VALUES (1);"""
SCHEMA = """
CREATE EXTENSION btree_gist;
CREATE TABLE parts (id serial, note text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parts DEFAULT;
INSERT INTO parts (note) VALUES (E'a;\\t:b\\n-- @session \\\\.');
CREATE ROLE dumped_owner;
ALTER TABLE parts OWNER TO dumped_owner;
GRANT SELECT ON low TO dumped_owner;
"""
SESSIONS_FOR_DUMP = """
-- @session s copies=2
INSERT INTO parts (note) VALUES ('new');
-- @finally
SELECT count(*) = 3 AND max(id) = 3 FROM parts;
"""


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_explore(*arguments, text=None):
    if text is not None:
        Path("a.race.sql").write_text(text)
    return CliRunner().invoke(main, ["explore", *map(str, arguments)])


def fetch_rows(dsn, sql):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return connection.execute(sql).fetchall()


def list_databases(dsn):
    return fetch_rows(dsn, "SELECT datname FROM pg_database ORDER BY 1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT 1;", ":1: This stands before any section"),
        ("-- @sesion a\nSELECT 1;", "Did you mean @session?"),
        ("-- @session a\nSELECT 'x;", ":2: The quote ' that opens here"),
        ("-- @session a\n\\if t\nSELECT 1;", ":2: This \\if has no \\endif"),
        ("-- @session a retry=4\nSELECT 1;", ":1: retry takes SQLSTATEs"),
        ("-- @session a\nSELECT 1 \\gset;", ":2: A backslash command takes no semicolon"),
        ("-- @setup\n\\ir none.sql", ":2: Cannot read none.sql"),
        ("-- @session a\nDROP DATABASE b;", ":2: This would change the server"),
        ("-- @session a\nCOPY t FROM stdin;\n1\n\\.\n", ":2: Only a @setup can COPY"),
    ],
)
def test_syntax_error_is_reported_without_a_server(text, message):
    result = invoke_explore("a.race.sql", "--pg-bin", "nowhere", text=text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\\if f\nSELECT 1\nFORM t WHERE a = :b;\n\\endif", ":4: syntax error"),
        ("SELECT :nothing;", ":nothing is not set"),
        ("SELECT FROM nothing;", ':2: relation "nothing" does not exist'),
        ("BEGIN;\nSELECT 1;", ":2: The session a can end inside"),
        ("SELECT 1; -- @invariant\nSELECT false;", ":3: This invariant is not true"),
        ("\\set q 'DROP DATABASE b'\n:q;", ":3: This would change the server"),
    ],
)
def test_server_side_input_error_has_its_line_and_leaves_no_database(plain_dsn, text, message):
    databases_before = list_databases(plain_dsn)
    result = invoke_explore("a.race.sql", "--dsn", plain_dsn, text=f"-- @session a\n{text}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert list_databases(plain_dsn) == databases_before


def test_crlf_bom_and_uppercase_do_not_change_the_verdict(plain_dsn):
    text = "\ufeff" + WALLET_RACE.upper().replace(":BALANCE", ":balance").replace(
        ":CAN_PAY", ":can_pay"
    )
    result = invoke_explore(
        "a.race.sql", "--json", "--dsn", plain_dsn, text=text.replace("\n", "\r\n")
    )
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (0, "unsafe")


def test_pg_dump_output_works_as_setup(plain_dsn):
    with open_cluster() as source_dsn:
        with psycopg.connect(source_dsn, autocommit=True) as connection:
            connection.execute(SCHEMA)
        dump = subprocess.check_output([find_binaries() / "pg_dump", source_dsn], text=True)
    rails_suffix = 'SET search_path TO "$user", public;\nSELECT\n-- @note of another tool\n1;'
    Path("dump.sql").write_text(dump + rails_suffix)
    for setup in ("\\ir dump.sql", dump + "SELECT FROM parts;"):
        result = invoke_explore(
            "a.race.sql", "--dsn", plain_dsn, text=f"-- @setup\n{setup}{SESSIONS_FOR_DUMP}"
        )
        assert result.exit_code == 0, result.output


def test_directory_gives_a_line_for_each_file_and_a_junit_report(plain_dsn):
    Path("b.race.sql").write_text(
        WALLET_RACE.replace("@expect unsafe", "").replace("n pay", "n <\x1b")
    )
    Path("c.race.sql").write_text("SELECT 1;")
    result = invoke_explore(".", "--junit", "out/r.xml", "--dsn", plain_dsn, text=WALLET_RACE)
    assert result.exit_code == 2
    assert re.match(
        r"ok +a.race.sql: unsafe, as expected \(read committed.*\nNOT OK  b.race", result.stdout
    )
    assert result.stdout.endswith("1 of 3 files passed.\n")
    assert "\x1b" not in result.stdout
    (suite,) = ElementTree.parse("out/r.xml").getroot()
    assert [[each.tag for each in case] for case in suite] == [
        ["system-out"],
        ["failure"],
        ["error"],
    ]


def test_isolation_and_limits_decide_the_exit_code(plain_dsn):
    text = list_examples()["tool-call.fixed"].read_text()
    assert invoke_explore("a.race.sql", "--dsn", plain_dsn, text=text).exit_code == 0
    assert (
        invoke_explore("a.race.sql", "--dsn", plain_dsn, "--isolation", "serializable").exit_code
        == 1
    )
    assert invoke_explore("a.race.sql", "--dsn", plain_dsn, "--max-orders", 1).exit_code == 2
    timed_out = invoke_explore(
        "a.race.sql", "--dsn", plain_dsn, "--step-seconds", 0.1, text=SLEEPING_RACE
    )
    assert timed_out.exit_code == 2
    assert "pg_sleep" in timed_out.stdout


def test_directory_run_states_a_missing_rule_handled_errors_and_assumptions(plain_dsn):
    Path("b.race.sql").write_text(NO_RULE_RACE.replace("copies=2", "copies=2 allow=23505"))
    output = invoke_explore(".", "--dsn", plain_dsn, text=WALLET_RACE).stdout
    result = json.loads(invoke_explore("b.race.sql", "--json", "--dsn", plain_dsn).stdout)
    assert (result["has_rules"], result["handled_errors"]) == (False, ["23505"])
    assert result["assumptions"]
    for expected in ("no rule", "23505", *result["assumptions"]):
        assert expected in output.partition("b.race.sql")[2]


def test_unhandled_unique_violation_advises_the_allow_option(plain_dsn):
    result = invoke_explore("a.race.sql", "--json", "--dsn", plain_dsn, text=NO_RULE_RACE)
    assert "allow=23505" in json.loads(result.stdout)["summary"]


def test_search_options_reach_the_search(plain_dsn):
    def explore_wallet(*options):
        result = invoke_explore("a.race.sql", "--json", "--dsn", plain_dsn, *options)
        return result.exit_code, json.loads(result.stdout)

    Path("a.race.sql").write_text(WALLET_RACE.replace("@expect unsafe", ""))
    exit_code, bounded = explore_wallet("--max-switches", 0)
    assert (exit_code, bounded["verdict"], bounded["switches_covered"]) == (0, "bounded", 0)
    _, found = explore_wallet()
    exit_code, replayed = explore_wallet("--order", found["order"])
    assert (exit_code, replayed["orders"]) == (1, 1)
    assert replayed["counterexample"] == found["counterexample"]
    assert invoke_explore("a.race.sql", "--dsn", plain_dsn, "--order", "3").exit_code == 2

    Path("a.race.sql").write_text(list_examples()["wallet.fixed"].read_text())
    assert explore_wallet("--no-reductions")[1]["orders"] > explore_wallet()[1]["orders"]


def test_file_with_no_rule_is_compared_with_serial_orders_except_in_ignored_columns(plain_dsn):
    text = WALLET_RACE.replace("@expect unsafe", "").partition("-- @invariant")[0]
    result = invoke_explore("a.race.sql", "--dsn", plain_dsn, "--html", "a.html", text=text)
    assert result.exit_code == 1
    for report in (result.stdout, Path("a.html").read_text()):
        assert "payments in this order" in report
        assert "The rule" not in report.replace("The rule is broken", "")
    assert invoke_explore("a.race.sql", "--dsn", plain_dsn, "--ignore", "payments.*").exit_code == 0


def test_locale_option_sets_the_collation(plain_dsn):
    text = f"{NO_RULE_RACE}\n-- @observe\nSELECT 'a' < 'B';".replace("copies=2", "")
    for locale, expected in (("C", "f"), ("en_US.UTF-8", "t")):
        result = invoke_explore(
            "a.race.sql", "--json", "--dsn", plain_dsn, "--locale", locale, text=text
        )
        assert json.loads(result.stdout)["observed"] == [[[expected]]]


def test_progress_bar_is_drawn_on_a_terminal_and_then_cleared(command_path, plain_dsn):
    Path("a.race.sql").write_text(
        WALLET_RACE.replace("-- @session", "SELECT pg_sleep(0.6);\n-- @session", 1)
    )
    primary, secondary = pty.openpty()
    command = [command_path, "explore", "a.race.sql", "--dsn", plain_dsn, "--json"]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=secondary)
    terminal_output = os.read(primary, 1 << 16)
    os.close(primary)
    os.close(secondary)
    assert json.loads(process.stdout)["passed"]
    assert re.search(rb"\[[#-]{20}\] \d+ orders.*\r\x1b\[K$", terminal_output)


def test_pooler_is_rejected(postgres_dsn, pgbouncer):
    result = invoke_explore(
        "a.race.sql", "--dsn", pgbouncer(postgres_dsn, "session"), text=WALLET_RACE
    )
    assert result.exit_code == 2
    assert "pooler" in result.stderr


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, "lost"])
def test_interrupted_run_leaves_no_database(command_path, plain_dsn, interruption):
    databases_before = list_databases(plain_dsn)
    Path("a.race.sql").write_text(SLEEPING_RACE)
    command = [command_path, "explore", "a.race.sql", "--dsn", plain_dsn, "--junit", "r.xml"]
    other_backends = (
        "FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()"
    )
    with subprocess.Popen(command) as process:
        while not fetch_rows(plain_dsn, f"SELECT 1 {other_backends} AND wait_event = 'PgSleep'"):
            assert process.poll() is None
            time.sleep(0.05)
        if interruption == "lost":
            fetch_rows(plain_dsn, f"SELECT pg_terminate_backend(pid) {other_backends}")
        else:
            process.send_signal(interruption)
    assert process.returncode == (2 if interruption == "lost" else 128 + interruption)
    assert list_databases(plain_dsn) == databases_before
    assert 'errors="1"' in Path("r.xml").read_text()
