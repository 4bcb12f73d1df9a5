"""`writeskew explore --jobs`."""

import json
import os
import signal
import subprocess

import pytest

from bench.stack import wait_until
from tests.explore.race_file.test_command import (
    SLEEPING_RACE,
    WALLET_RACE,
    fetch_rows,
    list_databases,
)

ROLE_RACE = WALLET_RACE.replace(
    "-- @session", "CREATE ROLE payer;\nSELECT pg_sleep(0.2);\n-- @session", 1
)
SLOW_RACE = WALLET_RACE.replace("-- @session", "SELECT pg_sleep(0.5);\n-- @session", 1)


def write_races(directory, *texts):
    for index, text in enumerate(texts):
        (directory / f"{index}.race.sql").write_text(text)


def test_results_keep_their_order_and_files_may_create_the_same_role(command_path, tmp_path):
    write_races(tmp_path, SLOW_RACE, ROLE_RACE, ROLE_RACE, "-- @session a\nSELEC;", WALLET_RACE)
    command = [command_path, "explore", ".", "--json", "--jobs", "3"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    results = [json.loads(line) for line in process.stdout.splitlines()]
    assert [(result["file"], result["passed"]) for result in results] == [
        (f"{index}.race.sql", True) for index in (0, 1, 2, 4)
    ], process.stderr
    assert process.returncode == 2
    assert "3.race.sql:2" in process.stderr


@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_interrupted_jobs_leave_no_process_or_database(
    command_path, plain_dsn, tmp_path, send_signal, signal_number
):
    databases_before = list_databases(plain_dsn)
    write_races(tmp_path, *[SLEEPING_RACE] * 3)
    command = [command_path, "explore", ".", "--dsn", plain_dsn, "--jobs", "2"]
    command += ["--step-seconds", "100", "--junit", "report.xml"]
    sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND usename = user"
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, process_group=0
    ) as process:
        wait_until(lambda: len(fetch_rows(plain_dsn, sleeping)) == 2, "two running jobs")
        send_signal(process.pid, signal_number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert list_databases(plain_dsn) == databases_before
    assert 'errors="3"' in (tmp_path / "report.xml").read_text()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
