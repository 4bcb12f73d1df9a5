"""A non-blocking connection: sending a statement and receiving its result are separate calls.

Any statement may block, COMMIT included. Every outcome is a StatementResult, an error included.
"""

import select
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from writeskew.postgres import MIN_SERVER_VERSION, OperationalError, QueryTimeoutError, Secret
from writeskew.postgres.connect import connect, get_pid
from writeskew.postgres.pgresult import convert_notice, convert_result, decode_value
from writeskew.postgres.session_timeouts import list_timeout_resets
from writeskew.trace.statement_result import Row, StatementResult

DEFAULT_QUERY_TIMEOUT_SECONDS = 30
"""The timeout of writeskew's internal statements."""
_CANCEL_TIMEOUT_SECONDS = 10
MAX_PENDING_NOTICES = 100_000
"""Beyond this many notices that nobody has taken, the oldest are dropped."""


class QueryError(OperationalError):
    """An internal statement failed with the error in `result`."""

    def __init__(self, result: StatementResult) -> None:
        super().__init__(f"The server refused a statement: {result.message} ({result.sqlstate})")
        self.result = result


class ConnectionClosedError(OperationalError):
    """The server or the network has closed a connection."""


class Connection:
    keeps_plans = True
    """Whether `execute_prepared` leaves its statements prepared in the session."""

    def __init__(self, dsn: str, **overrides: str) -> None:
        self._dsn = dsn = Secret(dsn)
        self._overrides = overrides
        self.open()

    def open(self) -> None:
        """Connect, or connect again after `close`."""
        self._connection = connect(self._dsn, **self._overrides)
        self._libpq = self._connection.pgconn
        self._statement_names: dict[str, bytes] = {}
        self._pending_result: PGresult | None = None
        self._latest_result: PGresult | None = None
        self._copy_rows: str | None = None
        self._pipelined_count = 0
        self._socket = self._libpq.socket
        self.pid = get_pid(self._dsn, self._connection)
        notices = self._notices = deque[tuple[str, str]](maxlen=MAX_PENDING_NOTICES)
        self._libpq.notice_handler = lambda notice: notices.append(convert_notice(notice))
        self.timeout_resets = list_timeout_resets(self._libpq.server_version)
        self.run(";".join(self.timeout_resets))

    def close(self) -> None:
        self._connection.close()

    def fileno(self) -> int:
        return self._socket

    def get_parameter(self, name: str) -> str:
        """Return the server parameter `name` from ParameterStatus, such as server_version."""
        return self._connection.info.parameter_status(name) or ""

    def check_version(self) -> None:
        if self._libpq.server_version < MIN_SERVER_VERSION * 10_000:  # 15.4 is 150004.
            raise OperationalError(
                f"The server is PostgreSQL {self.get_parameter('server_version')}; "
                f"version {MIN_SERVER_VERSION} or newer is needed."
            )

    @property
    def is_busy(self) -> bool:
        return self._libpq.transaction_status == TransactionStatus.ACTIVE

    @property
    def in_transaction(self) -> bool:
        return self._libpq.transaction_status != TransactionStatus.IDLE

    @property
    def in_failed_transaction(self) -> bool:
        return self._libpq.transaction_status == TransactionStatus.INERROR

    def send(self, sql: str, copy_rows: str | None = None) -> None:
        """Send `sql`, whose result is that of its last statement. A COPY reads `copy_rows`."""
        self._copy_rows = copy_rows
        self._send_request(self._libpq.send_query, sql.encode())

    def send_pipeline(self, statements: Sequence[str]) -> None:
        """Send all `statements` at once. `wait` then returns their results one by one."""
        self._libpq.enter_pipeline_mode()
        for sql in statements:
            self._send_request(self._libpq.send_query_params, sql.encode(), None)
            self._send_request(self._libpq.pipeline_sync)
        self._pipelined_count = len(statements)

    def receive(self, max_rows: int | None = None) -> StatementResult | None:
        """Return the result with up to `max_rows` rows, or None if the query is still running.

        A failed statement has released its locks by the time that its error is returned.
        """
        libpq = self._libpq
        try:
            libpq.flush()
            libpq.consume_input()
            while not libpq.is_busy():
                result = libpq.get_result()
                if result is None and self._pipelined_count:
                    self._pipelined_count -= 1
                    if self._pipelined_count:  # The next statement's notices follow the Sync.
                        return self._take_result(max_rows)
                elif result is None:
                    return self._take_result(max_rows)
                elif result.status == ExecStatus.PIPELINE_SYNC:
                    if not self._pipelined_count:
                        libpq.exit_pipeline_mode()
                        return self._take_result(max_rows)
                elif result.status == ExecStatus.COPY_IN:
                    self._send_copy_data()
                elif result.status != ExecStatus.COPY_OUT:
                    self._pending_result = result
                elif not self._discard_copy_data():
                    break
        except psycopg.Error as error:
            raise self._make_connection_error(error) from None
        return None

    def _take_result(self, max_rows: int | None) -> StatementResult:
        last = self._latest_result = self._pending_result
        self._pending_result = None
        return convert_result(last, max_rows) if last else StatementResult()

    def take_notices(self) -> list[tuple[str, str]]:
        """Return and forget the SQLSTATE and primary message of each notice received so far.

        A notice is here once `receive` has consumed it, even if its statement is still running.
        """
        notices = list(self._notices)
        self._notices.clear()
        return notices

    def wait(
        self, seconds: float = DEFAULT_QUERY_TIMEOUT_SECONDS, max_rows: int | None = None
    ) -> StatementResult:
        """Return the pending query's result, or raise QueryTimeoutError after `seconds`."""
        if self._pipelined_count and (result := self.receive(max_rows)):
            return result  # It was in libpq's buffer, so the socket would not have shown it.
        deadline = time.monotonic() + seconds
        while True:
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds < 0:
                raise QueryTimeoutError(f"The server sent no result within {seconds:g} s.")
            # The rows of a COPY may still be in the output buffer.
            self._poll_socket(
                select.POLLIN | (select.POLLOUT if self._flush_output() else 0), remaining_seconds
            )
            if result := self.receive(max_rows):
                return result

    def cancel(self) -> None:
        """Make the running statement, if any, fail with 57014. Any thread may call this.

        The request carries this connection's secret key, so it cannot affect another backend.
        """
        if self.is_busy:
            with suppress(psycopg.Error):  # `wait` reports a lost connection.
                self._connection.cancel_safe(timeout=_CANCEL_TIMEOUT_SECONDS)

    def get_typed_rows(self) -> list[tuple[Any, ...]]:
        """Return the rows of the latest result as Python values instead of text."""
        if not self._latest_result:
            return []
        loader = Transformer(self._connection)
        loader.set_pgresult(self._latest_result)
        return loader.load_rows(0, self._latest_result.ntuples, tuple)

    def get_error_routine(self) -> str | None:
        """Return the server's C function that raised the latest result, if that is an error."""
        pgresult = self._latest_result
        return (
            decode_value(pgresult.error_field(DiagnosticField.SOURCE_FUNCTION))
            if pgresult
            else None
        )

    def run(self, sql: str, seconds: float = DEFAULT_QUERY_TIMEOUT_SECONDS) -> tuple[Row, ...]:
        """Execute the internal statements in `sql`. Return the last one's rows, or raise."""
        self.send(sql)
        return self._wait_for_rows(seconds)

    def execute_prepared(self, sql: str, *parameters: str) -> tuple[Row, ...]:
        """Execute the statement `sql` like `run`, and keep it prepared for the next call."""
        values = [parameter.encode() for parameter in parameters]
        if not self.keeps_plans:
            self._send_request(self._libpq.send_query_params, sql.encode(), values)
            return self._wait_for_rows()
        if sql not in self._statement_names:
            name = f"writeskew_{len(self._statement_names)}".encode()
            self._send_request(self._libpq.send_prepare, name, sql.encode())
            self._wait_for_rows()
            self._statement_names[sql] = name
        self._send_request(self._libpq.send_query_prepared, self._statement_names[sql], values)
        return self._wait_for_rows()

    def _wait_for_rows(self, seconds: float = DEFAULT_QUERY_TIMEOUT_SECONDS) -> tuple[Row, ...]:
        result = self.wait(seconds)
        if result.sqlstate:
            raise QueryError(result)
        return result.rows

    def _send_request(self, send: Callable[..., None], *arguments: object) -> None:
        """Call `send`, and flush. No lock can delay this: the server reads a whole query first."""
        timeout_seconds = DEFAULT_QUERY_TIMEOUT_SECONDS
        deadline = time.monotonic() + timeout_seconds
        try:
            send(*arguments)
            while self._libpq.flush():
                if time.monotonic() > deadline:
                    raise QueryTimeoutError(f"The server read no query within {timeout_seconds} s.")
                # Consume no input here: a caller may poll the socket for the result.
                self._poll_socket(select.POLLOUT, timeout_seconds)
        except psycopg.Error as error:
            raise self._make_connection_error(error) from None

    def _flush_output(self) -> bool:
        """Send as much as the socket accepts, and return whether output remains."""
        try:
            return bool(self._libpq.flush())
        except psycopg.Error as error:
            raise self._make_connection_error(error) from None

    def _poll_socket(self, events: int, seconds: float) -> None:
        poller = select.poll()
        poller.register(self, events)
        poller.poll(seconds * 1000)

    def _send_copy_data(self) -> None:
        if self._copy_rows is None:
            self._libpq.put_copy_end(b"no rows follow this COPY")
        else:
            self._libpq.put_copy_data(self._copy_rows.encode())
            self._libpq.put_copy_end()

    def _discard_copy_data(self) -> bool:
        """Return True once the last row of a COPY TO STDOUT has been discarded."""
        while (size := self._libpq.get_copy_data(1)[0]) > 0:
            pass
        return size < 0

    def _make_connection_error(self, error: psycopg.Error) -> OperationalError:
        fatal_message = (
            convert_result(self._pending_result, 0).message if self._pending_result else ""
        )
        reason = fatal_message or str(error).partition("\n")[0]
        return ConnectionClosedError(f"The connection to the server was lost: {reason}.")


def format_array(values: Iterable[object]) -> str:
    """Format `values` as an array parameter for `execute_prepared`."""
    escaped = (str(value).replace("\\", "\\\\").replace('"', '\\"') for value in values)
    return "{" + ",".join(f'"{value}"' for value in escaped) + "}"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
