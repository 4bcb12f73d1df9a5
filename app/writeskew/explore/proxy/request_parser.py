"""Divides a client's messages into requests of at most one statement each."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    BodyReader,
    FrontendMessageType,
    Message,
    encode_strings,
)
from writeskew.explore.proxy.values import find_codec
from writeskew.sql.lexer import split_statements
from writeskew.sql.parse_tree import EMPTY_STATEMENT, parse_statement
from writeskew.sql.statement_kind import StatementKind, classify_statement

STATEMENT, PORTAL = b"S", b"P"
"""The kinds of object that a Describe or a Close names."""
SYNC, FLUSH = Message(FrontendMessageType.SYNC), Message(FrontendMessageType.FLUSH)

_REQUEST_TERMINATORS = (
    FrontendMessageType.QUERY,
    FrontendMessageType.EXECUTE,
    FrontendMessageType.SYNC,
    FrontendMessageType.FLUSH,
    FrontendMessageType.FUNCTION_CALL,
)
_TRANSACTION_CONTROL_KINDS = (
    *(StatementKind.BEGIN, StatementKind.COMMIT, StatementKind.ROLLBACK),
    *(StatementKind.ROLLBACK_TO_SAVEPOINT, StatementKind.DISCARD_ALL),
)
_SAVEPOINT_KINDS = (StatementKind.SAVEPOINT, StatementKind.ROLLBACK_TO_SAVEPOINT)
_CURSOR_OPT_HOLD = 0x20


class ClientStatement(NamedTuple):
    sql: str = ""
    """The text from its first keyword on."""
    name: bytes = b""
    """The name under which it was prepared."""
    parameter_types: Sequence[int] = ()
    """Their OIDs, as the client declared them or the server described them. 0 is unknown."""
    values: Sequence[bytes | None] = ()
    formats: Sequence[int] = ()
    """The formats of `values`: none if all are text, one for all, or one for each."""


class Request(NamedTuple):
    """A Sync or a Flush is a request of its own, and a simple Query is followed by a Sync."""

    messages: list[Message]
    statement: ClientStatement = ClientStatement()
    is_multi_statement: bool = False
    """It is one of several statements in a simple Query."""

    @property
    def last_type(self) -> bytes:
        return self.messages[-1].type

    @property
    def is_execution(self) -> bool:
        """Whether it executes its statement, and does not only prepare, bind or describe it."""
        return self.last_type in (FrontendMessageType.QUERY, FrontendMessageType.EXECUTE)

    @property
    def controls_transaction(self) -> bool:
        return classify_statement(self.statement.sql) in _TRANSACTION_CONTROL_KINDS

    @property
    def fails_in_implicit_transaction(self) -> bool:
        """Whether the server rejects it with 25P01 outside a transaction block."""
        if not self.is_execution:
            return False
        node_type, fields = parse_statement(self.statement.sql) or EMPTY_STATEMENT
        if node_type == "TransactionStmt":
            return "chain" in fields or classify_statement(self.statement.sql) in _SAVEPOINT_KINDS
        needs_block = node_type == "LockStmt" or (
            node_type == "DeclareCursorStmt" and not fields.get("options", 0) & _CURSOR_OPT_HOLD
        )
        # A simple Query of several statements is such a block, but a pipeline is not.
        return needs_block and not self.is_multi_statement

    def has_message(self, message_type: bytes) -> bool:
        return any(message.type == message_type for message in self.messages)


class RequestParser:
    def __init__(self) -> None:
        self.requests: deque[Request] = deque()
        self.encoding = "utf-8"
        """Python's name for the connection's client_encoding."""
        self._described_types: dict[str, list[int]] = {}
        self._pending_describes: deque[str | None] = deque()
        """The statements whose descriptions the server owes, with None for each Sync."""
        self._prepared_statements: dict[bytes, ClientStatement] = {}
        self._portals: dict[bytes, ClientStatement] = {}

    def parse_next(self, inbox: deque[Message]) -> None:
        """Move the next complete request from `inbox` to `requests`, if that queue is empty."""
        if self.requests or not any(message.type in _REQUEST_TERMINATORS for message in inbox):
            return
        messages, statement = [], ClientStatement()
        while inbox[0].type not in _REQUEST_TERMINATORS:
            messages.append(inbox.popleft())
            statement = self.track_message(messages[-1]) or statement
        last = inbox.popleft()
        if last.type == FrontendMessageType.EXECUTE:
            self.requests.append(Request([*messages, last], self.track_message(last) or statement))
            return
        if messages:
            self.requests.append(Request(messages, statement))
        is_query = last.type == FrontendMessageType.QUERY
        self.requests += self._split_query(last) if is_query else [Request([last])]

    def track_message(self, message: Message) -> ClientStatement | None:
        """Record the names that `message` defines, and return the statement that it refers to."""
        reader = BodyReader(message.body)
        if message.type == FrontendMessageType.PARSE:
            name = reader.read_string()
            sql = self._decode_sql(reader.read_string())
            self._prepared_statements[name] = ClientStatement(sql, name, reader.read_integers(4))
            return self._prepared_statements[name]
        if message.type == FrontendMessageType.BIND:
            portal = reader.read_string()
            statement = _find_statement(self._prepared_statements, reader.read_string())
            formats, values = reader.read_integers(2), reader.read_values()
            types = statement.parameter_types
            if len(types) < len(values) or not all(types):
                types = self._described_types.get(statement.sql, types)
            self._portals[portal] = ClientStatement(
                statement.sql, statement.name, types, values, formats
            )
            return self._portals[portal]
        if message.type == FrontendMessageType.EXECUTE:
            return _find_statement(self._portals, reader.read_string())
        if message.type == FrontendMessageType.CLOSE:
            is_statement = reader.read_bytes(1) == STATEMENT
            named = self._prepared_statements if is_statement else self._portals
            named.pop(reader.read_string(), None)
        return None

    def track_sent_message(self, message: Message) -> None:
        """Record that `message` has gone to the server, so that `track_response` can match it."""
        if message.type == FrontendMessageType.DESCRIBE and message.body.startswith(STATEMENT):
            statement = _find_statement(self._prepared_statements, message.body[1:-1])
            self._pending_describes.append(statement.sql)
        elif message.type in (FrontendMessageType.SYNC, FrontendMessageType.QUERY):
            self._pending_describes.append(None)

    def track_response(self, response: Message) -> None:
        """Record the parameter types or the encoding that `response` reports."""
        pending = self._pending_describes
        match response.type:
            case BackendMessageType.PARAMETER_DESCRIPTION:
                while pending:
                    if (sql := pending.popleft()) is not None:
                        self._described_types[sql] = BodyReader(response.body).read_integers(4)
                        break
            case BackendMessageType.READY_FOR_QUERY:
                while pending and pending.popleft() is not None:
                    pass
            case BackendMessageType.PARAMETER_STATUS:
                name, value, _ = response.body.split(b"\0")
                if name == b"client_encoding":
                    self.encoding = find_codec(value.decode())

    def _split_query(self, query: Message) -> Iterator[Request]:
        sql = query.body[:-1]
        if len(parts := split_sql(sql)) > 1:
            for part in parts:
                message = Message(FrontendMessageType.QUERY, encode_strings(part))
                yield Request(
                    [message], ClientStatement(self._decode_sql(part)), is_multi_statement=True
                )
        else:
            yield Request([query], ClientStatement(self._decode_sql(sql)))
        yield Request([SYNC])

    def _decode_sql(self, sql: bytes) -> str:
        return b"; ".join(split_sql(sql)).decode(self.encoding, "backslashreplace")


@lru_cache(maxsize=4096)
def split_sql(sql: bytes) -> Sequence[bytes]:
    """Return the statements of `sql` without leading comments, or all of it if it is malformed."""
    with suppress(Mistake):  # The server reports the syntax error.
        parts = split_statements(sql.decode(errors="surrogateescape"))
        return [part.encode(errors="surrogateescape") for part in parts]
    return [sql]


def _find_statement(named: dict[bytes, ClientStatement], name: bytes) -> ClientStatement:
    """Look up `name`, which is unknown here if SQL's PREPARE or DECLARE defined it."""
    return named.get(name) or ClientStatement(f"EXECUTE {name.decode(errors='replace')}", name)
