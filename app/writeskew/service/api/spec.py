"""The OpenAPI document, generated from the schemas."""

from typing import Any, get_args

import flask_smorest
from flask import Flask, Response
from werkzeug.exceptions import HTTPException

from writeskew.json_object import Json
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import STEP_KINDS
from writeskew.model.scenario import IdempotencyKey
from writeskew.schemas.analysis_requests import get_numeric_fields
from writeskew.schemas.fields import Choice, Field
from writeskew.schemas.guard import ISOLATIONS, make_component_name
from writeskew.schemas.scenario import DEFAULT_RACE
from writeskew.schemas.simulation import OPERATION_STATES
from writeskew.schemas.validation_errors import INPUT_ERRORS
from writeskew.service.api.problems import Problem, render_http_error, render_input_error
from writeskew.trace.events import EVENT_KINDS
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.script import SCRIPT_FORMATS
from writeskew.trace.verdict import Verdict

_DESCRIPTION = """\
Simulates agent runs that race to write to PostgreSQL, and shows which guard holds, why, and at \
what cost.

The same request gives the same bytes from any replica, except for POST /explore, whose result \
comes from a real PostgreSQL server and can vary. Errors are RFC 9457 problem details. An enum \
value may be sent in any letter case, with spaces or hyphens for underscores."""

_ENUMS = {
    "Race": RACES,
    "Isolation": ISOLATIONS,
    "IdempotencyKey": get_args(IdempotencyKey),
    "Verdict": list(Verdict),
    "StopReason": list(StopReason),
    "ScriptFormat": SCRIPT_FORMATS,
    "Fault": list(FaultKind),
    "EventKind": EVENT_KINDS,
    "OperationState": OPERATION_STATES,
    "RowLockMode": STEP_KINDS[DEFAULT_RACE]["lock_row"].choices["mode"],
    "GuardName": [name for race in RACES for name in CATALOG[race]],
    "NumericField": [name for race in RACES for name in get_numeric_fields(race)],
    **{make_component_name(race, "guard_name"): CATALOG[race] for race in RACES},
    **{make_component_name(race, "step_name"): STEP_KINDS[race] for race in RACES},
    **{make_component_name(race, "outcome"): RACES[race].outcomes for race in RACES},
}
_ENUM_NAMES = {frozenset(values): name for name, values in _ENUMS.items()}
"""A set of choices that several fields share is named, so that a client has one type for it."""


class Api(flask_smorest.Api):  # type: ignore[misc]
    DEFAULT_ERROR_RESPONSE_NAME = None
    ERROR_SCHEMA = Problem

    def __init__(self, app: Flask) -> None:
        spec = {
            "title": "writeskew",
            "version": "1",
            "openapi_version": "3.1.0",
            "info": {"description": _DESCRIPTION},
            # Relative to this document, so that it holds under any gateway's path prefix.
            "servers": [{"url": "."}],
        }
        super().__init__(app, spec_kwargs=spec)
        self.ma_plugin.converter.add_attribute_function(_add_field_properties)
        for exception in INPUT_ERRORS:
            app.register_error_handler(exception, render_input_error)

    def handle_http_exception(self, error: HTTPException) -> Response:
        return render_http_error(error)

    def build_document(self) -> Json:
        document: Json = self.spec.to_dict()
        # flask-smorest adds this for its paging header. Paging is in the body here.
        document["components"]["schemas"].pop("PaginationMetadata", None)
        return document


def _add_field_properties(converter: Any, field: Field, ret: Json) -> Json:
    """Return the keywords to add to `ret`, apispec's JSON Schema for `field` so far."""
    components = converter.spec.components

    def register_component(name: str, schema: Json) -> Json:
        if name not in components.schemas:
            components.schema(name, schema)
        return dict(components.get_ref("schema", name))

    schema = field.to_json_schema(converter.field2property)
    if "oneOf" in schema:
        schema["oneOf"] = [
            leaf
            for alternative in schema["oneOf"]
            for leaf in alternative.get("oneOf", [alternative])
        ]
    if isinstance(field, Choice) and (name := _ENUM_NAMES.get(frozenset(field.names))):
        del ret["type"]
        schema = register_component(name, {"type": "string", "enum": list(field.names)})
    elif field.component:
        schema = register_component(field.component, schema)
    if field.allow_none and not ret.keys() & {"type", "anyOf"} and "type" not in schema:
        schema = {"oneOf": [*schema.get("oneOf", [schema]), {"type": "null"}]}
    return {**field.metadata, **schema}
