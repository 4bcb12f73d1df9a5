"""Exported scripts produce their expected results on a real server."""

import os
import re
import subprocess
import time
from contextlib import ExitStack

import psycopg
import pytest
from click.testing import CliRunner
from psycopg import pq

from tests.scenarios import generate_scenario, load_scenario
from writeskew.cli import main
from writeskew.export.formats import FORMATS
from writeskew.limits import MAX_SCRIPT_SESSIONS
from writeskew.model.presets import PRESETS
from writeskew.model.scenario import InvalidScenarioError
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.report import compute_metrics
from writeskew.postgres.cluster import find_binaries

SPECIAL_CHARACTERS = "x\u2028\\! echo BAD '; DROP TABLE credits; } */ \" $$ :key \u202e é"
REQUESTS = {
    **{preset.id: preset.request for preset in PRESETS},
    **{f"{preset.id}_fixed": preset.fixed for preset in PRESETS if preset.fixed},
    "waiters_race_for_a_row": {"guard": "quota_row", "runs": 6, "gap_ms": 0, "limit": 4},
    "lock_timeout": {"guard": "advisory_lock", "gap_ms": 0, "lock_timeout_ms": 5},
    "labels": {
        "runs": [{"channel": SPECIAL_CHARACTERS}, {}],
        "guard": {"name": SPECIAL_CHARACTERS, "steps": ["insert"]},
    },
}
DEPENDS_ON_WAITER_ORDER = {
    "scenario": "single_operation",
    "guard": ["check_state", {"step": "lock_row", "mode": "share"}, "insert", "update_operation"],
    "runs": 4,
    "gap_ms": 4,
    "write_ms": 50,
}
SHARE_TABLE = {"step": "lock_table", "mode": "share"}
QUEUE_REORDERED = {
    "gap_ms": 1,
    "runs": [
        {"guard": [SHARE_TABLE, {"step": "think", "ms": 9}, "advisory_lock", "insert"]},
        {"guard": [{"step": "lock_table", "mode": "exclusive"}, "insert"]},
        {"guard": ["advisory_lock", SHARE_TABLE, "insert"]},
    ],
}
SEEDS = range(int(os.environ.get("WRITESKEW_EXPORT_SEEDS", 40)))


def export_text(scenario, format):
    return b"".join(FORMATS[format].write(scenario)).decode()


def compute_final_count(scenario):
    metrics = compute_metrics(simulate_scenario(scenario))
    return metrics.get("final_credits", metrics.get("effects"))


