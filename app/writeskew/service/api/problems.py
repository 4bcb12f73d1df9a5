"""Error responses: RFC 9457 problem details, or an HTML page for /embed."""

from collections.abc import Sequence

import orjson
from flask import Response, render_template, request
from marshmallow import ValidationError
from werkzeug.exceptions import HTTPException

from writeskew.json_object import Json
from writeskew.limits import LimitExceededError
from writeskew.model.scenario import InvalidScenarioError
from writeskew.schemas.fields import Integer, List, Nested, Object, Text
from writeskew.schemas.validation_errors import Reason, ValidationIssue, get_issues

PROBLEM_JSON = "application/problem+json"
EMBED_PATH = "/embed"
"""It is shown in an iframe with no script, so its errors are HTML."""


class FieldError(Object):
    field = Text(
        "Path of the field or parameter, with positions from 0. Empty for the whole request.",
        "runs[1].think_ms",
    )
    message = Text("What was sent, and what is allowed.", "Got -1; expected a whole number from 0.")
    line = Integer("For a mistake in a race file, the line that holds it.", 3, low=1, optional=True)


class Problem(Object):
    type = Text(
        "The kind of problem: "
        + "".join(f"`{reason.urn}` ({reason.title}); " for reason in Reason)
        + "or `about:blank`, where the status says it all.",
        Reason.INVALID_FIELD.urn,
    )
    title = Text("The kind of problem, in words.", Reason.INVALID_FIELD.title)
    status = Integer("The HTTP status.", 422, low=400, high=599)
    detail = Text(
        "What is wrong with this request.", "runs: Got 0; expected a whole number from 1."
    )
    errors = List(
        Nested(FieldError),
        "The individual errors, to show beside a form's controls.",
        [{"field": "runs", "message": "Got 0; expected a whole number from 1."}],
    )


def render_input_error(
    error: ValidationError | InvalidScenarioError | LimitExceededError,
) -> Response:
    issues = get_issues(error)
    reason = issues[0].reason
    status = 400 if reason is Reason.MALFORMED_JSON else 422
    return _render_problem(status, reason.title, " ".join(map(str, issues)), reason.urn, issues)


def render_http_error(error: HTTPException) -> Response:
    response = _render_problem(error.code or 500, error.name, error.description or "")
    # Such as Allow, on a 405.
    response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    return response


def _render_problem(
    status: int,
    title: str,
    detail: str,
    problem_type: str = "about:blank",
    issues: Sequence[ValidationIssue] = (),
) -> Response:
    if request.path == EMBED_PATH and request.url_rule:
        page = render_template("problem.html", kind=problem_type, lines=issues or [detail])
        return Response(page, status)
    errors = list(map(_serialize_issue, issues))
    body = {
        "type": problem_type,
        "title": title,
        "status": status,
        "detail": detail,
        "errors": errors,
    }
    return Response(orjson.dumps(body), status, content_type=PROBLEM_JSON)


def _serialize_issue(issue: ValidationIssue) -> Json:
    error: Json = {"field": issue.field, "message": issue.message}
    return error | {"line": issue.line} if issue.line else error
