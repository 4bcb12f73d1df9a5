import os
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from tests.postgres.polling import wait_until
from writeskew.limits import MAX_CLUSTER_CONNECTIONS
from writeskew.postgres import OperationalError
from writeskew.postgres.binaries import BIN_VARIABLE, find_binaries
from writeskew.postgres.cluster import CACHE_VARIABLE, open_cluster


@pytest.fixture
def public_directory():
    """Unlike tmp_path, a directory that the user nobody can use when the tests run as root."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o777)
        yield Path(name)


def install_fake_binaries(directory, version):
    directory.mkdir()
    directory.chmod(0o755)
    for name in ("initdb", "pg_ctl", "postgres"):
        program = directory / name
        program.write_text(f'#!/bin/sh\necho "{name} (PostgreSQL) {version}"; exit 1\n')
        program.chmod(0o755)
    return directory


def test_a_cluster_is_private_and_ignores_the_users_settings(monkeypatch, tmp_path):
    long_path = tmp_path / ("it's long, " * 12)
    long_path.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long_path))
    settings = {
        "PGSERVICE": "absent",
        "PGDATA": str(tmp_path / "data"),
        "PGOPTIONS": "-c default_transaction_read_only=on",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with open_cluster(150) as dsn, psycopg.connect(dsn, autocommit=True) as connection:
        directory = Path(connection.info.host)
        assert directory.stat().st_mode & 0o777 == 0o700
        server_settings = dict(connection.execute("SELECT name, setting FROM pg_settings"))
        assert (server_settings["listen_addresses"], server_settings["fsync"]) == ("", "off")
        assert server_settings["transaction_read_only"] == "off"
        assert int(server_settings["max_connections"]) > 150
    assert not directory.exists()
    assert not (tmp_path / "data").exists()
    assert settings.items() <= os.environ.items()


@pytest.mark.parametrize(
    ("number", "phase"),
    [
        (signal.SIGINT, "*"),
        (signal.SIGTERM, "*/data/postmaster.opts"),
        (signal.SIGINT, "trials"),
        (signal.SIGTERM, "trials"),
        (signal.SIGKILL, "trials"),
    ],
)
def test_a_signal_at_any_phase_leaves_no_directory(command_path, public_directory, number, phase):
    command = [command_path, "race", "--trials", "600"]
    environment = os.environ | {"TMPDIR": str(public_directory)}
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        if phase == "trials":
            assert b"trials" in process.stderr.readline()
        else:
            wait_until(lambda: any(public_directory.glob(f"writeskew-{phase}")))
        os.killpg(process.pid, number)
        assert b"Traceback" not in process.stderr.read()
    if number == signal.SIGKILL:
        wait_until(lambda: not any(public_directory.iterdir()))
    else:
        assert process.returncode == 128 + number
        assert not any(public_directory.iterdir())


def test_the_newest_installation_is_used_unless_one_is_named(monkeypatch, public_directory):
    old, new = (
        install_fake_binaries(public_directory / "a", "99.9"),
        install_fake_binaries(public_directory / "b", "99.10"),
    )
    monkeypatch.delenv(BIN_VARIABLE, raising=False)
    monkeypatch.setenv("PATH", f"{old}:{new}")
    assert find_binaries() == new
    monkeypatch.setenv(BIN_VARIABLE, str(old))
    assert find_binaries() == old
    assert find_binaries(new) == new


def test_missing_installation_is_reported_with_advice(monkeypatch, public_directory):
    monkeypatch.delenv(BIN_VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(public_directory))
    monkeypatch.setattr("writeskew.postgres.binaries._DIRECTORY_PATTERNS", ())
    with pytest.raises(OperationalError, match=r"(?s)No PostgreSQL server.*apt install postgresql"):
        find_binaries()


def test_unusable_binaries_are_refused_with_the_cause(public_directory):
    with pytest.raises(OperationalError, match="There is no initdb in"):
        find_binaries(public_directory)
    with pytest.raises(OperationalError, match=r"version 14\.2, which is too old"):
        find_binaries(install_fake_binaries(public_directory / "old", "14.2"))
    locked = install_fake_binaries(public_directory / "locked", "17.0")
    (locked / "postgres").chmod(0o600)
    with pytest.raises(OperationalError, match=r"Could not run .*Permission denied"):
        find_binaries(locked)


def test_a_failed_start_shows_the_log_and_leaves_nothing(monkeypatch, public_directory):
    monkeypatch.setattr(tempfile, "tempdir", str(public_directory))
    broken = install_fake_binaries(public_directory / "it's $odd", "17.0")
    with (
        pytest.raises(OperationalError, match=r"did not start:\ninitdb \(Post"),
        open_cluster(2, broken),
    ):
        pass
    assert list(public_directory.iterdir()) == [broken]


def test_more_connections_than_the_limit_are_refused():
    with (
        pytest.raises(OperationalError, match="Reduce runs"),
        open_cluster(MAX_CLUSTER_CONNECTIONS + 1),
    ):
        pass


@pytest.mark.all_versions
def test_cluster_uses_the_requested_locale():
    with open_cluster(2, locale="sv_SE.UTF-8") as dsn, psycopg.connect(dsn) as connection:
        assert connection.execute("SELECT 'z' < 'ä', 'a' < 'B'").fetchone() == (True, True)


def read_system_identifier(locale=None):
    """Return a number that each run of initdb draws anew, and leave a table behind."""
    with open_cluster(2, locale=locale) as dsn, psycopg.connect(dsn) as connection:
        connection.execute("CREATE TABLE leftover ()")
        return connection.execute("SELECT system_identifier FROM pg_control_system()").fetchone()


def test_initdb_runs_again_only_for_another_locale_or_a_damaged_entry(
    monkeypatch, public_directory
):
    monkeypatch.setenv(CACHE_VARIABLE, str(public_directory))
    first = read_system_identifier()
    assert read_system_identifier() == first
    (archive,) = (public_directory / "writeskew/initdb").iterdir()
    os.truncate(archive, archive.stat().st_size // 2)
    assert read_system_identifier() != first
    os.utime(archive, (0, 0))
    read_system_identifier("C")
    assert [each == archive for each in archive.parent.iterdir()] == [False]


def test_cluster_starts_without_a_usable_cache(monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, os.devnull)
    assert read_system_identifier()


def test_postgres_app_is_found(monkeypatch, public_directory):
    versions = public_directory / "Applications/Postgres.app/Contents/Versions/99"
    versions.mkdir(parents=True)
    expected = install_fake_binaries(versions / "bin", "99.1")
    monkeypatch.delenv(BIN_VARIABLE, raising=False)
    monkeypatch.setenv("HOME", str(public_directory))
    assert find_binaries() == expected


def test_windows_is_refused_with_an_alternative(monkeypatch):
    monkeypatch.setattr("writeskew.postgres.os", SimpleNamespace(name="nt"))
    with pytest.raises(OperationalError, match="WSL"), open_cluster():
        pass