def run_tester(spec, dsn):
    libraries = find_binaries().parent / "lib"
    tester = next(libraries.glob("**/pgxs/src/test/isolation/isolationtester"))
    result = subprocess.run([tester, dsn], input=spec, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_with_isolationtester(scenario, dsn):
    spec = export_text(scenario, "isolationtester")
    output = run_tester(spec, dsn)
    (count,) = re.findall(r"^(?:final_credits|effects)\n-+\n *(\d+)$", output, re.MULTILINE)
    assert int(count) == compute_final_count(scenario), output
    expectations = re.sub(r"\n# ", " ", spec)
    assert output.count("\nERROR: ") == expectations.count("Expect: ERROR"), output
    assert output.count("<waiting ...>") == expectations.count("Expect: it blocks")


def check_with_psql_script(scenario, dsn):
    assert execute_psql_script(export_text(scenario, "sql"), dsn)[-1].endswith(
        f" = {compute_final_count(scenario)}"
    )


def execute_psql_script(script, dsn):
    """Execute `script` as its comments instruct, assert each Expect line, and return them."""
    _, *parts = script.split("\n\n")
    with ExitStack() as stack:
        monitor = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        sessions = {}
        for part in parts:
            number = re.match(r"-- [^,]+, window (\d+):", part)[1]
            if number not in sessions:
                sessions[number] = psycopg.connect(dsn, autocommit=True)
                stack.callback(sessions[number].close)
            session = sessions[number]
            if part.endswith("-- Only connect."):
                continue
            if sql := "\n".join(line for line in part.split("\n") if not line.startswith("--")):
                session.pgconn.send_query(sql.encode())
            expected = re.search(r"^-- Expect: (.*)", part, re.MULTILINE)
            expected = expected[1] if expected else "no error"
            descriptions = wait_for_result(session, monitor, may_block=bool(sql))
            assert expected in descriptions, part
    return re.findall(r"^-- Expect: (.*)", script, re.MULTILINE)


def wait_for_result(session, monitor, may_block):
    """Wait for the result of `session`, and return each description that a script may use."""
    deadline = time.monotonic() + 30
    while session.pgconn.consume_input() or session.pgconn.is_busy():
        assert time.monotonic() < deadline, "no answer"
        ((blockers,),) = monitor.execute("SELECT pg_blocking_pids(%s)", [session.info.backend_pid])
        if blockers and may_block:
            return {"it blocks"}
    *_, result = iter(session.pgconn.get_result, None)
    if result.status == pq.ExecStatus.FATAL_ERROR:
        return {f"ERROR {result.error_field(pq.DiagnosticField.SQLSTATE).decode()}"}
    descriptions = {
        "no error",
        "1 row" if result.command_tuples == 1 else f"{result.command_tuples} rows",
    }
    if result.ntuples:
        row = {
            result.fname(i).decode(): result.get_value(0, i).decode() for i in range(result.nfields)
        }
        cells = [f"{name} = {value}" for name, value in row.items()]
        descriptions |= {
            *cells,
            ", ".join(cells[:2]),
            {"t": "true", "f": "false"}.get(row.popitem()[1]),
        }
    return descriptions


CHECKS = pytest.mark.parametrize("check", [check_with_isolationtester, check_with_psql_script])


def list_schemas(dsn):
    with psycopg.connect(dsn) as connection:
        return set(connection.execute("SELECT nspname FROM pg_namespace"))


@CHECKS
@pytest.mark.parametrize("name", REQUESTS)
def test_script_matches_model_and_drops_schema(check, name, postgres_dsn):
    before = list_schemas(postgres_dsn)
    check(load_scenario(REQUESTS[name]), postgres_dsn)
    assert list_schemas(postgres_dsn) == before


@CHECKS
def test_random_scenarios_export_correctly_with_few_rejections(check, postgres_dsn):
    refused = 0
    for seed in SEEDS:
        try:
            check(generate_scenario(seed), postgres_dsn)
        except InvalidScenarioError:
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert refused <= len(SEEDS) // 5


@pytest.mark.parametrize(("format", "mark"), [("sql", "--"), ("isolationtester", "#")])
def test_labels_stay_inside_comments(format, mark):
    lines = export_text(load_scenario(REQUESTS["labels"]), format).split("\n")
    assert all(line.isprintable() for line in lines)
    with_label = [line for line in lines if "BAD" in line or "DROP TABLE" in line]
    assert with_label
    assert all(line.startswith(f"{mark} ") for line in with_label)


@pytest.mark.parametrize(("format", "extension"), [("sql", "sql"), ("isolationtester", "spec")])
def test_service_and_cli_export_same_text(client, format, extension):
    response = client.post(f"/export?format={format}", json={"guard": "quota_row"})
    assert response.content_type == "text/plain; charset=utf-8"
    assert response.headers["Content-Disposition"].endswith(f'credit_limit.{extension}"')
    result = CliRunner().invoke(main, ["export", "--guard", "quota_row", "--format", format])
    assert result.stdout == response.text
    assert ".quotas SET used = used + 1" in response.text


@pytest.mark.parametrize("format", ["sql", "isolationtester"])
@pytest.mark.parametrize(
    ("request_body", "expected_text"),
    [
        ({"runs": MAX_SCRIPT_SESSIONS + 1}, "Reduce runs"),
        ({"runs": 40, "gap_ms": 0, "run_timeout_ms": 1}, "Reduce runs"),
        ({"runs": 50, "gap_ms": 0, "guard": "serializable", "limit": 99, "retries": 99}, "events"),
        ({"customers": 1000, "existing_credits": 10_000}, "Reduce customers"),
        (DEPENDS_ON_WAITER_ORDER, "which of several woken waiters"),
        (QUEUE_REORDERED, "reorders a lock queue"),
    ],
)
def test_unscriptable_scenario_is_rejected_with_reason(client, format, request_body, expected_text):
    response = client.post(f"/export?format={format}", json=request_body)
    assert response.status_code == 422
    assert expected_text in response.json["detail"]
