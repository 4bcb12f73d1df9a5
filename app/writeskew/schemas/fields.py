"""Subclasses of marshmallow's fields that accept exactly what the OpenAPI document specifies.

marshmallow accepts "5" and 5.5 as integers and "yes" as a boolean. These fields check the JSON type
first, and each error message states the received value and the allowed values.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, ClassVar, cast

from marshmallow import Schema, ValidationError, fields, missing, pre_load, validate

from writeskew.json_object import Json
from writeskew.limits import MAX_FIELD_ERRORS
from writeskew.schemas.validation_errors import format_json_value, get_issues, suggest_name

SchemaConverter = Callable[["Field"], Json]
"""Returns the JSON Schema of a subfield, as a reference if the subfield is a named component."""


class Field(fields.Field[Any]):
    """A field that is required unless it is `optional` or has a default; None also allows null."""

    types: tuple[type, ...]
    """The Python types of the JSON values that this field accepts."""
    expected: str
    """Completes "expected ..." in an error message. Set it before calling the constructor."""

    def __init__(
        self,
        description: str = "",
        example: Any = missing,
        *,
        default: Any = missing,
        optional: bool = False,
        nullable: bool = False,
        component: str | None = None,
        **marshmallow_options: Any,
    ) -> None:
        """Create a field. `component` names its type in the OpenAPI document."""
        super().__init__(
            load_default=default,
            required=default is missing and not optional,
            allow_none=nullable or default is None,
            error_messages={
                "required": f"Missing; expected {self.expected}.",
                "null": f"Got null; expected {self.expected}.",
            },
            **marshmallow_options,
        )
        self.component = component
        self.metadata: Json = {"description": description} if description else {}
        if example is not missing:
            self.metadata["examples"] = [example]
        if default is not missing:
            self.metadata["default"] = default

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        self.check_value(value)
        return super()._deserialize(value, *args, **kwargs)

    def check_value(self, value: Any) -> None:
        """Raise ValidationError if `value` is invalid, before marshmallow coerces it."""
        if type(value) not in self.types or not self.is_valid(value):
            raise self.make_error_for_value(value)

    def is_valid(self, value: Any) -> bool:
        """Return whether `value`, whose type is in `types`, meets the field's constraints."""
        return True

    def make_error_for_value(self, value: Any, hint: str = "") -> ValidationError:
        return ValidationError(f"Got {format_json_value(value)}; expected {self.expected}.{hint}")

    def from_text(self, text: str) -> Any:
        """Convert a query parameter's or flag's `text` to a JSON value, without validation."""
        return text

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        """Return the JSON Schema keywords that apispec cannot infer from the base field."""
        return {}


class Object(Schema):
    """A JSON object that rejects unknown keys. The class name is its OpenAPI component name."""

    hints_by_name: ClassVar[Mapping[str, str]] = {}
    """Error messages for keys that are valid in another schema."""

    def get_field(self, name: str) -> Field:
        return cast(Field, self.fields[name])

    @pre_load
    def truncate_unknown_keys(self, data: Any, **_: Any) -> Any:
        """Drop the keys of `data` beyond those that an error can list, to bound the work."""
        max_key_count = len(self.fields) + MAX_FIELD_ERRORS
        if isinstance(data, dict) and len(data) > max_key_count:
            return dict(islice(data.items(), max_key_count))
        return data

    def handle_error(self, error: ValidationError, data: Any, **_: Any) -> None:
        """Sort the messages of `error` in the order of `data`, and add hints for unknown keys."""
        if not isinstance(data, dict):
            raise ValidationError(f"Got {format_json_value(data)}; expected an object.")
        messages = error.messages_dict
        invalid_names = [name for name in data if name in messages]
        messages |= {
            name: [self.describe_unknown_key(name)]
            for name in invalid_names
            if name not in self.fields
        }
        # A new error, because marshmallow's own would keep the whole input in a reference cycle.
        raise ValidationError({name: messages[name] for name in (*invalid_names, *messages)})

    def describe_unknown_key(self, name: str) -> str:
        if name in self.hints_by_name:
            return self.hints_by_name[name]
        if not self.fields:
            return "Unknown name. This operation takes no parameters."
        allowed = ", ".join(self.fields)
        return f"Unknown name.{suggest_name(name, self.fields)} Allowed here: {allowed}."


class Body(Object):
    """An object that is the whole body of a request."""

    examples: ClassVar[Mapping[str, Json]]
    """Example bodies for the OpenAPI document, by title."""


def make_object_schema(
    name: str,
    members: Mapping[str, Field],
    hints_by_name: Mapping[str, str] | None = None,
    base: type[Object] = Object,
) -> type[Object]:
    """Create a subclass of `base` called `name`, with `members` as its fields."""
    return type(name, (base,), {**members, "hints_by_name": hints_by_name or {}})


class Integer(Field, fields.Integer):
    """An integer. 2.0 is accepted, as it is in JSON Schema."""

    types = (int, float)
    _MAX_DIGITS = 30  # validate.Range would echo a longer number in full.

    def __init__(
        self, *field_args: Any, low: int = 0, high: int | None = None, **options: Any
    ) -> None:
        self.high = high
        self.expected = f"a whole number from {low:,}" + (f" to {high:,}" if high else "")
        bounds = validate.Range(low, high, error=f"Got {{input}}; expected {self.expected}.")
        super().__init__(*field_args, validate=bounds, **options)

    def is_valid(self, value: float) -> bool:
        return value % 1 == 0 and abs(value) < 10**self._MAX_DIGITS

    def from_text(self, text: str) -> int | str:
        number = re.fullmatch(rf"(-?[0-9]{{1,{self._MAX_DIGITS}}})(\.0+)?", text)
        return int(number[1]) if number else text


