import csv
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner

from writeskew.cli import main
from writeskew.limits import CHECK_BUDGET, MAX_SWEEP_CELLS

CONDITIONAL_INSERT_FLAGS = ["--guard", "conditional_insert"]


def invoke_cli(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


def split_output_lines(result):
    return [line.split() for line in result.stdout.splitlines()]


@pytest.mark.parametrize("output_flags", [[], ["--json"], ["--request"]])
@pytest.mark.parametrize(
    ("flags", "expected_exit_code"),
    [
        (["--guard", "quota_row"], 0),
        (CONDITIONAL_INSERT_FLAGS, 1),
        (["--guard", '["insert", "lock_row", "count"]'], 1),
        (["--guard", "quota_row", "--budget", 20], 2),
    ],
)
def test_check_exits_with_its_verdict(flags, output_flags, expected_exit_code):
    assert invoke_cli("check", *flags, *output_flags).exit_code == expected_exit_code


def test_check_shows_the_verdict_its_bounds_and_the_counterexample():
    counterexample = json.loads(invoke_cli("check", *CONDITIONAL_INSERT_FLAGS, "--json").stdout)[
        "counterexample"
    ]
    result = invoke_cli("check", *CONDITIONAL_INSERT_FLAGS)
    assert ["verdict", "unsafe"] in split_output_lines(result)
    assert ["deadlock_possible", "no"] in split_output_lines(result)
    assert "runs 2, dispatches_per_run 1, retries 3" in result.stdout
    assert counterexample["cause"] in result.stdout
    assert all(step["message"] in result.stdout for step in counterexample["steps"])
    assert result.stdout.endswith(
        invoke_cli("check", *CONDITIONAL_INSERT_FLAGS, "--request").stdout
    )


@pytest.mark.parametrize(
    "flags",
    [
        CONDITIONAL_INSERT_FLAGS,
        ["--scenario", "single_operation", "--gap-ms", 9000],
        ["--guard", "advisory_lock", "--back-office", "--runs", '[{"channel": "a\\u00a0b"}]'],
    ],
)
def test_check_request_pipes_into_simulate_without_loss(flags):
    full_request = json.loads(invoke_cli("check", *flags, "--json").stdout)["counterexample"][
        "request"
    ]
    piped = invoke_cli(
        "simulate", "-", "--json", stdin=invoke_cli("check", *flags, "--request").stdout
    )
    output = json.loads(piped.stdout)
    assert (output["inputs"], output["metrics"]["invariant_held"]) == (full_request, False)


def test_with_no_counterexample_nothing_is_piped():
    result = invoke_cli("check", "--guard", "quota_row", "--request")
    assert (result.stdout, result.stderr[:4]) == ("", "Safe")


def test_the_commands_go_beyond_the_services_limits():
    output = json.loads(invoke_cli("check", "--budget", CHECK_BUDGET * 9, "--json").stdout)
    assert output["budget"] == CHECK_BUDGET * 9
    assert invoke_cli("compare", "--budget", CHECK_BUDGET * 9).exit_code == 0
    table = invoke_cli("sweep", "--vary", f"gap_ms=0:{MAX_SWEEP_CELLS}", "--csv", "-").stdout
    assert len(table.splitlines()) == MAX_SWEEP_CELLS + 2


@pytest.mark.parametrize(
    ("arguments", "body"),
    [
        (["check", *CONDITIONAL_INSERT_FLAGS], {"guard": "conditional_insert"}),
        (["compare", "--guards", "none, Quota Row"], {"guards": ["none", "quota_row"]}),
        (["compare", "--guards", '[["insert"]]'], {"guards": [["insert"]]}),
        (
            ["sweep", "--vary", "gap-ms=0:40:5", "--vary", "runs=1:3", "--jitter-ms", 9],
            {
                "jitter_ms": 9,
                "vary": [
                    {"field": "gap_ms", "from": 0, "to": 40, "step": 5},
                    {"field": "runs", "from": 1, "to": 3},
                ],
            },
        ),
    ],
)
def test_flags_and_files_give_the_bytes_that_the_service_gives(client, arguments, body):
    expected = client.post(f"/{arguments[0]}", json=body).data + b"\n"
    assert invoke_cli(*arguments, "--json").stdout_bytes == expected
    assert invoke_cli(arguments[0], "-", "--json", stdin=json.dumps(body)).stdout_bytes == expected


def test_compare_shows_a_row_for_each_guard_with_caveats_and_the_recommendation():
    result = invoke_cli("compare", "--limit", 9, "--guards", "none,quota_row")
    row = ["none", "read_committed", "unsafe", "no", "yes", "3", "0", "0", "0", "0"]
    assert row in split_output_lines(result)
    assert "quota_row is safe in every timing of 2 runs" in result.stdout
    assert "- No writer skips the guard" in result.stdout


def test_check_names_the_guard_its_level_its_start_and_what_it_assumes():
    guard = '[{"step": "advisory_lock", "session": true}, "count", "insert"]'
    text = invoke_cli("check", "--guard", guard, "--limit", 7, "--existing-credits", 4).stdout
    assert "own guard (advisory_lock, count, insert) at READ COMMITTED" in text
    assert "4 of 7 credits used" in text
    assert "- No writer skips the guard" in text
    assert "- No transaction pooler" in text


def test_sweep_says_when_a_limit_that_holds_loses_requests_or_pays_twice():
    contention_flags = ["--runs", 20, "--limit", 100, "--vary", "gap_ms=0:1"]
    lossy = invoke_cli("sweep", "--guard", "serializable", *contention_flags).stdout
    assert "Holds in every cell. It loses valid requests in 2 of 2 cells, up to 16 in one." in lossy
    slow = invoke_cli(
        "sweep", "--guard", "quota_row", "--run-timeout-ms", 100, *contention_flags
    ).stdout
    assert "It pays requests twice in 2 of 2 cells" in slow
    assert invoke_cli("sweep", "--guard", "quota_row", *contention_flags).stdout.endswith(
        "Holds in every cell.\n"
    )


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        ("limit=0:3", "Holds in every cell that starts within the limit."),
        ("existing_credits=3:4", "Every cell starts over the limit."),
    ],
)
def test_sweep_does_not_blame_guard_for_start_over_limit(axis, expected):
    result = invoke_cli("sweep", "--guard", "quota_row", "--vary", axis)
    assert result.stdout.endswith(f"quota_row: {expected}\n")


