"""Output to a terminal or a pipe. All text is escaped, as it may contain users' labels."""

from collections.abc import Mapping, Sequence

import click
import orjson

from writeskew.render.text_table import format_cell, format_table
from writeskew.text_format import escape_text

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_json(result: object) -> None:
    click.echo(orjson.dumps(result))


def print_lines(*lines: str) -> None:
    click.echo("\n".join(map(escape_text, lines)))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    print_lines(*format_table(rows))


def print_key_values(values: Mapping[str, object]) -> None:
    """Print `values` as a table with one name and value on each line."""
    rows = [{"name": name, "value": format_cell(value)} for name, value in values.items()]
    print_lines(*format_table(rows, headings=False))
