"""One client connection, joined to one server connection.

It either relays messages, or holds each request until its caller starts a round trip for it.
"""

import time
from collections import deque
from contextlib import suppress

from writeskew.errors import WriteskewError
from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    FrontendMessageType,
    Message,
    MessageStream,
)
from writeskew.explore.proxy.request_parser import SYNC, Request, RequestParser
from writeskew.explore.proxy.round_trip import RoundTrip
from writeskew.explore.proxy.statement_filter import DenialFinder, filter_message
from writeskew.postgres.connection import DEFAULT_QUERY_TIMEOUT_SECONDS
from writeskew.trace.statement_result import StatementResult

_IDLE, _FAILED = b"I", b"E"
_SYNCHRONIZING_TYPES = (
    FrontendMessageType.QUERY,
    FrontendMessageType.SYNC,
    FrontendMessageType.FUNCTION_CALL,
)
_COPY_TYPES = (
    FrontendMessageType.COPY_DATA,
    FrontendMessageType.COPY_DONE,
    FrontendMessageType.COPY_FAIL,
)


class ServerDisconnectedError(WriteskewError):
    """The server closed a connection during a round trip."""


class ProxyConnection:
    def __init__(
        self, client: MessageStream, server: MessageStream, key: bytes, find_denial: DenialFinder
    ) -> None:
        self.client = client
        self.server = server
        self.cancel_key = key
        self.client_address = client.socket.getpeername()
        self.round_trip: RoundTrip | None = None
        """The one in flight."""
        self.is_in_batch = False
        """The client has sent requests that no answered Sync has ended."""
        self.is_in_implicit_transaction = False
        """The open transaction block emulates the implicit transaction of the client's batch."""
        self.is_relaying_statement = False
        self.deferred_notifications: list[Message] | None = None
        """If this is a list, notifications are appended to it instead of being delivered."""
        self._find_denial = find_denial
        self._status = _IDLE
        self._parser = RequestParser()
        self._inbox: deque[Message] = deque()
        """The client's messages that have passed the statement filter."""
        self._buffered_responses: list[Message] = []
        """As the server would, the proxy keeps these until the client sends a Sync or a Flush."""
        self._is_skipping_to_sync = False
        # A proxy in front of the server may have replaced the process ID in `key`.
        self.pid = int(str(self.execute("SELECT pg_catalog.pg_backend_pid()").rows[0][0]))

    @property
    def is_in_transaction(self) -> bool:
        return self._status != _IDLE

    @property
    def is_in_failed_transaction(self) -> bool:
        return self._status == _FAILED

    @property
    def is_disconnected(self) -> bool:
        return self.client.is_disconnected or self.server.is_disconnected

    @property
    def encoding(self) -> str:
        return self._parser.encoding

    @property
    def held_request(self) -> Request | None:
        """The parsed request that awaits its response. Any thread may read this."""
        return next(iter(self._parser.requests.copy()), None)

    @property
    def _is_in_held_batch(self) -> bool:
        is_emulating = self.is_in_implicit_transaction or self._is_skipping_to_sync
        return is_emulating or bool(self._parser.requests)

    def close(self) -> None:
        self.client.disconnect()
        self.server.disconnect()

    def relay(self) -> None:
        """Forward everything that has arrived, in both directions."""
        while self._is_in_held_batch:
            if not self.peek_request():
                return
            self.forward_request()
        self.flush_responses([])
        self._filter_inbox()
        for message in self._inbox:
            self._parser.track_message(message)
            self._parser.track_sent_message(message)
            self.is_in_batch = message.type not in (*_SYNCHRONIZING_TYPES, *_COPY_TYPES)
            self.is_relaying_statement |= message.type in _SYNCHRONIZING_TYPES
        self.server.send(self._inbox)
        self._inbox.clear()
        self.relay_responses()

    def relay_responses(self) -> None:
        for message in self.server.inbox:
            self._parser.track_response(message)
            if message.type == BackendMessageType.READY_FOR_QUERY:
                self._set_status(message.body)
                self.is_relaying_statement = False
        self.client.send(each for each in self.server.inbox if not self._defer_notification(each))
        self.server.inbox.clear()

    def peek_request(self) -> Request | None:
        """Return the client's next request, which stays the next until `respond` is called."""
        requests = self._parser.requests
        while requests or self._inbox or self.client.inbox:
            self._filter_inbox()
            while self._inbox and self._inbox[0].type in _COPY_TYPES:
                self._inbox.popleft()  # The remaining data of a failed COPY.
            self._parser.parse_next(self._inbox)
            if not requests:
                if any(message.type == FrontendMessageType.TERMINATE for message in self._inbox):
                    self._inbox.clear()
                    self.client.disconnect()
                break
            if not self._is_skipping_to_sync or requests[0].last_type == FrontendMessageType.SYNC:
                return requests[0]
            requests.popleft()
        return None

    def start_forwarding(self) -> None:
        """Send the next request to the server. `poll_forwarding` then responds to it."""
        request = self._parser.requests[0]
        if request.last_type == FrontendMessageType.SYNC and self.is_in_implicit_transaction:
            commit = self.complete_round_trip(RoundTrip.from_sql("COMMIT"))
            self.respond([commit.error] if commit.error else [])
        elif request.last_type in (FrontendMessageType.SYNC, FrontendMessageType.FLUSH):
            self.respond([])
        else:
            if self.is_in_implicit_transaction and request.fails_in_implicit_transaction:
                self.execute("ROLLBACK")
            elif self.needs_implicit_transaction(request):
                self.begin_implicit_transaction()
            self.start_round_trip(self.create_round_trip(request))

    def poll_forwarding(self) -> None:
        """Respond to the forwarded request if its round trip has ended."""
        if (round_trip := self.round_trip) and self.poll_round_trip():
            self.respond(round_trip.responses)

    def forward_request(self) -> None:
        """Forward the next request and wait for its result. No session may block it."""
        self.start_forwarding()
        if round_trip := self.round_trip:
            self.wait_for_round_trip()
            self.respond(round_trip.responses)

    def needs_implicit_transaction(self, request: Request) -> bool:
        """Return whether the transaction or portal of `request` must outlast the injected Sync."""
        if request.controls_transaction or request.fails_in_implicit_transaction:
            return False
        if request.last_type == FrontendMessageType.QUERY:
            return request.is_multi_statement
        is_before_sync = len(self._parser.requests) == 1 and self._inbox and self._inbox[0] == SYNC
        is_bound = request.is_execution or request.has_message(FrontendMessageType.BIND)
        return is_bound and not is_before_sync

    def begin_implicit_transaction(self) -> None:
        if not self.is_in_transaction:
            self.execute("BEGIN")
            self.is_in_implicit_transaction = True

    def respond(self, responses: list[Message]) -> None:
        """Answer the next request with `responses`."""
        is_flushed, request = self.will_flush(responses), self._parser.requests.popleft()
        if request.last_type == FrontendMessageType.FUNCTION_CALL:
            self._parser.requests.appendleft(Request([SYNC]))  # The client sends none.
        has_failed = _has_error(responses)
        is_sync = request.last_type == FrontendMessageType.SYNC
        if has_failed and self.is_in_implicit_transaction:
            self.execute("ROLLBACK")
        elif any(response.body in (b"BEGIN\0", b"START TRANSACTION\0") for response in responses):
            self.is_in_implicit_transaction = False  # The client has made the block explicit.
        if has_failed and is_sync and self._buffered_responses:
            self._buffered_responses.pop()  # A failed commit replaces the last command tag.
        self._buffered_responses += responses
        self._is_skipping_to_sync = has_failed and not is_sync
        if is_sync:
            ready = Message(BackendMessageType.READY_FOR_QUERY, self._status)
            self._buffered_responses.append(ready)
        self.is_in_batch = not is_sync or bool(self._inbox)
        if is_flushed:
            self.flush_responses([])

    def will_flush(self, responses: list[Message]) -> bool:
        """Return whether answering the next request with `responses` lets the client continue."""
        flushing_types = (FrontendMessageType.SYNC, FrontendMessageType.FLUSH)
        return self._parser.requests[0].last_type in flushing_types or _has_error(responses)

    def flush_responses(self, responses: list[Message]) -> None:
        """Send the buffered responses and then `responses` to the client."""
        self.client.send([*self._buffered_responses, *responses])
        self._buffered_responses = []

    def create_round_trip(self, request: Request) -> RoundTrip:
        return RoundTrip(request, self.encoding)

    def start_round_trip(self, round_trip: RoundTrip) -> None:
        self.round_trip = round_trip
        messages = [*round_trip.iter_messages()]
        for message in messages:
            self._parser.track_sent_message(message)
        self._send_to_server(messages)

    def poll_round_trip(self) -> bool:
        """Read without blocking, and return whether the round trip has ended."""
        assert self.round_trip
        self.server.read()
        while self.server.inbox:
            response = self.server.inbox.popleft()
            self._parser.track_response(response)
            if response.type == BackendMessageType.READY_FOR_QUERY:
                self._set_status(response.body)
                self.round_trip = None
                return True
            if response.type == BackendMessageType.NOTIFICATION:
                if not self._defer_notification(response):
                    self.client.send([response])
            elif response.type == BackendMessageType.PARAMETER_STATUS:
                self._buffered_responses.insert(0, response)  # Injected statements cause them too.
            else:
                self.round_trip.add_response(response)
        if self.server.is_disconnected:
            self.round_trip = None
            raise ServerDisconnectedError("The server closed a connection of the application.")
        return False

    def forward_copy_data(self) -> bool:
        """Forward the COPY data that has arrived, and return whether the COPY has ended."""
        self._filter_inbox()
        while self._inbox:
            message = self._inbox.popleft()
            if message.type == FrontendMessageType.COPY_DATA:
                self._send_to_server([message])
            elif message.type in _COPY_TYPES:
                self._end_copy(message)
                return True
        return False

    def wait_for_round_trip(self) -> None:
        deadline = time.monotonic() + DEFAULT_QUERY_TIMEOUT_SECONDS
        while not self.poll_round_trip():
            assert self.round_trip
            if self.round_trip.is_awaiting_copy_data:
                self._end_copy(Message(FrontendMessageType.COPY_FAIL, b"\0"))
            self.server.wait_for_io(deadline)

    def complete_round_trip(self, round_trip: RoundTrip) -> RoundTrip:
        self.start_round_trip(round_trip)
        self.wait_for_round_trip()
        return round_trip

    def execute(self, sql: str) -> StatementResult:
        """Run `sql` without the client's knowledge."""
        return self.complete_round_trip(RoundTrip.from_sql(sql)).decode_result()

    def release_transaction(self) -> None:
        """Release all transaction-level locks. An explicit block continues as a new, empty one."""
        if self.is_in_implicit_transaction:
            self.execute("ROLLBACK")
        elif self.is_in_transaction:
            self.execute("ROLLBACK AND CHAIN")
        elif self.is_in_batch:  # A relayed Parse holds its locks until a Sync.
            self.execute("")
        self.is_in_batch = False

    def deliver_notifications(self) -> list[Message]:
        """Send the client the deferred notifications and those in transit, and return them."""
        self._receive_notifications()
        messages, self.deferred_notifications = self.deferred_notifications or [], []
        self.client.send(messages)
        return messages

    def discard_notifications(self) -> None:
        """Drop the deferred notifications and those still in transit, and stop deferring."""
        if self.deferred_notifications is not None and not self.is_in_batch:
            self._receive_notifications()
        self.deferred_notifications = None

    def _receive_notifications(self) -> None:
        if not (self.round_trip or self.is_relaying_statement or self.is_disconnected):
            # The server sends pending notifications before it reports that it is idle.
            with suppress(ServerDisconnectedError):
                self.execute("")

    def _end_copy(self, last: Message) -> None:
        assert self.round_trip
        self.round_trip.is_awaiting_copy_data = False
        # The server has ignored the Sync that followed the Execute.
        is_simple = self.round_trip.request.last_type == FrontendMessageType.QUERY
        self._send_to_server([last] if is_simple else [last, SYNC])

    def _filter_inbox(self) -> None:
        while self.client.inbox:
            self._inbox.append(filter_message(self.client.inbox.popleft(), self._find_denial))

    def _defer_notification(self, message: Message) -> bool:
        if message.type != BackendMessageType.NOTIFICATION or self.deferred_notifications is None:
            return False
        self.deferred_notifications.append(message)
        return True

    def _send_to_server(self, messages: list[Message]) -> None:
        deadline = time.monotonic() + DEFAULT_QUERY_TIMEOUT_SECONDS
        self.server.send(messages)
        while self.server.has_unsent_data:
            self.server.wait_for_io(deadline)

    def _set_status(self, status: bytes) -> None:
        self._status = status
        self.is_in_implicit_transaction &= status != _IDLE


def _has_error(responses: list[Message]) -> bool:
    return any(response.type == BackendMessageType.ERROR for response in responses)
