import json
from pathlib import Path

import jsonschema_rs
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from writeskew.model.guards.scenario_types import RACES
from writeskew.model.presets import PRESETS

PUBLISHED_SPEC_BYTES = (Path(__file__).parents[2] / "openapi" / "openapi.json").read_bytes()
SPEC = json.loads(PUBLISHED_SPEC_BYTES)
SCHEMAS = SPEC["components"]["schemas"]
OPERATIONS = [operation for path in SPEC["paths"].values() for operation in path.values()]
FIELDS = {
    f"{owner}.{name}": field
    for owner, schema in SCHEMAS.items()
    for name, field in schema.get("properties", {}).items()
} | {
    f"{operation['operationId']}?{parameter['name']}": {**parameter["schema"], **parameter}
    for operation in OPERATIONS
    for parameter in operation.get("parameters", [])
}


def make_validator(schema):
    return jsonschema_rs.Draft202012Validator({**schema, "components": SPEC["components"]})


def make_response_validator(path, method):
    success = SPEC["paths"][path][method]["responses"]["200"]
    return make_validator(success["content"]["application/json"]["schema"])


def test_the_published_spec_is_the_one_served(client):
    assert client.get("/openapi.json").data == PUBLISHED_SPEC_BYTES, "run `make openapi`"


def test_the_spec_is_valid_openapi_3_1():
    OpenAPIV31SpecValidator(SPEC).validate()


def test_every_operation_has_an_id_of_its_own_and_a_summary():
    assert len({operation["operationId"] for operation in OPERATIONS}) == len(OPERATIONS)
    assert all(operation["summary"] for operation in OPERATIONS)


def test_every_field_has_a_description_and_a_valid_example():
    for name, field in FIELDS.items():
        assert field.get("description"), name
        # An object's example is made of its own fields' examples.
        assert field.get("examples") or "$ref" in json.dumps(field), name
        schema = {key: value for key, value in field.items() if key != "required"}
        assert all(map(make_validator(schema).is_valid, field.get("examples", []))), name


def test_every_input_is_bounded():
    bounds = {
        "integer": {"maximum"},
        "array": {"maxItems"},
        "string": {"enum", "const", "maxLength"},
    }

    def assert_bounded(schema, name):
        if "$ref" in schema:
            return assert_bounded(SCHEMAS[schema["$ref"].rpartition("/")[2]], name)
        for kind, keywords in bounds.items():
            assert kind not in schema.get("type", "") or keywords & schema.keys(), name
        for part in schema.get("oneOf", []) + ([schema["items"]] if "items" in schema else []):
            assert_bounded(part, name)
        for key, part in schema.get("properties", {}).items():
            assert_bounded(part, f"{name}.{key}")
        return None

    for operation in OPERATIONS:
        if body := operation.get("requestBody"):
            assert_bounded(body["content"]["application/json"]["schema"], operation["operationId"])


@pytest.mark.parametrize("race", RACES)
def test_sending_the_documented_defaults_equals_omitting_them(client, race):
    def get_defaults(owner):
        documented_defaults = {name: f["default"] for name, f in FIELDS.items() if "default" in f}
        return {
            n.removeprefix(owner): v for n, v in documented_defaults.items() if n.startswith(owner)
        }

    race_selector = {"scenario": race}
    response = client.post("/simulate", json=race_selector)
    body = get_defaults(f"{race.title().replace('_', '')}Scenario.") | race_selector
    assert body == response.json["inputs"]
    query = get_defaults("get_simulation?") | race_selector
    assert client.get("/simulate", query_string=query).data == response.data


@pytest.mark.parametrize("path", ["/simulate", "/export", "/guards/sql"])
def test_responses_to_every_preset_match_the_spec(client, path):
    validator = make_response_validator(path, "post")
    for preset in PRESETS:
        for body in (preset.request, preset.fixed or {}):
            validator.validate(client.post(path, json=body).json)


@pytest.mark.parametrize("path", ["/guards", "/presets", "/healthz"])
def test_listings_match_the_spec(client, path):
    make_response_validator(path, "get").validate(client.get(path).json)


def test_both_engines_share_the_verdict_enum(client):
    schemas = client.get("/openapi.json").json["components"]["schemas"]
    assert schemas["Verdict"]["enum"] == ["safe", "unsafe", "fails", "inconclusive", "bounded"]
    assert schemas["Exploration"]["properties"]["verdict"]["$ref"].endswith("/Verdict")
