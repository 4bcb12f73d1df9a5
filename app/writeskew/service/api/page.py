"""The page's static files, and the embeddable views of one scenario."""

from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode
from xml.etree.ElementTree import tostring

import flask
from flask import Response, redirect, request, send_from_directory
from flask.typing import ResponseReturnValue
from marshmallow import post_load
from werkzeug.exceptions import NotFound

from writeskew.json_object import Json
from writeskew.limits import MAX_DRAWING_WIDTH, MAX_LANES, MIN_DRAWING_WIDTH
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.trace_builder import build_trace
from writeskew.render.drawing import timeline
from writeskew.render.drawing.embed import format_embed_page
from writeskew.render.drawing.markup import compute_policy_hash
from writeskew.schemas.fields import Boolean, Integer
from writeskew.schemas.query_parameters import PaginationQuery, Query, TolerantQuery
from writeskew.schemas.scenario import SCENARIO
from writeskew.service.api.operations import Blueprint
from writeskew.service.api.request_parser import parse_query_pairs
from writeskew.service.api.simulate import PagedScenarioQuery
from writeskew.trace.events import Trace

blueprint = Blueprint("views", __name__, description="See a scenario in a wiki or a dashboard.")
page_files = flask.Blueprint("page", __name__)

_PAGE_DIRECTORY = str(files("writeskew.service") / "page")
_REPORT_STATIC_DIRECTORY = str(files("writeskew.render") / "static")
"""The styles and scripts that the page shares with reports, also served under /static/."""
_SVG_MEDIA_TYPE = "image/svg+xml"
SVG_CONTENT = {_SVG_MEDIA_TYPE: {"type": "string"}}
HTML_CONTENT = {"text/html": {"type": "string"}}
_PAGING_FIELDS = PaginationQuery().fields
_VIEW_CSP = (
    f"default-src 'none'; style-src 'self' {compute_policy_hash(timeline.STYLE)}; img-src 'self'; "
    "base-uri 'none'; form-action 'none'"
)
_PAGE_CSP = f"{_VIEW_CSP}; script-src 'self'; connect-src 'self'"
_DEFAULT_SCENARIO_NOTE = (
    'This address gives no scenario after a "?", and what follows a "#" cannot be read here. '
    "To get the address for your own scenario, press Embed on writeskew's page."
)
"""A link to the page has its scenario in the URL fragment, which a browser never sends."""


class DrawingQuery(Query):
    width = Integer(
        "The drawing's width in pixels. A wider one has room for more events.",
        timeline.DEFAULT_WIDTH,
        low=MIN_DRAWING_WIDTH,
        high=MAX_DRAWING_WIDTH,
        default=timeline.DEFAULT_WIDTH,
    )
    lanes = Integer(
        "How many neighbouring runs to show. The back office and a breach's other run are added.",
        timeline.DEFAULT_LANES,
        low=1,
        high=MAX_LANES,
        default=timeline.DEFAULT_LANES,
    )
    at = Integer(
        "The `seq` of the event to show where not all fit; past the end, the last. "
        "If unset, the first commit past the limit, or else the first event.",
        1,
        low=1,
        optional=True,
    )
    titled = Boolean("Put the result above the drawing.", True, default=True)


class ViewQuery(TolerantQuery, PagedScenarioQuery):
    """Any query of GET /simulate. A view does not paginate, so the paging fields are dropped."""

    def from_text(self, pairs: Iterable[tuple[str, str]]) -> Json:
        return super().from_text(_unescape_names(pairs))

    @post_load
    def drop_paging(self, values: Json, **_: Any) -> Json:
        return {name: value for name, value in values.items() if name not in _PAGING_FIELDS}


class ScenarioDrawingQuery(DrawingQuery, ViewQuery):
    pass


_VIEW_QUERY = ViewQuery()


def _unescape_names(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Read `&amp;name=` as `&name=`, for a URL that was copied from an HTML attribute."""
    return [(name.removeprefix("amp;"), value) for name, value in pairs]


def render_timeline_response(trace: Trace, **options: Any) -> Response:
    return Response(
        tostring(timeline.draw_timeline(trace, **options), "unicode"), mimetype=_SVG_MEDIA_TYPE
    )


@blueprint.operation(
    "POST", "/timeline.svg", body=SCENARIO, query=DrawingQuery, response_schema=SVG_CONTENT
)
def draw_timeline(scenario: Scenario, **options: Any) -> Response:
    """Draw a scenario's timeline

    One lane for each run, over the committed count and its limit, in light or dark as the viewer
    prefers. Each event's mark has its `seq` as `data-seq`.
    """
    return render_timeline_response(build_trace(simulate_scenario(scenario)), **options)


@blueprint.operation(
    "GET", "/timeline.svg", query=ScenarioDrawingQuery, response_schema=SVG_CONTENT, cached=True
)
def get_timeline(scenario: Scenario, **options: Any) -> Response:
    """Draw the timeline of the scenario in an address

    Gives the same bytes as POST /timeline.svg, for an image in a wiki or a pull request.
    """
    return draw_timeline(scenario, **options)


@blueprint.operation("GET", "/embed", query=ViewQuery, response_schema=HTML_CONTENT, cached=True)
def get_embed(scenario: Scenario) -> Response:
    """Show the scenario in an address, for an iframe

    A compact, read-only page with the answer and the timeline. It runs no script. Here and in
    GET /timeline.svg, a parameter that is nothing like a field's name is ignored.
    """
    pairs = _unescape_names(parse_query_pairs(request))
    query = urlencode([pair for pair in pairs if pair[0] in SCENARIO.field_names])
    trace = build_trace(simulate_scenario(scenario))
    if not query:
        trace = replace(
            trace,
            headline=f"The default scenario: {trace.headline}",
            explanation=_DEFAULT_SCENARIO_NOTE,
        )
    return Response(format_embed_page(trace, query))


@page_files.get("/embed/")
def redirect_to_embed() -> ResponseReturnValue:
    """Remove the trailing slash, under which the embed's relative URLs would not resolve."""
    return _redirect_with_query("../embed", parse_query_pairs(request))


@page_files.get("/")
def get_page() -> ResponseReturnValue:
    """Serve the page, after a redirect that removes unrelated parameters such as utm_source."""
    pairs = parse_query_pairs(request)
    relevant_pairs = [pair for pair in _unescape_names(pairs) if _VIEW_QUERY.is_relevant(pair[0])]
    if relevant_pairs != pairs:
        return _redirect_with_query("./", relevant_pairs)
    return get_static_file("index.html")


def _redirect_with_query(path: str, pairs: list[tuple[str, str]]) -> ResponseReturnValue:
    """Redirect to `path`, which is relative so that a gateway's prefix is preserved."""
    query = urlencode(pairs, errors="surrogateescape")
    return redirect(f"{path}?{query}" if query else path, HTTPStatus.TEMPORARY_REDIRECT)


@page_files.get("/static/<path:name>")
def get_static_file(name: str) -> Response:
    try:
        return send_from_directory(_PAGE_DIRECTORY, name)
    except NotFound:
        return send_from_directory(_REPORT_STATIC_DIRECTORY, name)


def _add_csp_header(response: Response) -> Response:
    """Set the policy on every response, since the headers of a 304 replace the cached ones."""
    is_page = request.blueprint == page_files.name
    response.headers["Content-Security-Policy"] = _PAGE_CSP if is_page else _VIEW_CSP
    return response


blueprint.after_request(_add_csp_header)
page_files.after_request(_add_csp_header)
