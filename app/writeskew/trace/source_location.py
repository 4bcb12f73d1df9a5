"""A position in a user's source text."""

from typing import NamedTuple


class SourceLocation(NamedTuple):
    """The field names are also JSON keys."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"
