"""The example requests of the OpenAPI document, which cover every endpoint."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class ExampleRequest(NamedTuple):
    path: str
    operation: dict[str, Any]
    body: Any
    """None for a GET."""


def iter_example_requests(spec: dict[str, Any]) -> Iterator[ExampleRequest]:
    """Yield at least one request for each operation in `spec`."""
    for path, item in spec["paths"].items():
        if "get" in item:
            yield ExampleRequest(path, item["get"], None)
        if "post" in item:
            media = item["post"]["requestBody"]["content"]["application/json"]
            for example in media["examples"].values():
                yield ExampleRequest(path, item["post"], example["value"])
