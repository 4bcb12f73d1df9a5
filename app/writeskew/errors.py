"""The root of writeskew's exceptions, and the error for a user's own input."""

from typing import Self

from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult


class WriteskewError(Exception):
    """Every exception that writeskew defines derives from this one."""


class Mistake(WriteskewError):
    """An input error: `cause` describes what is wrong in the user's text at `place`."""

    def __init__(self, place: SourceLocation, cause: str) -> None:
        super().__init__(f"{place}: {cause}")
        self.place = place
        self.cause = cause

    @classmethod
    def from_error(
        cls, location: SourceLocation, sql: str, error: StatementResult, advice: str = ""
    ) -> Self:
        """Report the server's `error` for `sql`, which begins at `location`."""
        if location.line and error.position:
            line = location.line + sql.count("\n", 0, error.position - 1)
            location = location._replace(line=line)
        parts = (f"{error.message} ({error.sqlstate}).", advice or error.detail)
        return cls(location, " ".join(filter(None, parts)))
