import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from writeskew.cli import COMMANDS, main
from writeskew.model.scenario import Scenario

EXPORT_VERSION_1 = Path(__file__).with_name("export_version_1.json")


def invoke_cli(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)


def invoke_simulate(*arguments, stdin=None):
    return invoke_cli("simulate", *arguments, stdin=stdin)


def get_json_result(*arguments, stdin=None):
    result = invoke_simulate(*arguments, "--json", stdin=stdin)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_default_scenario_is_shown_as_a_summary_a_table_and_a_trace():
    expected = get_json_result()
    result = invoke_simulate()
    rows = [line.split() for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert result.stdout.startswith(expected["summary"])
    assert ["final_credits", "3"] in rows
    assert ["2", "chat", "600", "1", "3600", "3620", "0", "1", "granted"] in rows
    assert all(event["message"] in result.stdout for event in expected["trace"]["events"])


def test_the_table_shows_what_a_stale_node_reread():
    result = invoke_simulate("--scenario", "single_operation", "--guard", "conditional_update")
    assert "precondition_failed  state committed, version 101" in result.stdout


def test_truncated_trace_mentions_the_page_option():
    assert "page 1 of 3" in invoke_simulate("--page-size", 3).stdout
    assert "--page" not in invoke_simulate().stdout


def test_json_and_export_are_the_bytes_that_the_service_gives(client):
    flags = ["--guard", "Advisory Lock", "--runs", 3, "--back-office"]
    body = {"guard": "advisory_lock", "runs": 3, "back_office": True}
    paged = invoke_simulate(*flags, "--json", "--page", 2, "--page-size", 5).stdout_bytes
    assert paged == client.post("/simulate?page=2&page_size=5", json=body).data + b"\n"
    assert invoke_cli("export", *flags).stdout_bytes == client.post("/export", json=body).data


def test_every_field_has_a_flag():
    usage = invoke_simulate("--help").stdout
    assert all(f"--{name.replace('_', '-')} " in usage for name in Scenario._fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_the_file_and_leave_the_rest_of_it(tmp_path, encoding):
    path = tmp_path / "my scenario.json"
    path.write_text('{"runs": 5,\r\n"think_ms": 7, "back_office": true}', encoding)
    inputs = get_json_result(path, "--runs", 3, "--no-back-office")["inputs"]
    assert (inputs["runs"], inputs["think_ms"], inputs["back_office"]) == (3, 7, False)


def test_a_dash_reads_standard_input():
    assert get_json_result("-", stdin='{"runs": 4}')["inputs"]["runs"] == 4


def test_a_version_1_export_is_still_accepted():
    export = json.loads(EXPORT_VERSION_1.read_bytes())
    reloaded = get_json_result(EXPORT_VERSION_1)
    assert export["format_version"] == 1
    assert export["inputs"].items() <= reloaded["inputs"].items()
    assert export["metrics"].items() <= reloaded["metrics"].items()


@pytest.mark.parametrize("command", [["export"], ["simulate", "--json"]])
def test_the_commands_own_output_is_accepted_again(command):
    saved = invoke_cli(*command, "--runs", 3, "--guard", '["count", "insert"]').stdout
    assert invoke_cli(*command, "-", stdin=saved).stdout == saved


def test_a_crash_does_not_exit_with_a_verdict(monkeypatch):
    monkeypatch.setattr(
        "writeskew.model.simulation.event_loop.simulate_scenario", lambda scenario: 1 / 0
    )
    assert invoke_simulate().exit_code == 2


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_text"),
    [
        (["-"], '{"format_version": 2, "inputs": {}}', "format_version: Got 2; this writeskew"),
        (["-"], '{"format_version": 1, "input": {}}', "inputs: Missing"),
        (["-"], "", "empty"),
        (["-"], '{"runs": 2,}', "line 1, column"),
        (["-", "--runs", 3], "[]", "expected an object"),
        (["-"], '{"\\u001b[2J": 1}', r"\x1b[2J: Unknown name."),
        (["no-such-file.json"], None, "No such file"),
        (["--runs", "many"], None, 'runs: Got "many"; expected a whole number from 1 to 10,000'),
        (["--guard", "quota"], None, 'Did you mean "quota_row"?'),
        (["--guard", '["count"]'], None, "guard[0]: Step 1 (count)"),
        (["--page", 0], None, "page: Got 0"),
        (["--order", "[9]"], None, "order[0]: Move 1 cannot be made"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(arguments, stdin, expected_text):
    result = invoke_simulate(*arguments, stdin=stdin)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_text in result.stderr


def test_labels_are_aligned_and_control_characters_escaped():
    runs = [{"channel": "日本語のチャット"}, {"channel": "a\u202eb"}]
    output = invoke_simulate("--runs", json.dumps(runs)).stdout
    assert "  1  日本語のチャット           0" in output
    assert "  2  a\\u202eb                 600" in output


def test_a_label_that_the_terminal_cannot_encode_is_escaped(command_path):
    command = [command_path, "simulate", "--runs", '[{"channel": "\\u65e5"}]']
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert rb"\u65e5" in output


def test_a_terminal_is_not_read_without_a_dash(command_path):
    master_fd, slave_fd = pty.openpty()
    with os.fdopen(master_fd), os.fdopen(slave_fd) as stdin:
        output = subprocess.check_output([command_path, "simulate"], stdin=stdin, timeout=60)
    assert b"final_credits" in output


def test_a_closed_pipe_ends_the_command_quietly(command_path):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stdout:
        result = subprocess.run([command_path, "simulate"], stdout=stdout, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_simulate_starts_without_the_web_framework_or_the_database_driver(command_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run([command_path, "simulate"], env=environment, capture_output=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.decode().splitlines()}
    assert "marshmallow" in imported
    assert not imported & {"flask", "werkzeug", "gunicorn", "psycopg", "apispec"}


def test_help_lists_every_command():
    listing = CliRunner().invoke(main, ["--help"]).stdout
    assert all(f"\n  {name} " in listing for name in COMMANDS)
