"""Input that is piped in without `-` is detected, but not consumed."""

import os
import subprocess

SCENARIO = b'{"guard": "advisory_lock"}\n'


def run_on_open_pipe(command_path, pending_input, *arguments):
    """Run the command with `pending_input` in a pipe that stays open, so reading to EOF hangs."""
    read_fd, write_fd = os.pipe()
    os.write(write_fd, pending_input)
    process = subprocess.run(
        [command_path, *arguments], stdin=read_fd, capture_output=True, text=True
    )
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as reader:
        assert reader.read() == pending_input
    return process


def test_a_piped_scenario_without_a_dash_gets_no_verdict_on_another_guard(command_path):
    process = run_on_open_pipe(command_path, SCENARIO, "check")
    assert (process.returncode, process.stdout) == (2, "")
    assert "Add - to read a scenario" in process.stderr


def test_redirected_file_without_a_dash_is_rejected(command_path, tmp_path):
    path = tmp_path / "scenario.json"
    path.write_bytes(SCENARIO)
    with path.open() as file:
        process = subprocess.run([command_path, "simulate"], stdin=file, capture_output=True)
    assert (process.returncode, process.stdout) == (2, b"")


def test_a_shell_loop_keeps_its_input_and_is_told_that_it_was_not_read(command_path):
    process = run_on_open_pipe(command_path, b"recheck\n", "check", "--guard", "quota_row")
    assert (process.returncode, process.stdout[:4]) == (0, "Safe")
    assert "was not read" in process.stderr


def test_an_idle_pipe_is_mentioned_only_where_no_guard_was_named(command_path):
    with_guard = run_on_open_pipe(command_path, b"", "check", "--guard", "quota_row")
    assert (with_guard.returncode, with_guard.stderr) == (0, "")
    without_guard = run_on_open_pipe(command_path, b"", "check")
    assert (without_guard.returncode, "was not read" in without_guard.stderr) == (1, True)
