"""Fields in text form, shared by query parameters and command-line flags."""

import json
import re
from collections.abc import Iterable, Mapping
from copy import copy
from difflib import get_close_matches
from itertools import chain
from typing import Any

from marshmallow import ValidationError, missing, post_load

from writeskew.json_object import Json
from writeskew.limits import MAX_PAGE, MAX_PAGE_SIZE, MAX_RUNS
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.scenario import Scenario
from writeskew.schemas.fields import Choice, Field, Integer, Object, SchemaConverter, Text
from writeskew.schemas.guard import GuardName
from writeskew.schemas.json_parser import parse_json
from writeskew.schemas.scenario import (
    DEFAULT_RACE,
    RACE_DESCRIPTION,
    SCENARIO,
    get_scenario_fields,
)
from writeskew.schemas.validation_errors import (
    Reason,
    ValidationIssue,
    get_issues,
    make_validation_error,
    truncate_text,
)


class Query(Object):
    """An object whose values come as text."""

    def from_text(self, pairs: Iterable[tuple[str, str]]) -> Json:
        """Convert the (name, text) `pairs` to JSON values, without validation."""
        values: Json = {}
        for name, text in pairs:
            if name in values:
                raise make_validation_error("Given more than once.", truncate_text(name))
            try:
                values[name] = self.get_field(name).from_text(text) if name in self.fields else text
            except ValidationError as error:
                [issue] = get_issues(error)
                raise make_validation_error(issue.message, name, Reason.INVALID_SCENARIO) from None
        return values


class TolerantQuery(Query):
    """A query that ignores unrelated parameters, such as a dashboard's utm_source.

    A name that resembles a field's is still rejected, because ignoring `gaurd=recheck` would show
    the result of another scenario.
    """

    _MIN_SIMILARITY = 0.75  # Two swapped letters in a name of four
    _GENERIC_WORDS = frozenset({"at", "key", "max", "ms", "size", "version"})

    def from_text(self, pairs: Iterable[tuple[str, str]]) -> Json:
        return super().from_text(pair for pair in pairs if self.is_relevant(pair[0]))

    def is_relevant(self, name: str) -> bool:
        """Return whether `name` shares a word with a field's name, or is spelled like one."""
        words = [word.lower() for word in re.split(r"[_\W]|(?<=[a-z])(?=[A-Z])", name)]
        field_words = [field.split("_") for field in self.fields]
        return (
            name.startswith("amp;")  # The URL was copied from an HTML attribute.
            or any(words[0] == first_word for first_word, *_ in field_words)
            or not (set(words) - self._GENERIC_WORDS).isdisjoint(chain(*field_words))
            or bool(get_close_matches(name.lower(), self.fields, cutoff=self._MIN_SIMILARITY))
        )


class PaginationQuery(Query):
    page = Integer(
        "Which page of the trace. A page past the end is empty.", 1, low=1, high=MAX_PAGE, default=1
    )
    page_size = Integer("Events on a page.", 100, low=1, high=MAX_PAGE_SIZE, default=100)


class JsonText(Field):
    """A list or object as JSON text, or a value of `scalar_field`. The scenario validates it."""

    def __init__(self, scalar_field: Field | None, *field_args: Any, **options: Any) -> None:
        self.scalar_field = scalar_field
        self.types = (list, dict, *(scalar_field.types if scalar_field else ()))
        self.expected = (
            f"{scalar_field.expected}, or JSON text" if scalar_field else "a list as JSON text"
        )
        super().__init__(*field_args, **options)

    def from_text(self, text: str) -> Any:
        if text.lstrip().startswith(("[", "{")):
            return parse_json(text)
        return self.scalar_field.from_text(text) if self.scalar_field else text

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        self.check_value(value)
        if self.scalar_field and type(value) in self.scalar_field.types:
            return self.scalar_field.deserialize(value)
        return value

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        text = {"type": "string", "pattern": r"^\s*[\[{]"}
        return {"oneOf": [convert_field(self.scalar_field), text]} if self.scalar_field else text


class GuardList(JsonText):
    """The `guards` of a comparison or a sweep."""

    def __init__(self) -> None:
        description = (
            "The guards to try: names with commas between them, or a JSON list, which may hold "
            "guards of your own."
        )
        super().__init__(Text(), description, "recheck,quota_row", optional=True)

    def from_text(self, text: str) -> Any:
        value = super().from_text(text)
        return value.split(",") if isinstance(value, str) else value

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"type": "string"}


def _make_parameter_field(name: str) -> Field:
    """Create the field `name` for both races.

    A generated client sends every default in the spec, so the field has a default only if the races
    agree on it. Otherwise the description lists the defaults.
    """
    fields_by_race = {
        race: get_scenario_fields(race)[name] for race in RACES if name in get_scenario_fields(race)
    }
    field = copy(next(iter(fields_by_race.values())))
    defaults = {race: json.dumps(other.load_default) for race, other in fields_by_race.items()}
    if len(defaults) == 1:
        [(race, default)] = defaults.items()
        note = f" Only in {race}" + ("." if default == "null" else f", with default {default}.")
    elif len(set(defaults.values())) > 1:
        note = f" Default: {', '.join(f'{text} in {race}' for race, text in defaults.items())}."
    else:
        note = ""
    field.metadata = {**field.metadata, "description": field.metadata["description"] + note}
    if note or field.load_default is None:
        field.load_default = missing
        del field.metadata["default"]
    field.allow_none = False
    return field


def _make_json_text_field(name: str, scalar_field: Field | None, example: Any) -> Field:
    field = _make_parameter_field(name)
    description = f"{field.metadata['description']} Lists and objects are written as JSON text."
    return JsonText(scalar_field, description, example, default=field.load_default, optional=True)


def _make_parameter_fields() -> Mapping[str, Field]:
    guard_names = GuardName(name for race in RACES for name in CATALOG[race])
    overrides = {
        "scenario": Choice(RACES, RACE_DESCRIPTION, DEFAULT_RACE, default=DEFAULT_RACE),
        "guard": _make_json_text_field("guard", guard_names, Scenario().guard),
        "runs": _make_json_text_field("runs", Integer(low=1, high=MAX_RUNS), 2),
        "order": _make_json_text_field("order", None, "[1,2]"),
    }
    return {name: overrides.get(name) or _make_parameter_field(name) for name in Scenario._fields}


class ScenarioParameters(Query):
    """Every field of either race, each validated independently."""

    class Meta:
        include = _make_parameter_fields()


class ScenarioQuery(ScenarioParameters):
    """A scenario in a query string. It loads as `Meta.body` does, plus any other fields."""

    class Meta(ScenarioParameters.Meta):
        body = SCENARIO

    @post_load
    def load_body(self, values: Json, **_: Any) -> Json:
        body = self.Meta.body
        body_values = {name: values.pop(name) for name in list(values) if name in body.field_names}
        try:
            return {**values, **body.deserialize(body_values)}
        except ValidationError as error:
            raise ValidationError(list(map(_mark_as_cross_field, get_issues(error)))) from None


def _mark_as_cross_field(issue: ValidationIssue) -> ValidationIssue:
    """Mark `issue` as a cross-field error, since each parameter was valid by itself."""
    if issue.reason is Reason.INVALID_FIELD:
        return issue._replace(reason=Reason.INVALID_SCENARIO)
    return issue
