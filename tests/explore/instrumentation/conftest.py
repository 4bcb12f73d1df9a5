import secrets
import select
import time
from contextlib import ExitStack, closing

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.pq import DiagnosticField, ExecStatus

from writeskew.explore.instrumentation.gate import PauseGate
from writeskew.explore.instrumentation.installer import Instrumentation
from writeskew.explore.instrumentation.notices import CommandNotice, PauseNotice, parse_notice
from writeskew.postgres.connection import Connection

TIMEOUT_SECONDS = 30
ERROR_FIELDS = ("SQLSTATE", "MESSAGE_PRIMARY", "MESSAGE_DETAIL", "CONTEXT")


class Backend:
    """A user's session, whose statements can be run from one pause to the next."""

    def __init__(self, dsn, harness):
        self.connection = psycopg.connect(dsn, autocommit=True)
        self.pid = self.connection.info.backend_pid
        self.notices, self.user_notices, self.results = [], [], []
        self._gate, self._instrumentation = harness.gate, harness.instrumentation
        self._libpq = self.connection.pgconn
        self._libpq.notice_handler = self._receive_notice
        self._pause = None

    def close(self):
        self.connection.close()

    def send(self, sql):
        self.results = []
        self._libpq.send_query(sql.encode())
        self._libpq.flush()

    def wait_for_pause(self):
        """Return the next PauseNotice, or None once the statement has finished."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            self._libpq.consume_input()
            while not self._libpq.is_busy():
                if (result := self._libpq.get_result()) is None:
                    return None
                self.results.append(describe_result(result))
            if isinstance(self._pause, CommandNotice):
                self._instrumentation.replace_command(self._pause, shifts_clock=True)
                self._pause = None
                self._gate.resume(self.pid)
            if self._pause:
                pause, self._pause = self._pause, None
                return pause
            select.select([self._libpq.socket], [], [], 1)
        raise TimeoutError(f"Backend {self.pid} neither paused nor finished.")

    def collect_pauses(self, sql):
        """Run `sql` to its end with pauses enabled, and return them."""
        self._gate.enable(self.pid)
        self.send(sql)
        pauses = []
        while pause := self.wait_for_pause():
            pauses.append(pause)
            self._gate.resume(self.pid)
        self._gate.disable(self.pid)
        return pauses

    def _receive_notice(self, result):
        sqlstate, message = (get_field(result, name) for name in ERROR_FIELDS[:2])
        if (notice := parse_notice(sqlstate, message)) is None:
            self.user_notices.append(message)
        elif isinstance(notice, PauseNotice | CommandNotice):
            self._pause = notice
        else:
            self.notices.append(notice)


def get_field(result, name):
    return (result.error_field(DiagnosticField[name]) or b"").decode(errors="replace")


def describe_result(result):
    if result.status == ExecStatus.FATAL_ERROR:
        return {name.lower(): get_field(result, name) for name in ERROR_FIELDS}
    columns = range(result.nfields)
    return {
        "tag": result.command_status,
        "columns": [(result.fname(i), result.ftype(i), result.fmod(i)) for i in columns],
        "rows": [[result.get_value(row, i) for i in columns] for row in range(result.ntuples)],
    }


class DatabaseHarness:
    def __init__(self, dsn, stack):
        self.dsn = dsn
        self._stack = stack
        self.connection = stack.enter_context(closing(Connection(dsn)))
        self.gate = PauseGate(self.connection)
        self.instrumentation = Instrumentation(self.connection)

    def install(self, setup_sql):
        self.connection.run(setup_sql)
        self.instrumentation.install()
        assert self.instrumentation.uninstrumented_functions == {}
        assert self.instrumentation.uninstrumented_tables == set()

    def connect(self):
        return self._stack.enter_context(closing(Backend(self.dsn, self)))

    def get_oid(self, name, oid_type="regclass"):
        return int(self.connection.run(f"SELECT '{name}'::{oid_type}::oid")[0][0])


@pytest.fixture
def create_harness(plain_dsn):
    """Call it for a new database, whose owner has CREATEDB and no other privilege."""
    with ExitStack() as stack:
        admin = stack.enter_context(psycopg.connect(plain_dsn, autocommit=True))

        def create_database():
            name = f"test_{secrets.token_hex(4)}"
            admin.execute(f"CREATE DATABASE {name}")
            stack.callback(admin.execute, f"DROP DATABASE {name}")
            return DatabaseHarness(make_conninfo(plain_dsn, dbname=name), stack)

        yield create_database


@pytest.fixture
def harness(create_harness):
    return create_harness()
