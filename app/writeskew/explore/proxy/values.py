"""Converts parameters and column values from their wire formats to text."""

import codecs
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import Format

_TEXT_OFFSETS = {
    psycopg.postgres.types[name].oid: offset
    for name, offset in {"text": 0, "varchar": 0, "bpchar": 0, "json": 0, "jsonb": 1}.items()
}
"""For the types whose binary format is text, the number of bytes that precede that text."""


def find_codec(client_encoding: str) -> str:
    """Return Python's name for `client_encoding`. SQL_ASCII is read as UTF-8."""
    with suppress(LookupError):
        return codecs.lookup(client_encoding.replace("WIN", "cp").replace("KOI8", "koi8_")).name
    return "utf-8"


def decode_literal(
    value: bytes | None, type_oid: int, value_format: int, encoding: str
) -> str | None:
    """Return text that the server would parse as `value`, or None if that is NULL or unknown."""
    if value is None:
        return None
    offset = 0 if value_format == Format.TEXT else _TEXT_OFFSETS.get(type_oid)
    if offset is not None:
        return value[offset:].decode(encoding, "backslashreplace")
    match _load_binary(value, type_oid):
        case bool(flag):
            return "t" if flag else "f"
        case int() | float() | Decimal() | UUID() as scalar:
            return str(scalar)
        case timedelta() as interval:
            return f"{interval.total_seconds():.15g} seconds"
    return None


def decode_value(
    value: bytes | None, type_oid: int, value_format: int, encoding: str
) -> str | None:
    """Return `value` as text for a reader. Different values give different texts."""
    literal = decode_literal(value, type_oid, value_format, encoding)
    if value is None or literal is not None:
        return literal
    loaded = _load_binary(value, type_oid)
    return f"\\x{value.hex()}" if isinstance(loaded, bytes) else str(loaded)


def _load_binary(value: bytes, type_oid: int) -> object:
    # Python cannot represent every value, such as the date 'infinity'.
    with suppress(psycopg.Error, ValueError, ArithmeticError, RecursionError):
        return Transformer().get_loader(type_oid, Format.BINARY).load(value)
    return value
