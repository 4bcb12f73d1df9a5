"""Scan SQL text into lexemes: words, literals, comments and punctuation, by PostgreSQL's rules."""

import re
from collections.abc import Iterator
from enum import StrEnum, auto
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.trace.source_location import SourceLocation


class LexemeKind(StrEnum):
    WHITESPACE = auto()
    COMMENT = auto()
    STRING = auto()
    """A string constant in single quotes or dollar quotes."""
    QUOTED_IDENTIFIER = auto()
    WORD = auto()
    OTHER = auto()
    """Punctuation, an operator character, or a run of digits, commas and spaces."""
    VARIABLE = auto()
    """A psql variable reference. This kind and the next two occur only in psql scripts."""
    ESCAPED_COLON = auto()
    COMMAND = auto()


class Lexeme(NamedTuple):
    kind: LexemeKind
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


IGNORED_KINDS = (LexemeKind.WHITESPACE, LexemeKind.COMMENT)
QUOTED_KINDS = (LexemeKind.STRING, LexemeKind.QUOTED_IDENTIFIER)

# To PostgreSQL, every character beyond ASCII is a letter.
_LETTER = r"(?:[A-Za-z_]|[^\0-\x7f])"
_LETTER_OR_DIGIT = r"(?:\w|[^\0-\x7f])"
_NAME = f"{_LETTER_OR_DIGIT}+"
VARIABLE_PATTERN = rf""":{_NAME}|:'{_NAME}'|:"{_NAME}"|:\{{\?{_NAME}\}}"""
_ESCAPE_STRING = r"'(?:[^'\\]|\\.|'')*+'"

_SQL_ALTERNATIVES = rf"""
      (?P<whitespace>\s+)
    | (?P<comment>--[^\n\r]*)
    | (?P<block_comment>/\*)
    | (?P<string>[eE]{_ESCAPE_STRING}(?:[ \t]*[\n\r]\s*{_ESCAPE_STRING})*|(?:'[^']*+')+)
    | (?P<quoted_identifier>(?:"[^"]*+")+)
    | (?P<unterminated>[eE]?'|")
    | (?P<dollar_quote>\$(?:{_LETTER}{_LETTER_OR_DIGIT}*)?\$)
    | (?P<word>{_LETTER}(?:{_LETTER_OR_DIGIT}|\$)*)
    | (?P<other>::|[0-9][0-9, ]*|.)
"""
_PSQL_ALTERNATIVES = rf"""
      (?P<variable>{VARIABLE_PATTERN})
    | (?P<escaped_colon>\\:)
    | (?P<command>\\[^\s\\]*(?:'(?:[^'\\\n]|\\[^\n])*'|"[^"\n]*"|[^\\\n])*(?:\\\\)?)
"""
_SQL_LEXEME = re.compile(_SQL_ALTERNATIVES, re.VERBOSE | re.DOTALL)
_PSQL_LEXEME = re.compile(f"{_PSQL_ALTERNATIVES}|{_SQL_ALTERNATIVES}", re.VERBOSE | re.DOTALL)
_KINDS_BY_GROUP: dict[str | None, LexemeKind] = {kind.value: kind for kind in LexemeKind}
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")


def iter_lexemes(text: str, is_psql: bool = False) -> Iterator[Lexeme]:
    """Yield lexemes whose concatenation is `text`. With `is_psql`, recognize psql's syntax too."""
    position = 0
    while position < len(text):
        lexeme = read_lexeme(text, position, is_psql, "the query")
        position += len(lexeme.text)
        yield lexeme


def read_lexeme(text: str, start: int, is_psql: bool, file: str) -> Lexeme:
    """Return the lexeme at `start`. Raise Mistake, naming `file`, if it is unterminated."""
    match = (_PSQL_LEXEME if is_psql else _SQL_LEXEME).match(text, start)
    assert match
    if kind := _KINDS_BY_GROUP.get(match.lastgroup):
        return Lexeme(kind, match[0], start)
    cause = f"The quote {match[0]} that opens here is never closed."
    if match.lastgroup == "dollar_quote" and (end := text.find(match[0], match.end())) >= 0:
        return Lexeme(LexemeKind.STRING, text[start : end + len(match[0])], start)
    if match.lastgroup == "block_comment":
        depth = 0
        for delimiter in _COMMENT_DELIMITER.finditer(text, start):
            depth += 1 if delimiter[0] == "/*" else -1
            if not depth:
                return Lexeme(LexemeKind.COMMENT, text[start : delimiter.end()], start)
        cause = "The comment that opens here is never closed."
    raise Mistake(SourceLocation(file, text.count("\n", 0, start) + 1), cause)
