"""The server's response to one statement."""

from typing import NamedTuple

Row = tuple[str | None, ...]
"""Each value in the server's text format. None is NULL."""


class StatementResult(NamedTuple):
    tag: str = ""
    """The command tag, such as "UPDATE 1". Empty after an error."""
    columns: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    row_count: int | None = None
    """The rows returned or changed. It is more than len(rows) where only the first are kept."""
    sqlstate: str | None = None
    message: str = ""
    """The server's error message, if there is a `sqlstate`."""
    detail: str = ""
    """The error's DETAIL and HINT."""
    position: int | None = None
    """Of the error in the statement, in characters from 1, if the server reports it."""
    context: str = ""
    """The error's CONTEXT, which names the functions that were running."""
    constraint: str = ""
    """The name of the violated constraint, if the explorer has injected the error."""
