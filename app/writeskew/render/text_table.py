"""Tables of plain text. Cells hold users' labels, so all text is escaped."""

from collections.abc import Iterator, Mapping, Sequence
from unicodedata import combining, east_asian_width

from writeskew.text_format import escape_text
from writeskew.trace.events import Trace


def format_events_table(trace: Trace, page: slice) -> list[str]:
    """Return a line for each event of `trace` in `page`, with its time and its run's number."""
    rows = [
        {
            "at_ms": event.at_ms,
            "run": None if event.actor in trace.background_actors else event.actor,
            "message": event.message,
        }
        for event in trace.events[page]
    ]
    return format_table(rows)


def format_table(rows: Sequence[Mapping[str, object]], *, headings: bool = True) -> list[str]:
    """Return the lines of a table with a column for each key of `rows`. Numbers align right."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = [
        _format_column(name if headings else None, [row.get(name) for row in rows])
        for name in names
    ]
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def format_cell(value: object) -> str:
    """Return the JSON `value` as a table cell."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case dict():
            return ", ".join(f"{name} {format_cell(item)}" for name, item in value.items())
        case list():
            return ", ".join(map(format_cell, value))
    return escape_text(str(value))


def measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(2 if east_asian_width(char) in "WF" else 1 for char in text if not combining(char))


def _format_column(heading: str | None, values: list[object]) -> Iterator[str]:
    cells = ([heading] if heading else []) + [format_cell(value) for value in values]
    cell_widths = [measure_width(cell) for cell in cells]
    column_width = max(cell_widths)
    is_numeric = all(value is None or type(value) in (int, float) for value in values)
    for cell, cell_width in zip(cells, cell_widths, strict=True):
        padding = " " * (column_width - cell_width)
        yield padding + cell if is_numeric else cell + padding
