"""One request on its way to the server and back, and its result for the trace.

Every round trip ends with an injected Sync, so the server reports the transaction status, and a
failed statement has released its locks. An injected Describe reveals the result types. The client
receives only the responses to its own messages.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

from writeskew.explore.proxy.protocol import (
    BackendMessageType,
    BodyReader,
    FrontendMessageType,
    Message,
    encode_strings,
    parse_error_fields,
)
from writeskew.explore.proxy.request_parser import (
    PORTAL,
    STATEMENT,
    SYNC,
    ClientStatement,
    Request,
)
from writeskew.explore.proxy.values import decode_value
from writeskew.trace.statement_result import StatementResult

_INJECTED_NAME = b"writeskew"
_DESCRIPTION_TYPES = (
    BackendMessageType.PARAMETER_DESCRIPTION,
    BackendMessageType.ROW_DESCRIPTION,
    BackendMessageType.NO_DATA,
)
_REWRITTEN_NAME = b"writeskew_rewritten"
_ACKNOWLEDGMENT_TYPES = (BackendMessageType.PARSE_COMPLETE, BackendMessageType.CLOSE_COMPLETE)


class RoundTrip:
    def __init__(self, request: Request, encoding: str = "utf-8") -> None:
        self.request = request
        self.responses: list[Message] = []
        """The messages for the client."""
        self.error: Message | None = None
        self.is_awaiting_copy_data = False
        self._encoding = encoding
        self._messages = [*request.messages]
        self._hidden_acknowledgments: list[bool] = []
        """For each ParseComplete or CloseComplete to come, whether it is for an injection."""
        self._row_description = b""
        self._tag = ""
        self.raw_rows: list[bytes] = []
        self._client_describe_count = sum(
            message.type == FrontendMessageType.DESCRIBE for message in request.messages
        )

    @classmethod
    def from_sql(cls, sql: str) -> Self:
        """Inject `sql` under a name, as a simple Query would drop the unnamed statement."""
        name, empty_list = encode_strings(_INJECTED_NAME), bytes(2)
        messages = [
            Message(FrontendMessageType.CLOSE, PORTAL + name),
            Message(FrontendMessageType.CLOSE, STATEMENT + name),
            Message(FrontendMessageType.PARSE, name + encode_strings(sql.encode()) + empty_list),
            Message(FrontendMessageType.BIND, name + name + 3 * empty_list),
            Message(FrontendMessageType.EXECUTE, name + bytes(4)),
        ]
        return cls(Request(messages, ClientStatement(sql)))

    def rewrite_sql(self, sql: str) -> None:
        """Have the server run `sql` in place of the request's statement.

        The client's prepared statement stays as it is, and its portal is bound to another one.
        """
        text, messages = encode_strings(sql.encode(self._encoding)), self._messages
        if self.request.last_type == FrontendMessageType.QUERY:
            messages[-1] = Message(FrontendMessageType.QUERY, text)
        elif self.request.has_message(FrontendMessageType.BIND):
            types = [message.type for message in messages]
            index = len(types) - 1 - types[::-1].index(FrontendMessageType.BIND)
            portal, _, arguments = messages[index].body.split(b"\0", 2)
            oids = self.request.statement.parameter_types
            declarations = len(oids).to_bytes(2) + b"".join(oid.to_bytes(4) for oid in oids)
            name = encode_strings(_REWRITTEN_NAME)
            messages[index : index + 1] = [
                Message(FrontendMessageType.CLOSE, STATEMENT + name),
                Message(FrontendMessageType.PARSE, name + text + declarations),
                Message(FrontendMessageType.BIND, encode_strings(portal) + name + arguments),
            ]
            acknowledged = (FrontendMessageType.PARSE, FrontendMessageType.CLOSE)
            self._hidden_acknowledgments = [False for each in types[:index] if each in acknowledged]
            self._hidden_acknowledgments += [True, True]

    def iter_messages(self) -> Iterator[Message]:
        """Yield the messages for the server."""
        *leading, last = self._messages
        yield from leading
        if last.type == FrontendMessageType.EXECUTE:
            portal = BodyReader(last.body).read_string()
            yield Message(FrontendMessageType.DESCRIBE, PORTAL + encode_strings(portal))
        yield last
        if last.type != FrontendMessageType.QUERY:
            yield SYNC

    def add_response(self, response: Message) -> None:
        if response.type in _DESCRIPTION_TYPES:
            self._add_description(response)
            return
        hidden = self._hidden_acknowledgments
        if response.type in _ACKNOWLEDGMENT_TYPES and hidden and hidden.pop(0):
            return
        self.responses.append(response)
        match response.type:
            case BackendMessageType.DATA_ROW:
                self.raw_rows.append(response.body)
            case BackendMessageType.COMMAND_COMPLETE:
                self._tag = response.body[:-1].decode()
            case BackendMessageType.PORTAL_SUSPENDED:
                self._tag = f"FETCH {len(self.raw_rows)}"
            case BackendMessageType.ERROR:
                self.error = response
            case BackendMessageType.COPY_IN_RESPONSE:
                self.is_awaiting_copy_data = True

    def decode_result(self, max_rows: int | None = None) -> StatementResult:
        if self.error:
            fields = parse_error_fields(self.error)
            detail = " ".join(filter(None, (fields.get("D"), fields.get("H"))))
            return StatementResult(
                sqlstate=fields["C"],
                message=fields["M"],
                detail=detail,
                context=fields.get("W", ""),
            )
        names, types, formats = _parse_row_description(self._row_description)
        decode = partial(decode_value, encoding=self._encoding)
        rows = tuple(
            tuple(map(decode, BodyReader(row).read_values(), types, formats, strict=False))
            for row in self.raw_rows[:max_rows]
        )
        count = self._tag.rpartition(" ")[2]
        return StatementResult(self._tag, names, rows, int(count) if count.isdigit() else None)

    def _add_description(self, response: Message) -> None:
        if self._client_describe_count > 0 or self.request.last_type == FrontendMessageType.QUERY:
            self.responses.append(response)
        if response.type == BackendMessageType.PARAMETER_DESCRIPTION:
            return
        # Only the injected Describe of the portal is sure to have the result formats.
        if response.type == BackendMessageType.ROW_DESCRIPTION and not self._client_describe_count:
            self._row_description = response.body
        self._client_describe_count -= 1


def _parse_row_description(body: bytes) -> tuple[tuple[str, ...], Sequence[int], Sequence[int]]:
    """Return the names, type OIDs and formats of the columns."""
    reader, names, types, formats = BodyReader(body), [], [], []
    for _ in range(reader.read_integer(2)):
        names.append(reader.read_string().decode(errors="replace"))
        reader.read_bytes(6)  # The table's OID and the attribute number.
        types.append(reader.read_integer(4))
        reader.read_bytes(6)  # The type's size and modifier.
        formats.append(reader.read_integer(2))
    return tuple(names), types, formats
