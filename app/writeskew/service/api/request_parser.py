"""Strict parsing of a request's query string and body."""

from typing import Any, NoReturn
from urllib.parse import parse_qsl

from flask import Request
from marshmallow import Schema, ValidationError
from webargs.flaskparser import FlaskParser
from werkzeug import exceptions
from werkzeug.utils import cached_property

from writeskew.json_object import Json
from writeskew.limits import MAX_BODY_BRACKETS, MAX_BODY_BYTES, MAX_QUERY_BYTES
from writeskew.schemas.json_parser import parse_json
from writeskew.schemas.query_parameters import Query
from writeskew.schemas.validation_errors import Reason, format_json_value, make_validation_error

JSON = "application/json"


class StrictRequest(Request):
    @cached_property
    def strict_json(self) -> Any:
        """Parse the body. webargs would read a wrong Content-Type or an empty body as {}."""
        if not self.is_json:
            received = (
                f"Content-Type {format_json_value(self.content_type)}"
                if self.content_type
                else None
            )
            message = f"Got {received or 'no Content-Type'}; expected {JSON}."
            raise exceptions.UnsupportedMediaType(message)
        body = _read_body(self)
        if body.count(b"[") + body.count(b"{") > MAX_BODY_BRACKETS:
            message = f"The JSON has more than {MAX_BODY_BRACKETS:,} opening brackets."
            raise make_validation_error(message, reason=Reason.MALFORMED_JSON)
        return parse_json(body)


class StrictParser(FlaskParser):
    def load_querystring(self, req: Request, schema: Schema) -> Json:
        assert isinstance(schema, Query)
        return schema.from_text(parse_query_pairs(req))

    def load_json(self, req: Request, schema: Schema) -> Any:
        assert isinstance(req, StrictRequest)
        return req.strict_json

    def handle_error(self, error: ValidationError, *_: Any, **__: Any) -> NoReturn:
        """Raise `error` without the "json" or "query" key that webargs nests it under."""
        [messages] = error.messages_dict.values()
        raise ValidationError(messages)


def parse_query_pairs(request: Request) -> list[tuple[str, str]]:
    if len(request.query_string) > MAX_QUERY_BYTES:
        message = f"The query is longer than the limit of {MAX_QUERY_BYTES:,} bytes. Use POST."
        raise exceptions.RequestURITooLarge(message)
    # Bytes that are not UTF-8 become lone surrogates, which no field takes.
    text = request.query_string.decode(errors="surrogateescape")
    return parse_qsl(text, keep_blank_values=True, errors="surrogateescape")


def _read_body(request: Request) -> bytes:
    """Read the body of `request`. A chunked one is read to one byte past the size limit."""
    length = request.content_length
    if length is None or length <= MAX_BODY_BYTES:
        try:
            body = request.stream.read(MAX_BODY_BYTES + 1 if length is None else length)
        except BlockingIOError:  # SO_RCVTIMEO, set in serving/connection_timeouts.py
            raise exceptions.RequestTimeout("The rest of the body did not arrive.") from None
        except Exception:  # Each server has its own errors for these.
            raise exceptions.BadRequest("The body's chunks are malformed or cut short.") from None
        if len(body) <= MAX_BODY_BYTES:
            return body
    message = f"The body is longer than the limit of {MAX_BODY_BYTES:,} bytes."
    raise exceptions.RequestEntityTooLarge(message)
