"""The JSON export: a /simulate response with a format version and the complete trace."""

from collections.abc import Iterator
from typing import Any

import orjson

from writeskew.model.simulation.event_format import format_events
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.report import build_overview
from writeskew.schemas.validation_errors import format_json_value, make_validation_error

FORMAT_VERSION = 1

_EVENTS_PER_CHUNK = 2_000


def iter_export_chunks(simulation: Simulation) -> Iterator[bytes]:
    """Yield the export of `simulation` in chunks, which bounds the memory for a long trace."""
    event_count = len(simulation.events)
    trace = {"total": event_count, "events": []}
    document = {"format_version": FORMAT_VERSION, **build_overview(simulation), "trace": trace}
    suffix = b"]}}"
    yield orjson.dumps(document).removesuffix(suffix)
    for start in range(0, event_count, _EVENTS_PER_CHUNK):
        events = format_events(simulation, start, min(start + _EVENTS_PER_CHUNK, event_count))
        yield (b"," if start else b"") + orjson.dumps(events)[1:-1]
    yield suffix + b"\n"


def extract_inputs(document: Any) -> Any:
    """Return the scenario in an export or a saved response, or else `document` itself."""
    if not isinstance(document, dict):
        return document
    version = document.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION or version is True:
        message = (
            f"Got {format_json_value(version)}; this writeskew reads exports of version "
            f"{FORMAT_VERSION}. "
            "A later version needs a later writeskew."
        )
        raise make_validation_error(message, "format_version")
    if "format_version" in document and "inputs" not in document:
        raise make_validation_error(
            "Missing; an export holds its scenario under this name.", "inputs"
        )
    return document.get("inputs", document)
