"""A client made by openapi-python-client from the spec that the gateway serves."""

import os
import re
import subprocess
from collections import Counter
from enum import EnumType
from importlib import import_module
from typing import get_args, get_type_hints

import pytest
import requests

from bench.examples import iter_example_requests
from bench.stack import VENV_BIN

PACKAGE = "writeskew_client"


@pytest.fixture(scope="module")
def client(url, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("client")
    config = tmp_path / "config.yaml"
    config.write_text(
        "content_type_overrides: {image/svg+xml: text/plain}"
    )  # It has no image types.
    options = [
        f"--url={url}/openapi.json",
        f"--output-path={tmp_path / PACKAGE}",
        f"--config={config}",
    ]
    subprocess.run(
        [
            VENV_BIN / "openapi-python-client",
            "generate",
            "--meta=none",
            "--fail-on-warning",
            *options,
        ],
        env=os.environ | {"PATH": str(VENV_BIN)},  # It runs ruff on what it writes.
        check=True,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        with import_module(PACKAGE).Client(url, raise_on_unexpected_status=True) as generated:
            yield generated


def test_a_generated_client_has_one_type_for_each_set_of_choices(client):
    models = import_module(f"{PACKAGE}.models")
    enums = [model_type for model_type in vars(models).values() if isinstance(model_type, EnumType)]
    assert models.CreditLimitGuardName in enums
    counts = Counter(frozenset(member.value for member in model_type) for model_type in enums)
    repeated = [choices for choices, count in counts.items() if count > 1]
    assert not repeated, "name these in _ENUMS, in service/api/spec.py"


def convert_to_model(body, endpoint_function):
    """Convert `body` to the body type of `endpoint_function` that represents it without loss."""
    hint = get_type_hints(endpoint_function)["body"]
    for model in get_args(hint) or [hint]:
        try:
            candidate = model.from_dict(body)
        except KeyError, ValueError:
            continue
        if candidate.to_dict() == body:
            return candidate
    pytest.fail(f"The generated client cannot express {body}")


def strip_duration(content):
    return re.sub(rb'"seconds":[\d.]+', b"", content)


def test_generated_client_matches_direct_requests_for_every_operation(client, url, spec):
    called_operations = set()
    for path, operation, body in iter_example_requests(spec):
        name = operation["operationId"]
        endpoint_function = import_module(
            f"{PACKAGE}.api.{operation['tags'][0]}.{name}"
        ).sync_detailed
        arguments = {} if body is None else {"body": convert_to_model(body, endpoint_function)}
        response = endpoint_function(client=client, **arguments)
        assert response.status_code == 200, (name, response.content)
        assert response.parsed is not None, name
        # The client sends the defaults explicitly, which must change nothing.
        direct_response = requests.request("GET" if body is None else "POST", url + path, json=body)
        if (
            "html" not in direct_response.headers["Content-Type"]
        ):  # A page's links repeat its query.
            assert strip_duration(response.content) == strip_duration(direct_response.content), name
        called_operations.add(name)
    assert len(called_operations) == str(spec["paths"]).count("'operationId'")
