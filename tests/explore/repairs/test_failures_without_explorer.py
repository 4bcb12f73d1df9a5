"""Each kind of failure in the examples also happens on a plain server, with no instrumentation."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from writeskew.explore.race_file.examples import list_examples
from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.race_file.psql_interpreter import PsqlInterpreter, iter_source_statements
from writeskew.postgres import OperationalError
from writeskew.postgres.connection import Connection

VARIANTS = pytest.mark.parametrize(("variant", "expected_count"), [("broken", 2), ("fixed", 1)])
"""How often the work is done."""
EFFECT_CALL = "SELECT writeskew.record_effect"


def load_example(dsn, name):
    """Run the set-up of the example `name` with a one-second lease, and return its session."""
    text = list_examples()[name].read_text().replace("30 seconds", "1 second")
    race = parse_race_file(text, name)
    with psycopg.connect(dsn, autocommit=True) as connection:
        for statement in iter_source_statements(race.setup):
            connection.execute(statement.sql)
    (script,) = race.sessions
    return script


def iter_executed_statements(dsn, script):
    """Run `script` on a new connection, and yield each statement's text after it has run."""
    connection, psql = Connection(dsn), PsqlInterpreter(script.tokens, {})
    try:
        for statement in psql.iter_statements():
            connection.send(statement.sql)
            result = psql.apply_result(statement, connection.wait())
            assert not result.sqlstate, result
            yield statement.sql
    finally:
        connection.close()


def run_script(dsn, script):
    list(iter_executed_statements(dsn, script))


def count_rows(dsn, table):
    with psycopg.connect(dsn) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@contextmanager
def drop_commit_reply(dsn):
    """Yield the DSN of a relay for one connection, which disconnects at the reply to COMMIT."""
    with psycopg.connect(dsn) as connection:
        host, port = connection.info.host, connection.info.port

    def forward_bytes(source, destination):
        with suppress(OSError):
            while (data := source.recv(65_536)) and not data.startswith(b"C\0\0\0\x0bCOMMIT\0"):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_RDWR)

    def relay_connection():
        is_unix = host.startswith("/")
        server = socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET)
        with listener.accept()[0] as client, server:
            server.connect(f"{host}/.s.PGSQL.{port}" if is_unix else (host, port))
            requests = threading.Thread(target=forward_bytes, args=(client, server), daemon=True)
            requests.start()
            forward_bytes(server, client)
            requests.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = threading.Thread(target=relay_connection, daemon=True)
        relay.start()
        yield make_conninfo(dsn, host="127.0.0.1", port=listener.getsockname()[1])
        relay.join()


@VARIANTS
def test_connection_is_dropped_after_an_effect(database, variant, expected_count):
    script = load_example(database, f"reconcile.{variant}")
    with psycopg.connect(database, autocommit=True) as provider:
        # The test plays the provider: it stores each effect through a connection of its own.
        provider.execute("""
            CREATE SCHEMA writeskew;
            CREATE TABLE writeskew.effects (name text);
            CREATE FUNCTION writeskew.record_effect(text) RETURNS bool RETURN true
        """)
        for drops_connection in (True, False):
            statements = iter_executed_statements(database, script)
            for _ in (sql for sql in statements if sql.startswith(EFFECT_CALL)):
                provider.execute("INSERT INTO writeskew.effects VALUES ('create ticket-42')")
                if drops_connection:
                    statements.close()
    assert count_rows(database, "writeskew.effects") == expected_count


@VARIANTS
def test_reply_to_commit_is_lost(database, variant, expected_count):
    script = load_example(database, f"idempotency-key.{variant}")
    with drop_commit_reply(database) as relay_dsn, pytest.raises(OperationalError):
        run_script(relay_dsn, script)
    assert count_rows(database, "payments") == 1
    run_script(database, script)
    assert count_rows(database, "payments") == expected_count


@VARIANTS
def test_worker_stalls_past_its_lease(database, variant, expected_count):
    script = load_example(database, f"lease.{variant}")
    stalled_worker = iter_executed_statements(database, script)
    next(stalled_worker)
    time.sleep(1.1)
    run_script(database, script)
    assert len(list(stalled_worker)) == 1
    assert count_rows(database, "results") == expected_count
