"""Input validation errors, with messages that are escaped for any output."""

import json
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

from marshmallow import ValidationError
from marshmallow.exceptions import SCHEMA

from writeskew.limits import MAX_FIELD_ERRORS, LimitExceededError
from writeskew.model.scenario import InvalidScenarioError
from writeskew.text_format import escape_text

_MAX_QUOTED_LENGTH = 40


class Reason(Enum):
    """The problem types. All but the first two are constraints that JSON Schema cannot express."""

    MALFORMED_JSON = "malformed-json", "The input is not valid JSON"
    INVALID_FIELD = "invalid-field", "A field is invalid"
    INVALID_SCENARIO = "invalid-scenario", "The fields do not make a scenario"
    INVALID_GUARD = "senseless-guard", "A guard's steps make no sense"
    LIMIT_EXCEEDED = "too-much-work", "The request needs more work than a limit allows"
    INVALID_RACE_FILE = "mistaken-race", "The race file has a mistake"
    NO_COUNTEREXAMPLE = "nothing-to-draw", "The JSON holds no whole counterexample"

    def __init__(self, public_name: str, title: str) -> None:
        self.urn = f"urn:writeskew:{public_name}"
        self.title = title


class ValidationIssue(NamedTuple):
    field: str
    """A path like runs[2].think_ms. Empty for the input as a whole."""
    message: str
    reason: Reason = Reason.INVALID_FIELD
    line: int | None = None
    """The line number, if the field contains a file."""

    def add_path_prefix(self, parent: str) -> ValidationIssue:
        separator = "." if self.field and not self.field.startswith("[") else ""
        return self._replace(field=f"{parent}{separator}{self.field}")

    def __str__(self) -> str:
        location = f"{self.field}, line {self.line}" if self.line else self.field
        return f"{location}: {self.message}" if location else self.message


def make_validation_error(
    message: str, field: str = "", reason: Reason = Reason.INVALID_FIELD
) -> ValidationError:
    """Create an error for `field` whose message object also carries `reason`.

    marshmallow keeps only the messages of a nested error.
    """
    return ValidationError([ValidationIssue(field, message, reason)])


INPUT_ERRORS = (ValidationError, InvalidScenarioError, LimitExceededError)
"""The exceptions that invalid input causes. `get_issues` normalizes them."""


def get_issues(
    error: ValidationError | InvalidScenarioError | LimitExceededError,
) -> list[ValidationIssue]:
    if isinstance(error, InvalidScenarioError):
        return [ValidationIssue(error.field, str(error), Reason.INVALID_SCENARIO)]
    if isinstance(error, LimitExceededError):
        return [ValidationIssue("", str(error), Reason.LIMIT_EXCEEDED)]
    return list(islice(_flatten_messages(error.messages), MAX_FIELD_ERRORS))


def _flatten_messages(messages: list[Any] | dict[str | int, Any]) -> Iterator[ValidationIssue]:
    """Yield the issues in marshmallow's `messages`, which are nested by key and index."""
    if isinstance(messages, list):
        yield from (
            message if isinstance(message, ValidationIssue) else ValidationIssue("", message)
            for message in messages
        )
        return
    for key, inner in messages.items():
        segment = f"[{key}]" if isinstance(key, int) else truncate_text(key) or '""'
        yield from (
            issue if key == SCHEMA else issue.add_path_prefix(segment)
            for issue in _flatten_messages(inner)
        )


def truncate_text(text: str) -> str:
    return escape_text(text[:_MAX_QUOTED_LENGTH]) + (
        "..." if len(text) > _MAX_QUOTED_LENGTH else ""
    )


def format_json_value(value: object) -> str:
    """Format the JSON `value` for an error message, truncated and escaped."""
    if isinstance(value, str):
        return f'"{truncate_text(value)}"'
    if isinstance(value, list):
        return f"a list of {len(value):,}" if value else "an empty list"
    if isinstance(value, dict):
        return "an object"
    return truncate_text(json.dumps(value))


def suggest_name(invalid_name: str, names: Collection[str]) -> str:
    """Return " Did you mean ...?" for the closest of `names`, or an empty string."""
    invalid_name = invalid_name[:_MAX_QUOTED_LENGTH].lower()
    close_matches = get_close_matches(invalid_name, names, n=1) or [
        name for name in names if invalid_name in name
    ]
    return f' Did you mean "{close_matches[0]}"?' if invalid_name and close_matches else ""
