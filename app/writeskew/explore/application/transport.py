"""A proxy connection as the step protocol's transport, and its requests as statements."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat

from writeskew.explore.application.driver_queries import is_driver_query
from writeskew.explore.instrumentation.notices import EFFECT_SQLSTATE, PAUSE_SQLSTATE, ROW_SQLSTATE
from writeskew.explore.proxy.connection import ProxyConnection, ServerDisconnectedError
from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    Message,
    build_error,
    parse_error_fields,
)
from writeskew.explore.proxy.request_parser import Request
from writeskew.explore.proxy.round_trip import RoundTrip
from writeskew.explore.proxy.values import decode_literal, decode_value
from writeskew.explore.runtime.program import MAX_RESULT_ROWS, Statement
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.sql.statement_kind import StatementKind, classify_statement
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.statement_result import StatementResult

_INTERNAL_SQLSTATES = (PAUSE_SQLSTATE, ROW_SQLSTATE, EFFECT_SQLSTATE)


class ProxyTransport:
    """`forward_copy_data` sends a client's COPY data on `connection` to its end."""

    def __init__(
        self, connection: ProxyConnection, forward_copy_data: Callable[[ProxyConnection], None]
    ) -> None:
        self.connection = connection
        self.pid = connection.pid
        self._last_error: Message | None = None
        self._forward_copy_data = forward_copy_data
        self._round_trip: RoundTrip | None = None
        self._scanned_count = 0
        self._notices: list[tuple[str, str]] = []

    @property
    def in_transaction(self) -> bool:
        return self.connection.is_in_transaction

    @property
    def in_failed_transaction(self) -> bool:
        return self.connection.is_in_failed_transaction

    def fileno(self) -> int:
        return self.connection.server.fileno()

    def send(self, sql: str, request: RoundTrip | None) -> None:
        if request and sql != request.request.statement.sql:
            request.rewrite_sql(sql)
        self._round_trip = request or RoundTrip.from_sql(sql)
        self._scanned_count, self._notices = 0, []
        self.connection.start_round_trip(self._round_trip)

    def receive(self) -> StatementResult | None:
        round_trip = self._round_trip
        assert round_trip
        try:
            has_ended = self.connection.poll_round_trip()
        except ServerDisconnectedError as error:
            raise SearchAbortedError(StopReason.CONNECTION_LOST, str(error)) from None
        self._extract_notices(round_trip)
        if has_ended:
            self._last_error = round_trip.error or self._last_error
            return round_trip.decode_result(MAX_RESULT_ROWS)
        if round_trip.is_awaiting_copy_data:
            self.connection.flush_responses(round_trip.responses)
            round_trip.responses, self._scanned_count = [], 0
            self._forward_copy_data(self.connection)
        return None

    def wait_for_result(self) -> StatementResult:
        round_trip = self._round_trip
        assert round_trip
        if self.connection.round_trip:
            try:
                self.connection.wait_for_round_trip()
            except ServerDisconnectedError as error:
                raise SearchAbortedError(StopReason.CONNECTION_LOST, str(error)) from None
        self._extract_notices(round_trip)
        self._last_error = round_trip.error or self._last_error
        return round_trip.decode_result(MAX_RESULT_ROWS)

    def take_notices(self) -> Sequence[tuple[str, str]]:
        notices, self._notices = self._notices, []
        return notices

    def get_responses(self, result: StatementResult, round_trip: RoundTrip | None) -> list[Message]:
        """Return the responses of `round_trip`, ending with any error that `result` has.

        That error may stand for a cancel, or come from an injected statement such as COMMIT.
        """
        responses, own_error = (
            (round_trip.responses, round_trip.error) if round_trip else ([], None)
        )
        if not result.sqlstate:
            return responses
        error = own_error or self._last_error
        if not error or parse_error_fields(error)["C"] != result.sqlstate:
            error = build_error(result.sqlstate, result.message, constraint=result.constraint)
        return [*(each for each in responses if each is not own_error), error]

    def _extract_notices(self, round_trip: RoundTrip) -> None:
        """Move the instrumentation's notices out of the responses that the client will get."""
        kept = []
        for response in round_trip.responses[self._scanned_count :]:
            is_notice = response.type == BackendMessageType.NOTICE
            fields = parse_error_fields(response) if is_notice else {}
            if fields.get("C") in _INTERNAL_SQLSTATES:
                self._notices.append((fields["C"], fields["M"]))
            else:
                kept.append(response)
        round_trip.responses[self._scanned_count :] = kept
        self._scanned_count = len(round_trip.responses)


def create_statement(connection: ProxyConnection, request: Request) -> Statement:
    """Describe `request` for the step protocol. Its location is left empty."""
    sql, _, types, values, formats = request.statement
    all_formats = formats if len(formats) > 1 else repeat(formats[0] if formats else 0)
    arguments = [*zip(values, chain(types, repeat(0)), all_formats, strict=False)]
    literals = [decode_literal(*each, connection.encoding) for each in arguments]
    texts = (
        decode_value(*each, connection.encoding) if literal is None else literal
        for literal, each in zip(literals, arguments, strict=True)
    )
    bindings = ", ".join(
        f"${number} = {'NULL' if text is None else _quote_text(text)}"
        for number, text in enumerate(texts, 1)
    )
    return Statement(
        sql,
        parameters=tuple(literals),
        display_sql=f"{sql}\n-- {bindings}" if bindings else sql,
        request=connection.create_round_trip(request),
        executes=request.is_execution,
        needs_transaction=connection.needs_implicit_transaction(request),
    )


def is_data_request(connection: ProxyConnection) -> bool:
    """Return whether the next request of `connection` is application SQL, and not a driver's own.

    Unlike the step protocol's test, this adds nothing to the workload's profile.
    """
    request = connection.peek_request()
    sql = request.statement.sql if request else ""
    data_kinds = (StatementKind.QUERY, StatementKind.UTILITY, StatementKind.DEFINITION)
    return bool(sql) and not is_driver_query(sql) and classify_statement(sql) in data_kinds


def _quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
