"""The scripts that `writeskew explore --format` writes, followed on a real server."""

import re
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.explore.race_file.test_command import fetch_rows, invoke_explore
from tests.postgres.test_exports import run_tester
from writeskew.explore.race_file.examples import list_examples
from writeskew.explore.race_file.runner import explore_file
from writeskew.postgres.connection import Connection
from writeskew.postgres.lock_monitor import LockMonitor
from writeskew.render.statement_text import format_statement_result

# No script can make the clock jump, which the race of lease.broken needs.
BROKEN_EXAMPLES = {name for name in list_examples() if name.endswith("broken")} - {"lease.broken"}
BROKEN_FILES = [
    *(Path(str(list_examples()[name])) for name in sorted(BROKEN_EXAMPLES)),
    *sorted(Path(__file__).parents[1].glob("known_bugs/*.broken.race.sql")),
]
CRASH_RACE = """
-- @setup
CREATE TABLE orders (is_paid boolean);
INSERT INTO orders VALUES (false);
-- @session pay crashes=1
BEGIN;
SELECT writeskew.record_effect('charge') FROM orders WHERE NOT is_paid;
UPDATE orders SET is_paid = true;
COMMIT;
-- @finally
SELECT count(*) = 1 FROM writeskew.effects;
"""


def export_script(path, script_format, dsn):
    result = invoke_explore(path, "--format", script_format, "--dsn", dsn)
    assert result.stdout, result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=BROKEN_FILES, ids=lambda path: path.name)
def scripts(request, postgres_dsn):
    """Return the script of a broken file in each format, from one exploration of that file."""
    explorations = []

    def explore_once(*arguments):
        if not explorations:
            explorations.append(explore_file(*arguments))
        return explorations[0]

    with patch("writeskew.cli.explore_runner.explore_file", explore_once):
        return {
            script_format: export_script(request.param, script_format, postgres_dsn)
            for script_format in ("isolationtester", "sql")
        }


def test_isolationtester_spec_reproduces_the_counterexample(scripts, database):
    spec = scripts["isolationtester"]
    output = run_tester(spec, database)
    comments = spec.replace("\n# ", " ")
    assert output.count("\nERROR: ") == comments.count("Expect: ERROR"), output
    assert output.count("<waiting ...>") == comments.count("Expect: it blocks")
    if "This breaks" in comments:
        assert re.search(r"\nf *\n\(1 row\)", output.rpartition("\nstep ")[2]), output


def test_psql_script_gives_the_expected_result_at_each_step(scripts, database):
    script = scripts["sql"]
    monitor, sessions = LockMonitor(Connection(database)), defaultdict(lambda: Connection(database))
    parts = re.split(r"^-- [\w -]+, window (\d+):", script, flags=re.MULTILINE)[1:]
    assert parts
    for number, part in zip(parts[::2], parts[1::2], strict=True):
        session = sessions[number]
        body, _, expected = part.partition("\n")[2].partition("-- Expect: ")
        expected = expected.replace("\n-- ", " ").strip()
        if not session.is_busy:
            session.send(body)
        if expected == "it blocks":
            assert monitor.wait_until_quiescent([session], lambda pid: True, 30)[1], part
        elif expected == "no error":
            assert not session.wait().sqlstate, part
        else:
            assert format_statement_result(session.wait()).startswith(expected), part
    for connection in (monitor.connection, *sessions.values()):
        connection.close()


@pytest.mark.parametrize("qualifier", ["writeskew.", '"writeskew" . '])
def test_script_reproduces_an_effect_that_a_crash_repeats(
    postgres_dsn, database, tmp_path, qualifier
):
    path = tmp_path / "charge.race.sql"
    path.write_text(CRASH_RACE.replace("writeskew.", qualifier))
    output = run_tester(export_script(path, "isolationtester", postgres_dsn), database)
    assert "ERROR" not in output
    assert re.search(r"\nf *\n\(1 row\)", output.rpartition("\nstep ")[2]), output
    assert fetch_rows(database, "SELECT name FROM writeskew.effects") == [("charge",)] * 2
