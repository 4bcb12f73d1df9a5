"""The --guards and --vary flags of compare and sweep, and the notes in their results."""

import re
from collections.abc import Iterable

import click
from marshmallow import ValidationError

from writeskew.json_object import Json
from writeskew.model.analysis.sweep import FieldRange
from writeskew.model.guards.steps import RaceName
from writeskew.schemas.analysis_requests import make_vary_field
from writeskew.schemas.fields import Integer
from writeskew.schemas.query_parameters import GuardList, ScenarioParameters
from writeskew.schemas.validation_errors import format_json_value, make_validation_error
from writeskew.text_format import escape_text


class GuardListFlags(ScenarioParameters):
    guards = GuardList()


def parse_ranges(race: RaceName, texts: Iterable[str]) -> tuple[FieldRange, ...]:
    """Parse the `texts` of --vary flags into sweep axes for `race`."""
    try:
        return tuple(make_vary_field(race).deserialize([_parse_range(text) for text in texts]))
    except ValidationError as error:
        raise ValidationError({"vary": error.messages}) from None


def _parse_range(text: str) -> Json:
    match = re.fullmatch(r"([^=]+)=([^:]+):([^:]+)(?::([^:]+))?", text)
    if not match:
        raise make_validation_error(
            f"Got {format_json_value(text)}; expected FIELD=FROM:TO[:STEP], such as gap_ms=0:40:5."
        )
    field, *numbers = (part.strip() for part in match.groups(default="1"))
    values = map(Integer().from_text, numbers)
    return {"field": field, **dict(zip(("from", "to", "step"), values, strict=True))}


def print_notes(result: Json) -> None:
    for note in result["notes"]:
        click.echo(escape_text(note), err=True)
