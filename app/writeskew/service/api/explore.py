"""The /explore operations. Callers' SQL runs in another process, and only if it is enabled."""

from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import tostring

from flask import Response, current_app, request
from marshmallow import ValidationError
from werkzeug.exceptions import BadRequest, Forbidden, ServiceUnavailable, TooManyRequests

from writeskew.explore.hosted.messages import Job, Reply, ReplyStatus, ResourceLimits
from writeskew.explore.race_file.examples import list_examples
from writeskew.json_object import Json
from writeskew.limits import (
    MAX_HOSTED_ANSWER_BYTES,
    MAX_HOSTED_RACE_LENGTH,
    MAX_HOSTED_SESSIONS,
    MAX_REPORT_PARTS,
    MAX_SESSIONS,
    LimitExceededError,
)
from writeskew.render.report.article import build_article, estimate_element_count
from writeskew.schemas.exploration import Exploration
from writeskew.schemas.exploration_request import ExplorerInfo, RaceToExplore
from writeskew.schemas.query_parameters import PaginationQuery
from writeskew.schemas.validation_errors import Reason, ValidationIssue, make_validation_error
from writeskew.service.api.operations import Blueprint
from writeskew.service.api.origins import reject_cross_site_request
from writeskew.service.api.page import (
    HTML_CONTENT,
    SVG_CONTENT,
    DrawingQuery,
    render_timeline_response,
)
from writeskew.service.exploration_limiter import ExplorationLimiter, NoFreeSlotError
from writeskew.trace import pagination
from writeskew.trace.exploration_report import ExplorationReport
from writeskew.trace.exploration_trace import build_trace

blueprint = Blueprint("explore", __name__, description="Your own SQL, in every order.")

EXPLORATION_LIMITER_KEY = "writeskew.explorations"
"""The key in the app's extensions. The value is None where exploring is off."""

_RETRY_AFTER_SECONDS = 2
_HOW_TO_ENABLE = (
    "To turn exploring on, install PostgreSQL and start the service with "
    "`writeskew serve --explore`, or set WRITESKEW_EXPLORE=true."
)
_REASONS = {
    ReplyStatus.INPUT_ERROR: Reason.INVALID_RACE_FILE,
    ReplyStatus.LIMIT_EXCEEDED: Reason.LIMIT_EXCEEDED,
}
_PROBLEMS = {
    403: "Exploring is off, or the request comes from another site's page.",
    429: "As many explorations are running as are allowed. Retry-After says when to try again.",
    503: "The service could not start a PostgreSQL server, or met an internal error.",
}


@blueprint.operation(
    "POST",
    "/explore",
    body=RaceToExplore,
    query=PaginationQuery,
    response_schema=Exploration,
    problems=_PROBLEMS,
)
def explore(page: int, page_size: int, **job_fields: Any) -> Json:
    """Explore a race file

    Runs its sessions in every order on a temporary PostgreSQL, and gives what `writeskew explore
    --json` prints, with one page of the counterexample's steps. Nothing is kept. For another page
    of that counterexample, or for its fixes, send its `order` too: that order is then replayed,
    and there is no second search. This is off unless the operator has turned it on.
    """
    reply = _run_job(Job(**job_fields))
    if reply.log_message:
        current_app.logger.error("Could not search for fixes: %s", reply.log_message)
    if reply.status is ReplyStatus.INTERNAL_ERROR:
        current_app.logger.error("Could not explore: %s", reply.content)
        raise ServiceUnavailable("The exploration could not be run. The service's log says why.")
    if reply.status is not ReplyStatus.COMPLETED:
        reason = _REASONS[reply.status]
        raise ValidationError([ValidationIssue(reply.field, reply.content, reason, reply.line)])
    return _paginate_steps(reply.content, page, page_size)


@blueprint.operation("GET", "/explore", response_schema=ExplorerInfo)
def get_explorer() -> Json:
    """Ask whether exploring is on

    Gives its limits and the example race files too, whether it is on or off.
    """
    limiter = _get_limiter()
    return {
        "enabled": limiter is not None,
        "how_to_enable": _HOW_TO_ENABLE,
        "limits": {
            **(limiter.limits if limiter else ResourceLimits())._asdict(),
            "sessions": MAX_HOSTED_SESSIONS,
            "race_characters": MAX_HOSTED_RACE_LENGTH,
            "answer_bytes": MAX_HOSTED_ANSWER_BYTES,
        },
        "examples": [
            {"name": name, "race": file.read_text("utf-8")}
            for name, file in list_examples().items()
        ],
    }


@blueprint.operation(
    "POST",
    "/explore/timeline.svg",
    body=Exploration,
    query=DrawingQuery,
    response_schema=SVG_CONTENT,
)
def draw_exploration(report: ExplorationReport, **drawing: Any) -> Response:
    """Draw an explorer's counterexample

    Takes the JSON of POST /explore or of the command, with all its steps, and draws one lane for
    each session. It runs no SQL, so it works where exploring is off.
    """
    trace = build_trace(report.result)
    if not trace.events:
        raise make_validation_error(
            "There is no order to draw.", "counterexample", Reason.NO_COUNTEREXAMPLE
        )
    return render_timeline_response(
        replace(trace, notes=[trace.explanation, *trace.notes]), **drawing
    )


@blueprint.operation("POST", "/explore/report.html", body=Exploration, response_schema=HTML_CONTENT)
def report_exploration(report: ExplorationReport) -> Response:
    """Write an explorer's answer as HTML

    Takes the JSON of POST /explore or of the command, or one line of a scan's, with all its steps.
    Gives the `article` element that `--html` writes for it, without styles or script. It runs no
    SQL, so it works where exploring is off.
    """
    counterexample = report.result.counterexample
    session_count = len({*counterexample.history.session_names}) if counterexample else 0
    if session_count > MAX_SESSIONS or estimate_element_count(report) > MAX_REPORT_PARTS:
        raise LimitExceededError(
            "This answer is too large to show here. Use writeskew explore --html."
        )
    return Response(tostring(build_article(report, "report"), "unicode", method="html"))


def _get_limiter() -> ExplorationLimiter | None:
    limiter: ExplorationLimiter | None = current_app.extensions[EXPLORATION_LIMITER_KEY]
    return limiter


def _run_job(job: Job) -> Reply:
    limiter = _get_limiter()
    if limiter is None:
        raise Forbidden(f"This service does not run its callers' SQL. {_HOW_TO_ENABLE}")
    reject_cross_site_request(request, limiter.hosts)
    try:
        reply = limiter.run_job(job, request.environ.get("gunicorn.socket"))
    except NoFreeSlotError:
        message = "The service is busy with other explorations. Try again in a moment."
        raise TooManyRequests(message, retry_after=_RETRY_AFTER_SECONDS) from None
    if reply is None:
        raise BadRequest("The connection was closed before the exploration had ended.")
    return reply


def _paginate_steps(result: Json, page: int, page_size: int) -> Json:
    step_count = 0
    if counterexample := result["counterexample"]:
        step_count = len(counterexample["steps"])
        counterexample["steps"] = counterexample["steps"][
            pagination.get_page_slice(page, page_size)
        ]
    return result | {"trace": pagination.describe_page(page, page_size, step_count)}
