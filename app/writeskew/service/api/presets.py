from writeskew.json_object import Json
from writeskew.model.presets import PRESETS
from writeskew.schemas.fields import Choice, Either, List, Nested, Object, Text
from writeskew.schemas.scenario import SCENARIO
from writeskew.service.api.operations import Blueprint

blueprint = Blueprint("presets", __name__, description="Scenarios that each teach one thing.")


class Preset(Object):
    id = Text("A stable name.", "no_guard")
    group = Choice(
        ["tour", "field"],
        "tour: a controlled comparison, in teaching order. field: a pattern from real systems.",
        "tour",
    )
    title = Text("A heading.", "No guard")
    lesson = Text("What the scenario shows.", "Each run decides on a count that has gone stale.")
    request = Either([SCENARIO], "A body for POST /simulate.", {"gap_ms": 0})
    fixed = Either(
        [SCENARIO],
        "The body that repairs a broken pattern, or null.",
        {"guard": ["advisory_lock", "count", "insert"]},
        nullable=True,
    )
    fix = Text("Why `fixed` works, or null.", "The count now follows the lock.", nullable=True)


class Presets(Object):
    presets = List(Nested(Preset), "Every preset, the tour first.")


@blueprint.operation("GET", "/presets", response_schema=Presets, cached=True)
def list_presets() -> Json:
    """List the presets"""
    return {"presets": [preset._asdict() for preset in PRESETS]}
