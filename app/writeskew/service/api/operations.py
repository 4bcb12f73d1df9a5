"""A blueprint that applies flask-smorest's decorators uniformly to every operation."""

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from hashlib import sha256
from typing import Any

import flask_smorest
import orjson
from flask import Response, request
from marshmallow import EXCLUDE, Schema

from writeskew.json_object import Json
from writeskew.limits import MAX_BODY_BYTES, MAX_QUERY_BYTES
from writeskew.schemas.fields import Body, Object, Text
from writeskew.schemas.query_parameters import Query
from writeskew.schemas.scenario import ScenarioBody
from writeskew.service.api.problems import EMBED_PATH, PROBLEM_JSON, Problem
from writeskew.service.api.request_parser import JSON, StrictParser, StrictRequest

Decorator = Callable[[Any], Any]
ResponseSchemas = type[Object] | list[type[Object]]

_CACHE_CONTROL = "max-age=300"
_CACHE_HEADERS = {
    "ETag": "Names these bytes. Send it back in If-None-Match.",
    "Cache-Control": f"Always `{_CACHE_CONTROL}`.",
}
_QUERY_PROBLEMS = {
    414: f"The query is longer than {MAX_QUERY_BYTES:,} bytes.",
    422: "The input is invalid, or needs more work than a limit allows.",
}
_BODY_PROBLEMS = {
    400: "The body is empty or is not valid JSON.",
    408: "The body stopped arriving.",
    413: f"The body is longer than {MAX_BODY_BYTES:,} bytes.",
    415: "The Content-Type is not JSON.",
}


class CacheHeaders(Object):
    if_none_match = Text(
        "The ETag of a response that the client has cached.",
        '"5d41402abc4b2a76b9719d911017c592"',
        optional=True,
        data_key="If-None-Match",
    )


class Blueprint(flask_smorest.Blueprint):  # type: ignore[misc]
    # With unknown=None each schema's own rule holds, so an unknown query parameter is rejected.
    ARGUMENTS_PARSER = StrictParser(unknown=None)
    DOCSTRING_INFO_DELIMITER = None

    def operation[View: Callable[..., Json | Response]](
        self,
        method: str,
        path: str,
        *,
        response_schema: ResponseSchemas | Mapping[str, ResponseSchemas | Json],
        body: ScenarioBody | type[Body] | None = None,
        query: type[Query] = Query,
        cached: bool = False,
        headers: Mapping[str, str] | None = None,
        problems: Mapping[int, str] = {},
    ) -> Callable[[View], View]:
        """Route to a view, whose name is the operation's id and whose docstring describes it.

        The view takes what `body` and `query` load as keyword arguments, and returns plain JSON
        values or a Response. `response_schema` documents that: an Object, a list of alternatives,
        or a map from media types to either. `headers` describes the headers that the view sets.
        A `cached` response has an ETag, and is 304 if If-None-Match matches it.
        `problems` describes the statuses that only this operation can return.
        """

        def register_view(view: View) -> View:
            error_descriptions = {**_QUERY_PROBLEMS, **(_BODY_PROBLEMS if body else {}), **problems}
            responses = {
                status: _describe_problem(path, text) for status, text in error_descriptions.items()
            }
            if cached:
                responses[304] = {"description": "The ETag matches If-None-Match."}
            documentation: Json = {"operationId": view.__name__, "responses": responses}
            if isinstance(body, ScenarioBody):
                variants = {"oneOf": [nested.schema_class for nested in body.variants.values()]}
                documentation["requestBody"] = {"content": {JSON: {"schema": variants}}}
            decorators = [
                self.route(path, methods=[method]),
                # Each decorator is a call in every request, so this one describes all that it can.
                self.doc(**documentation),
                self.arguments(query(), location="query", as_kwargs=True),
                *([self._make_body_decorator(body)] if body else ()),
                *self._make_response_decorators(
                    response_schema, {**(headers or {}), **(_CACHE_HEADERS if cached else {})}
                ),
            ]
            if cached:
                cache_headers_schema = CacheHeaders(unknown=EXCLUDE)
                decorators.append(self.arguments(cache_headers_schema, location="headers"))
            handler = _wrap_view(view, cached)
            for decorate in reversed(decorators):
                handler = decorate(handler)
            return view

        return register_view

    def _make_body_decorator(self, body: ScenarioBody | type[Body]) -> Any:
        examples = {name: {"value": example} for name, example in body.examples.items()}
        # webargs takes a schema, or a function that picks one for each request.
        schema = _make_schema_selector(body) if isinstance(body, ScenarioBody) else body()
        return self.arguments(schema, as_kwargs=True, examples=examples)

    def _make_response_decorators(
        self,
        response_schema: ResponseSchemas | Mapping[str, ResponseSchemas | Json],
        headers: Mapping[str, str],
    ) -> Iterator[Decorator]:
        documentation = {
            name: {"description": text, "required": True, "schema": {"type": "string"}}
            for name, text in headers.items()
        }
        content = (
            response_schema if isinstance(response_schema, Mapping) else {JSON: response_schema}
        )
        for media_type, schemas in content.items():
            yield self.response(
                200,
                {"oneOf": schemas} if isinstance(schemas, list) else schemas,
                content_type=media_type,
                description="The result.",
                headers=documentation or None,
            )


def _make_schema_selector(body: ScenarioBody) -> Callable[[StrictRequest], Schema]:
    return lambda request: body.select_variant(request.strict_json).schema


def _describe_problem(path: str, description: str) -> Json:
    """Return the OpenAPI response object for an error status of `path`."""
    media_type, schema = (
        ("text/html", {"type": "string"}) if path == EMBED_PATH else (PROBLEM_JSON, Problem)
    )
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _wrap_view(view: Callable[..., Json | Response], cached: bool) -> Callable[..., Response]:
    """Wrap `view` to serialize its result with orjson, and to add an ETag if `cached`.

    Dumping through the schema would cost more than a large simulation and would validate nothing,
    so the tests validate responses against their schemas.
    """

    @wraps(view)
    def handle_request(*_headers: Json, **arguments: Any) -> Response:
        response = view(**arguments)
        if not isinstance(response, Response):
            response = Response(orjson.dumps(response), content_type=JSON)
        return make_cacheable(response) if cached else response

    return handle_request


def make_cacheable(response: Response) -> Response:
    """Add an ETag that hashes the body of `response`, or return 304 if the request has it.

    A content hash is equal on all replicas, and changes when a release changes the body.
    """
    etag = sha256(response.get_data()).hexdigest()[:32]
    if request.if_none_match.contains_weak(etag):
        response = Response(status=304)
    response.set_etag(etag)
    response.headers["Cache-Control"] = _CACHE_CONTROL
    return response
