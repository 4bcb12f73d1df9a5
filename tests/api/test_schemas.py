"""Our schemas keep marshmallow's documented hooks and validators."""

import flask
import pytest
from marshmallow import ValidationError, post_load, validates_schema

from writeskew.schemas.fields import Integer, List, Nested, Object
from writeskew.schemas.query_parameters import Query
from writeskew.service.api.operations import Blueprint
from writeskew.service.api.spec import Api


class Span(Query):
    start = Integer(default=0)
    end = Integer()

    @validates_schema
    def validate_order(self, values, **_):
        if values["end"] < values["start"]:
            raise ValidationError("It ends before it starts.", "end")

    @post_load
    def compute_length(self, values, **_):
        return {"length": values["end"] - values["start"]}


class Plan(Object):
    spans = List(Nested(Span))


def test_hooks_take_effect_in_a_nested_schema():
    assert Plan().load({"spans": [{"start": 2, "end": 5}]}) == {"spans": ({"length": 3},)}
    assert Plan().validate({"spans": [{"end": 1}, {"start": 2, "end": 1}]}) == {
        "spans": {1: {"end": ["It ends before it starts."]}}
    }


def test_a_validator_given_to_a_field_takes_effect():
    def reject_value(value):
        raise ValidationError("Never.")

    with pytest.raises(ValidationError, match="Never"):
        List(Integer(), validate=reject_value).deserialize([1])


def test_hooks_take_effect_in_an_operation():
    blueprint = Blueprint("spans", __name__)

    @blueprint.operation("GET", "/span", query=Span, response_schema=Object)
    def get_span(length):
        return {"length": length}

    app = flask.Flask(__name__)
    Api(app).register_blueprint(blueprint)
    client = app.test_client()
    assert client.get("/span?start=2&end=5").json == {"length": 3}
    assert client.get("/span?start=2&end=1").json["errors"] == [
        {"field": "end", "message": "It ends before it starts."}
    ]
