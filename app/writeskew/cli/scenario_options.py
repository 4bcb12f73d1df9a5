"""A command's scenario: a file or standard input, overridden by flags."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import IO, Any

import click
from marshmallow import missing

from writeskew.cli import CommandError
from writeskew.cli.stdin_check import check_unread_stdin
from writeskew.export.document import extract_inputs
from writeskew.json_object import Json
from writeskew.limits import MAX_FILE_BYTES
from writeskew.schemas.fields import Boolean, Choice, Field, Integer
from writeskew.schemas.json_parser import parse_json
from writeskew.schemas.query_parameters import JsonText, Query, ScenarioParameters
from writeskew.schemas.scenario import SCENARIO, ScenarioBody
from writeskew.schemas.validation_errors import INPUT_ERRORS, get_issues, make_validation_error

Command = Callable[..., None]

_METADATA_KEYS = {"$schema", "description", "budget"}
"""Keys of a file that do not change the scenario. A command ignores those that it lacks."""


def add_scenario_options(
    body: ScenarioBody = SCENARIO,
    flags: type[Query] = ScenarioParameters,
    query: type[Query] = Query,
) -> Callable[[Command], Command]:
    """Give a command [FILE|-] and a flag for each field, as an operation has a body and a query.

    `flags` override the file to form the `body`; subclass ScenarioParameters to give flags to a
    body's extra fields. The command takes what `body` and `query` load as keyword arguments.
    An input error, here or while the command runs, ends it with exit code 2.
    """
    body_flags, query_flags = flags(), query()

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(file: IO[bytes] | None, **options: Any) -> None:
            try:
                overrides = _pop_flags(body_flags, options)
                if file is None:
                    check_unread_stdin(overrides)
                options |= query_flags.load(_pop_flags(query_flags, options))
                document = extract_inputs(_read_json_file(file)) if file else {}
                if isinstance(document, dict):
                    ignored_keys = _METADATA_KEYS - body.field_names
                    document = {
                        n: v for n, v in document.items() if n not in ignored_keys
                    } | overrides
                command(**options, **body.deserialize(document))
            except INPUT_ERRORS as error:
                raise CommandError("\n".join(map(str, get_issues(error)))) from None

        for schema in (query_flags, body_flags):
            for name in reversed(schema.fields):
                _make_option(name, schema.get_field(name))(run_command)
        return click.argument("file", type=click.File("rb"), required=False, metavar="[FILE|-]")(
            run_command
        )

    return decorate_command


def _read_json_file(file: IO[bytes]) -> Any:
    text = file.read(MAX_FILE_BYTES + 1)
    if len(text) > MAX_FILE_BYTES:
        raise make_validation_error(
            f"The file is longer than the limit of {MAX_FILE_BYTES:,} bytes."
        )
    return parse_json(text)


def _pop_flags(schema: Query, options: dict[str, Any]) -> Json:
    flag_values = {name: options.pop(name) for name in schema.fields}
    return schema.from_text(
        (name, str(text)) for name, text in flag_values.items() if text is not None
    )


def _make_option(name: str, field: Field) -> Callable[[Command], Command]:
    """Create the click option for `field`, with no type and no default.

    The field validates the text, and a default would override the file.
    """
    flag = name.replace("_", "-")
    text = field.metadata["description"].replace("`", "")
    if isinstance(field, Boolean):
        return click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)
    scalar_field = field.scalar_field if isinstance(field, JsonText) else field
    if isinstance(scalar_field, Choice):
        text += f" Choices: {', '.join(scalar_field.names)}."
    if field.load_default not in (missing, None):
        text += f" Default: {field.load_default}."
    metavars = [_METAVARS.get(type(scalar_field), "TEXT")] if scalar_field else []
    metavar = "|".join(metavars if scalar_field is field else [*metavars, "JSON"])
    return click.option(f"--{flag}", name, metavar=metavar, help=text)


_METAVARS: Mapping[type, str] = {Integer: "N", Choice: "NAME"}
