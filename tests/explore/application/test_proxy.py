"""Outside a search, the proxy relays to the temporary database and to nothing else."""

import os
import subprocess
import threading
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import writeskew
from bench.stack import find_free_port
from tests.explore.application.refunds import (
    FOR_UPDATE,
    execute_sql,
    explore_copies,
    request_refund,
)
from writeskew.explore.application.security_variables import move_variables_to_dsn
from writeskew.explore.proxy.protocol import BackendMessageType, MessageStream
from writeskew.postgres import OperationalError
from writeskew.postgres.binaries import find_binaries
from writeskew.postgres.cluster import open_cluster


def test_client_needs_the_password_and_gets_the_temporary_database(sandbox):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(sandbox.url, password="wrong")
    with psycopg.connect(sandbox.url, dbname="postgres", user="someone") as connection:
        assert connection.info.hostaddr == "127.0.0.1"
        assert sandbox.url.endswith(connection.execute("SELECT current_database()").fetchone()[0])


def test_large_pipeline_and_cancel_request_are_relayed(sandbox):
    with psycopg.connect(sandbox.url, autocommit=True) as connection:
        cursor = connection.cursor()
        cursor.executemany("SELECT %s::text", [["x" * 100_000]] * 50, returning=True)
        assert cursor.fetchone() == ("x" * 100_000,)

        connection.add_notice_handler(
            lambda _: threading.Thread(target=connection.cancel_safe).start()
        )
        with pytest.raises(psycopg.errors.QueryCanceled):
            connection.execute("DO $$ BEGIN RAISE NOTICE 'asleep'; PERFORM pg_sleep(60); END $$")


def test_database_is_dropped_after_an_exception(postgres_dsn):
    with pytest.raises(LookupError), writeskew.Sandbox(postgres_dsn) as sandbox:
        raise LookupError(psycopg.connect(sandbox.url))
    with psycopg.connect(postgres_dsn) as connection:
        name = sandbox.database_name
        assert not connection.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount


@pytest.fixture(scope="module")
def tls_dsn():
    """Start a loopback server that requires TLS, with a role for each authentication method."""
    methods, port = ("scram-sha-256", "md5", "password"), find_free_port()
    with open_cluster() as dsn:
        with psycopg.connect(dsn, autocommit=True) as connection:
            data = Path(connection.execute("SHOW data_directory").fetchone()[0])
            for method in methods:
                connection.execute(
                    f"SET password_encryption = '{'md5' if method == 'md5' else methods[0]}'"
                )
                connection.execute(f"""CREATE ROLE "{method}" LOGIN CREATEDB PASSWORD 'secret'""")
        (data / "pg_hba.conf").write_text(
            "".join(f"hostssl all {method} 127.0.0.1/32 {method}\n" for method in methods)
        )
        with (data / "postgresql.conf").open("a") as settings:
            settings.write(f"ssl = on\nlisten_addresses = '127.0.0.1'\nport = {port}\n")
        certificate_command = (
            "openssl req -x509 -nodes -newkey rsa:2048 -keyout server.key -out server.crt"
        )
        for command in (
            [
                *certificate_command.split(),
                "-subj",
                "/CN=localhost",
                "-addext",
                "subjectAltName=DNS:localhost",
            ],
            [find_binaries() / "pg_ctl", "restart", "-D", data, "-l", "log"],
        ):
            user = data.stat().st_uid if os.geteuid() == 0 else None
            subprocess.run(command, cwd=data, user=user, check=True, capture_output=True)
        address = f"host=localhost hostaddr=127.0.0.1 port={port} dbname=postgres"
        yield make_conninfo(address, sslrootcert=str(data / "server.crt"))


@pytest.mark.parametrize("method", ["scram-sha-256", "md5", "password"])
def test_server_is_reached_over_tls_with_the_password_of_the_dsn(tls_dsn, method):
    binding = "require" if method.startswith("scram") else "prefer"
    dsn = make_conninfo(
        tls_dsn, user=method, password="secret", sslmode="verify-full", channel_binding=binding
    )

    def insert_ssl_status():
        with psycopg.connect(sandbox.url) as connection:
            connection.execute(
                "INSERT INTO t SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            )

    with writeskew.Sandbox(dsn) as sandbox:
        with psycopg.connect(sandbox.url) as connection:
            connection.execute("CREATE TABLE t (ssl boolean)")
        sandbox.explore(
            insert_ssl_status, insert_ssl_status, finally_="SELECT bool_and(ssl) FROM t"
        ).assert_safe()


def test_client_ignores_the_tls_variables_of_the_dsn(tls_dsn, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "require")
    with writeskew.Sandbox(make_conninfo(tls_dsn, user="md5", password="secret")) as sandbox:
        assert execute_sql(sandbox, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    assert os.environ["PGSSLMODE"] == "require"


def test_second_sandbox_keeps_the_tls_variables(tls_dsn, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "require")
    dsn = make_conninfo(tls_dsn, user="md5", password="secret")
    with move_variables_to_dsn(dsn):
        with move_variables_to_dsn(dsn) as second_dsn:
            assert conninfo_to_dict(second_dsn)["sslmode"] == "require"
        assert "PGSSLMODE" not in os.environ
    assert os.environ["PGSSLMODE"] == "require"


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE DATABASE denied",
        "SELECT 1; /* comment */ ALTER ROLE writeskew SET work_mem = '1MB'",
        "DO $$ BEGIN CREATE ROLE denied; END $$",
    ],
)
def test_shared_objects_are_not_changed(postgres_dsn, sql):
    def send_denied_statement():
        with psycopg.connect(sandbox.url, autocommit=True) as connection:
            for is_binary in (False, True):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(sql, binary=is_binary)
        execute_sql(sandbox, "INSERT INTO log VALUES (1)")

    with writeskew.Sandbox(postgres_dsn) as sandbox:
        execute_sql(sandbox, "CREATE TABLE log (id int)")
        send_denied_statement()
        sandbox.explore(send_denied_statement).assert_safe()


def test_migration_creates_a_role_on_a_temporary_server(postgres_dsn):
    with writeskew.Sandbox(postgres_dsn, is_temporary_server=True) as sandbox:
        execute_sql(sandbox, "CREATE ROLE migrated")
        result = sandbox.explore(lambda: execute_sql(sandbox, "DROP ROLE migrated"))
        assert result.errors == ["42501"]
        execute_sql(sandbox, "DROP ROLE migrated")


def test_password_is_in_no_traceback():
    with pytest.raises(OperationalError) as failure:
        writeskew.Sandbox(
            make_conninfo(host="127.0.0.1", port=find_free_port(), password="HUNTER2".lower())
        ).__enter__()
    assert "hunter2" not in str(failure.getrepr(showlocals=True, funcargs=True))


def test_backend_key_need_not_hold_the_process_id(shop, monkeypatch):
    receive_message = MessageStream.receive_message

    def replace_backend_key(stream):
        message = receive_message(stream)
        is_key = message.type == BackendMessageType.BACKEND_KEY_DATA
        return message._replace(body=os.urandom(8)) if is_key else message

    monkeypatch.setattr(MessageStream, "receive_message", replace_backend_key)
    explore_copies(shop, lambda: request_refund(shop, FOR_UPDATE), "safe")
