"""Replaces a denied statement by one that raises an error, so the server's own error path runs."""

from collections.abc import Callable

from writeskew.explore.proxy.protocol import (
    BodyReader,
    FrontendMessageType,
    Message,
    encode_strings,
)
from writeskew.explore.proxy.request_parser import split_sql

type DenialFinder = Callable[[str], str | None]
"""Returns the reason for which a statement is denied, or None."""


def filter_message(message: Message, find_denial: DenialFinder) -> Message:
    """Return `message`, or a replacement that fails with 42501 if `find_denial` gives a reason."""
    if message.type not in (FrontendMessageType.QUERY, FrontendMessageType.PARSE):
        return message
    reader = BodyReader(message.body)
    name = [reader.read_string()] if message.type == FrontendMessageType.PARSE else []
    statements = (sql.decode(errors="replace") for sql in split_sql(reader.read_string()))
    reason = next(filter(None, map(find_denial, statements)), None)
    if reason is None:
        return message
    text = f"convert_from(decode('{reason.encode().hex()}', 'hex'), 'UTF8')"
    sql = (
        f"DO $$ BEGIN RAISE insufficient_privilege USING MESSAGE = 'writeskew: ' || {text}; END $$"
    )
    remainder = reader.read_bytes(len(message.body))
    return Message(message.type, encode_strings(*name, sql.encode()) + remainder)