class Boolean(Field, fields.Boolean):
    types = (bool,)
    expected = "true or false"

    def from_text(self, text: str) -> bool | str:
        return {"true": True, "false": False}.get(text.lower(), text)


class Text(Field, fields.String):
    """An unconstrained string, for responses. Label validates user input."""

    types = (str,)
    expected = "text"


class Label(Text):
    """A single line of user input. marshmallow's validators would echo it in full, unescaped."""

    _CONTROL_CHARACTERS = r"\x00-\x1f\x7f-\x9f"
    _INVALID_CHARACTER = re.compile(rf"[{_CONTROL_CHARACTERS}\ud800-\udfff]")

    def __init__(self, *field_args: Any, max_length: int, **options: Any) -> None:
        self.max_length = max_length
        self.expected = f"1 to {max_length} characters of Unicode text with no control characters"
        super().__init__(*field_args, **options)

    def is_valid(self, value: str) -> bool:
        return 0 < len(value) <= self.max_length and not self._INVALID_CHARACTER.search(value)

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {
            "minLength": 1,
            "maxLength": self.max_length,
            "pattern": f"^[^{self._CONTROL_CHARACTERS}]*$",
        }


class Choice(Text):
    """An enum value, matched case-insensitively and with spaces or hyphens for underscores."""

    def __init__(
        self,
        names: Iterable[str],
        *field_args: Any,
        hints_by_name: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self.names = tuple(dict.fromkeys(names))
        self.hints_by_name = hints_by_name or {}
        self.expected = f"one of {', '.join(self.names)}" if self.names[1:] else self.names[0]
        super().__init__(*field_args, **options)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> str:
        self.check_value(value)
        name = "_".join(value.lower().replace("-", " ").split())
        if name not in self.names:
            raise self.make_error_for_value(value, self.get_hint(name))
        return name

    def get_hint(self, name: str) -> str:
        """Return a hint for the invalid `name`, with a leading space, or an empty string."""
        if name in self.hints_by_name:
            return f" {self.hints_by_name[name]}"
        return suggest_name(name, self.names)

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        if len(self.names) == 1 and not self.allow_none:
            return {"const": self.names[0]}
        return {"enum": [*self.names, None] if self.allow_none else list(self.names)}


class List(Field, fields.List[Any]):
    """A list that loads as a tuple.

    To bound the work, its length is checked first, and validation stops at MAX_FIELD_ERRORS.
    """

    types = (list,)

    def __init__(
        self, item: Field, *field_args: Any, low: int = 0, high: int | None = None, **options: Any
    ) -> None:
        self.low, self.high = low, high
        self.expected = f"a list of {low:,} to {high:,} items" if high else "a list"
        super().__init__(*field_args, cls_or_instance=item, **options)
        if isinstance(default := self.load_default, list):
            self.load_default = lambda: self.deserialize(default)

    def is_valid(self, value: list[Any]) -> bool:
        return self.low <= len(value) and (self.high is None or len(value) <= self.high)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        self.check_value(value)
        items, errors = [], {}
        for index, item in enumerate(value):
            try:
                items.append(self.inner.deserialize(item))
            except ValidationError as error:
                errors[index] = error.messages
                if len(get_issues(ValidationError(errors))) == MAX_FIELD_ERRORS:
                    break
        if errors:
            raise ValidationError(errors)
        return tuple(items)

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"minItems": self.low} | ({} if self.high is None else {"maxItems": self.high})


class Nested(Field, fields.Nested):
    types = (dict,)
    expected = "an object"

    def __init__(self, schema_class: type[Object], *field_args: Any, **options: Any) -> None:
        self.schema_class = schema_class
        super().__init__(*field_args, nested=schema_class, **options)


class Tagged(Field):
    """A tagged union: the value of `key` selects one of `variants`."""

    types = (dict,)
    expected = "an object"

    def __init__(
        self,
        key: str,
        tag: Choice,
        variants: Mapping[str, Nested],
        *field_args: Any,
        **options: Any,
    ) -> None:
        self.key, self.tag, self.variants = key, tag, variants
        super().__init__(*field_args, **options)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        return self.select_variant(value).deserialize(value)

    def select_variant(self, value: Any) -> Nested:
        self.check_value(value)
        try:
            return self.variants[self.tag.deserialize(value.get(self.key, missing))]
        except ValidationError as error:
            raise ValidationError({self.key: error.messages}) from None

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"oneOf": [convert_field(variant) for variant in self.variants.values()]}


class Either(Field):
    """A union whose alternatives have distinct JSON types, such as a number or a list."""

    def __init__(self, alternatives: Iterable[Field], *field_args: Any, **options: Any) -> None:
        self.alternatives = tuple(alternatives)
        self._alternatives_by_type = {
            json_type: alternative
            for alternative in self.alternatives
            for json_type in alternative.types
        }
        self.types = tuple(self._alternatives_by_type)
        self.expected = ", or ".join(alternative.expected for alternative in self.alternatives)
        super().__init__(*field_args, **options)

    def _deserialize(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        self.check_value(value)
        return self._alternatives_by_type[type(value)].deserialize(value)

    def to_json_schema(self, convert_field: SchemaConverter) -> Json:
        return {"oneOf": [convert_field(alternative) for alternative in self.alternatives]}
