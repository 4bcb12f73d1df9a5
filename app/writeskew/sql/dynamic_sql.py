"""The part of an EXECUTE's command that is known before run time."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from writeskew.sql.tokens import (
    Edit,
    Token,
    Tokens,
    apply_edits,
    find_keyword,
    get_keyword,
    split_string,
    split_tokens,
)

_FORMAT_SPECIFIER = re.compile(r"%(?:%|[-*$0-9]*[sIL])")


class _Literal(NamedTuple):
    token: Token
    delimiter: str
    value: str
    offset: int
    """In the template's text."""

    def contains_edit(self, edit: Edit) -> bool:
        return self.offset <= edit.start and edit.end <= self.offset + len(self.value)


class CommandTemplate:
    """The text of `command`: literals and calls of format(), concatenated with other operands."""

    def __init__(self, command: Tokens) -> None:
        self.text = ""
        """An identifier stands for each unknown fragment, and a parameter for each %L."""
        self.is_exact = True
        """Only constants are unknown."""
        self._literals: list[_Literal] = []
        for operand in split_tokens(command, "|", "||"):
            self._add_operand(operand)

    def translate_edits(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        """Yield the edits of the command's literals that apply `edits` to the text."""
        remaining = list(edits)
        for literal in self._literals:
            token, delimiter, value, offset = literal
            own = [edit for edit in remaining if literal.contains_edit(edit)]
            remaining = [edit for edit in remaining if edit not in own]
            if own:
                text = apply_edits(value, (Edit(s - offset, e - offset, t) for s, e, t in own))
                text = text.replace("'", "''") if delimiter == "'" else text
                yield Edit(token.start, token.end, f"{delimiter}{text}{delimiter}")

    def _add_operand(self, operand: Tokens) -> None:
        is_format = (
            get_keyword(operand, 0) == "format"
            and get_keyword(operand, 3) in (",", ")")
            and find_keyword(operand, [")"], 2) == len(operand) - 1
        )
        token = operand[2 if is_format else 0]
        string = split_string(token) if is_format or len(operand) == 1 else None
        if string is None:
            self.text, self.is_exact = f"{self.text} x ", False
            return
        self._literals.append(_Literal(token, *string, len(self.text)))
        value = string[1]
        self.text += _FORMAT_SPECIFIER.sub(self._replace_specifier, value) if is_format else value

    def _replace_specifier(self, match: re.Match[str]) -> str:
        """Return a text of the same length, so that offsets stay valid."""
        if match[0] == "%%":
            return "% "
        if match[0].endswith("L"):
            return "$".ljust(len(match[0]), "9")
        self.is_exact = False
        return "x" * len(match[0])
