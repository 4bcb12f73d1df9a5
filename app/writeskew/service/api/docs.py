"""The OpenAPI document and Swagger UI. All URLs are relative, and no script is inline."""

from http import HTTPStatus
from importlib.resources import files

import orjson
from flask import Blueprint, Response, redirect, send_from_directory
from flask.typing import ResponseReturnValue

from writeskew.json_object import Json
from writeskew.service.api.operations import make_cacheable
from writeskew.service.api.request_parser import JSON

_STATIC_DIRECTORY = str(files("writeskew.service.api") / "static")
_SWAGGER_UI_DIRECTORY = str(files("flask_swagger_ui") / "dist")
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'"
)


def create_docs_blueprint(spec: Json) -> Blueprint:
    blueprint = Blueprint("docs", __name__)
    document = orjson.dumps(spec, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)

    @blueprint.get("/openapi.json")
    def get_openapi_document() -> Response:
        return make_cacheable(Response(document, content_type=JSON))

    @blueprint.get("/docs")
    def get_docs_page() -> Response:
        response = send_from_directory(_STATIC_DIRECTORY, "docs.html")
        response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
        return response

    @blueprint.get("/docs/")
    def redirect_to_docs_page() -> ResponseReturnValue:
        # The page's relative URLs resolve only from /docs. A relative Location keeps any prefix.
        return redirect("../docs", HTTPStatus.PERMANENT_REDIRECT)

    @blueprint.get("/docs/start.js")
    def get_start_script() -> Response:
        return send_from_directory(_STATIC_DIRECTORY, "start.js")

    @blueprint.get(
        "/docs/<any('swagger-ui-bundle.js', 'swagger-ui.css', 'favicon-32x32.png'):name>"
    )
    def get_swagger_ui_file(name: str) -> Response:
        return send_from_directory(_SWAGGER_UI_DIRECTORY, name)

    return blueprint