def test_sweep_shows_the_grid_and_the_boundary():
    result = invoke_cli("sweep", *CONDITIONAL_INSERT_FLAGS, "--vary", "gap_ms=0:40:8")
    assert ["conditional_insert", "16", "no", "3", "0", "0", "0", "0"] in split_output_lines(result)
    assert result.stdout.endswith("conditional_insert: Breaks at gap_ms 19 and holds at 20.\n")


def test_csv_has_a_separate_column_for_every_field_and_metric(tmp_path):
    path = tmp_path / "my sweep.csv"
    flags = ["--guard", "serializable", "--gap-ms", 0, "--jitter-ms", 1, "--seeds", 10]
    invoke_cli("sweep", *flags, "--vary", "retries=5:6", "--csv", path)
    first, _ = csv.DictReader(path.read_text().splitlines())
    assert (first["retries"], first["retries_seen"], first["final_credits"]) == ("5", "1", "2")
    assert (first["break_share"], first["break_high"]) == ("0.0", "0.277533")


@pytest.mark.parametrize(
    ("name", "expected_cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("1e3", "'1e3"),
        ("a;=1+1", "a;'=1+1"),
        ('größe, "b"', 'größe, "b"'),
    ],
)
def test_guard_name_is_escaped_in_csv(name, expected_cell):
    guard = json.dumps({"name": name, "steps": ["insert"]})
    table = invoke_cli("sweep", "--guard", guard, "--vary", "gap_ms=0:0", "--csv", "-").stdout
    assert [row["guard"] for row in csv.DictReader(table.splitlines())] == [expected_cell]


def test_progress_goes_to_a_terminal_on_standard_error(command_path):
    master_fd, slave_fd = pty.openpty()
    table = subprocess.check_output([command_path, "sweep", "--csv", "-"], stderr=slave_fd)
    os.close(slave_fd)
    progress_output = b""
    with os.fdopen(master_fd, "rb", 0) as reader, suppress(OSError):  # Linux ends a pty with EIO.
        while chunk := reader.read(4096):
            progress_output += chunk
    assert b"100%" in progress_output
    assert table.startswith(b"guard,gap_ms,")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["check", "--guard", "quota"], 'Did you mean "quota_row"?'),
        (["check", "no-such-file.json"], "No such file"),
        (["check", "--budget", 0], "budget: Got 0"),
        (["check", "--json", "--request"], "not both"),
        (["compare", "--guards", "none,,recheck"], "guards[1]"),
        (["sweep", "--vary", "gap_ms=0-40"], "expected FIELD=FROM:TO[:STEP]"),
        (["sweep", "--vary", "gap_ms=0:ten"], 'vary[0].to: Got "ten"'),
        (["sweep", "--vary", "write_ms=0:9"], "vary[0].from: Got 0; write_ms takes"),
        (["sweep", "--vary", "gap_ms=0:9999999"], "10,000,000 cells"),
        (["sweep", "--csv", "no-such-directory/a.csv"], "No such file"),
        (["sweep", "--csv", "-", "--json"], "cannot share"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(arguments, expected_text):
    result = invoke_cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_text in result.stderr


@pytest.mark.parametrize("name", ["check", "compare", "sweep"])
def test_the_commands_start_without_the_web_framework(command_path, name):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run([command_path, name], env=environment, capture_output=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.decode().splitlines()}
    assert "writeskew.schemas.analysis_requests" in imported
    assert not imported & {"flask", "werkzeug", "gunicorn", "psycopg", "apispec"}


@pytest.mark.parametrize("command", ["simulate", "check", "compare", "sweep"])
def test_saved_result_is_accepted_as_a_scenario(command):
    flags = [*CONDITIONAL_INSERT_FLAGS, "--runs", 3]
    saved = invoke_cli(command, *flags, "--json").stdout
    assert (
        invoke_cli("check", "-", "--json", stdin=saved).stdout
        == invoke_cli("check", *flags, "--json").stdout
    )


@pytest.mark.parametrize("flags", [["--guard", "count,insert"], ["--guards", "count, insert"]])
def test_steps_given_as_a_name_are_pointed_to_the_list_form(flags):
    result = invoke_cli("compare", *flags)
    assert result.exit_code == 2
    assert 'a JSON list, such as ["count", "insert"]' in result.stderr
    assert "Did you mean" not in result.stderr


@pytest.mark.parametrize(
    "arguments", [["simulate"], ["check"], ["export"], ["sweep", "--csv", "-"], ["--help"]]
)
def test_a_full_disk_is_named_without_a_traceback(command_path, arguments):
    with open("/dev/full", "w") as full:
        process = subprocess.run(
            [command_path, *arguments], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert process.returncode == 2
    assert process.stderr.endswith("No space left on device.\n")
    assert "Traceback" not in process.stderr
