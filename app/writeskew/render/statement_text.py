"""A statement and its result as short text, for every report and script."""

import re
from collections.abc import Collection

from writeskew.trace.statement_result import Row, StatementResult

_MAX_LISTED_COLUMNS = 5
_KEPT_COLUMN_COUNT = 2

_IDENTIFIER = r'(?:"[^"]{1,63}+"|\w{1,63}+)'
_COLUMN = re.compile(rf"{_IDENTIFIER}(?:\.{_IDENTIFIER}){{1,2}}+(?: AS {_IDENTIFIER})?+", re.I)
_LONG_SELECT_LIST = re.compile(
    rf"\b((?:SELECT|DISTINCT|RETURNING)\s++)"
    rf"((?:{_COLUMN.pattern},\s*+){{{_MAX_LISTED_COLUMNS},}}{_COLUMN.pattern}(?!\())",
    re.IGNORECASE,
)
"""Only qualified column names, as an ORM writes them, so no expression is ever hidden."""


def abbreviate_select_lists(sql: str) -> str:
    """Return `sql` with each long list of plain columns reduced to its first ones and a count."""

    def abbreviate_list(match: re.Match[str]) -> str:
        columns = _COLUMN.findall(match[2])
        omitted = f"... ({len(columns) - _KEPT_COLUMN_COUNT:,} more columns)"
        return match[1] + ", ".join([*columns[:_KEPT_COLUMN_COUNT], omitted])

    return _LONG_SELECT_LIST.sub(abbreviate_list, sql)


def format_statement_result(result: StatementResult) -> str:
    """Return the error, the rows or the row count of `result` as one line."""
    if result.sqlstate:
        return f"ERROR {result.sqlstate} {result.message}".rstrip()
    row_count = len(result.rows) if result.row_count is None else result.row_count
    rows = [_format_row(result.columns, row) for row in result.rows]
    if row_count == len(rows) == 1:
        return rows[0]
    count_text = "1 row" if row_count == 1 else f"{row_count} rows"
    if rows:
        return f"{count_text}: {'; '.join(rows if row_count == len(rows) else [*rows, '...'])}"
    return "no error" if result.row_count is None else count_text


def abbreviate_wide_row(result: StatementResult, names: Collection[str]) -> str | None:
    """Return the first columns of the one row of `result`, and those with one of `names`.

    Return None if the row is short, or has no such column.
    """
    if result.row_count != 1 or not result.rows or len(result.columns) <= _MAX_LISTED_COLUMNS:
        return None
    named = [index for index, column in enumerate(result.columns) if column in names]
    kept = sorted({*range(_KEPT_COLUMN_COUNT), *named})
    omitted_count = len(result.columns) - len(kept)
    if not named or omitted_count <= _KEPT_COLUMN_COUNT:
        return None
    columns = tuple(result.columns[index] for index in kept)
    row = tuple(result.rows[0][index] for index in kept)
    return f"{_format_row(columns, row)}, ... ({omitted_count:,} more)"


def format_rows(rows: tuple[Row, ...], columns: tuple[str, ...] = ()) -> str:
    """Return `rows` as one line, with each value named by `columns` if they are given."""
    return format_statement_result(StatementResult(columns=columns, rows=rows, row_count=len(rows)))


def _format_row(columns: tuple[str, ...], row: Row) -> str:
    values = ["NULL" if value is None else value or "''" for value in row]
    if len(columns) == len(values):
        values = [f"{column} = {value}" for column, value in zip(columns, values, strict=True)]
    return ", ".join(values)
