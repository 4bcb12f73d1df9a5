"""The significant tokens of SQL and PL/pgSQL, searches among them, and edits at their offsets."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from writeskew.sql.scanner import IGNORED_KINDS, LexemeKind, read_lexeme

# The scanner does not delimit these.
_NUMBER_OR_OPERATOR = re.compile(
    r"\$[0-9]+|(?:[0-9][0-9_]*(?:\.(?!\.)[0-9_]*)?|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?"
    r"|::|:=|=>|\.\.|<<|>>"
)
_DEPTH_CHANGES = {"(": 1, "[": 1, ")": -1, "]": -1}


class Token(NamedTuple):
    text: str
    start: int
    end: int
    keyword: str = ""
    """The lower-case text of punctuation, a number, or a word that no qualifier precedes."""
    identifier: str = ""
    """The name that a word or a quoted identifier denotes."""


type Tokens = Sequence[Token]


class Edit(NamedTuple):
    """A replacement of the characters from `start` to `end` by `text`."""

    start: int
    end: int
    text: str


def scan_tokens(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    """Scan `text` from offset `start` to offset `end`, without whitespace and comments."""
    tokens: list[Token] = []
    text = text[:end]
    while start < len(text):
        if match := _NUMBER_OR_OPERATOR.match(text, start):
            kind, value = LexemeKind.OTHER, match[0]
        else:
            kind, value, _ = read_lexeme(text, start, False, "the query")
        keyword = identifier = ""
        if kind is LexemeKind.WORD:
            identifier = value.lower()
            keyword = "" if tokens and tokens[-1].keyword == "." else identifier
        elif kind is LexemeKind.QUOTED_IDENTIFIER:
            identifier = value[1:-1]
        elif kind is LexemeKind.OTHER:
            keyword = value
        if kind not in IGNORED_KINDS:
            tokens.append(Token(value, start, start + len(value), keyword, identifier))
        start += len(value)
    return tokens


def split_string(token: Token) -> tuple[str, str] | None:
    """Return the delimiter and the value of `token`, if it is a string without escape syntax."""
    if token.text.startswith("'"):
        return "'", token.text[1:-1].replace("''", "'")
    if token.text.startswith("$") and not token.keyword:
        delimiter = token.text[: token.text.index("$", 1) + 1]
        return delimiter, token.text[len(delimiter) : -len(delimiter)]
    return None


def get_keyword(tokens: Tokens, index: int) -> str:
    """Return the keyword at `index`, or an empty string if `index` is out of range."""
    return tokens[index].keyword if 0 <= index < len(tokens) else ""


def iterate_top_level(tokens: Tokens, start: int = 0) -> Iterator[int]:
    """Yield the indexes from `start` on that no parentheses or brackets after `start` enclose."""
    depth = 0
    for index in range(start, len(tokens)):
        if not depth:
            yield index
        depth += _DEPTH_CHANGES.get(tokens[index].keyword, 0)


def find_keyword(tokens: Tokens, keywords: Container[str], start: int = 0) -> int:
    """Return the index of the first top-level token among `keywords`, or `len(tokens)`."""
    indexes = iterate_top_level(tokens, start)
    return next((index for index in indexes if tokens[index].keyword in keywords), len(tokens))


def split_tokens(tokens: Tokens, *separators: str) -> list[Tokens]:
    """Split `tokens` at the top-level `separators`, and omit empty parts."""
    parts, start = [], 0
    while start < len(tokens):
        end = find_keyword(tokens, separators, start)
        parts.append(tokens[start:end])
        start = end + 1
    return [part for part in parts if part]


def get_source(text: str, tokens: Tokens) -> str:
    """Return the part of `text` that `tokens` span."""
    return text[tokens[0].start : tokens[-1].end] if tokens else ""


def join_tokens(tokens: Tokens) -> str:
    """Return the text of `tokens` on one line, without comments."""
    parts = [tokens[0].text]
    for left, right in pairwise(tokens):
        parts.append(right.text if left.end == right.start else f" {right.text}")
    return "".join(parts).replace("\n", " ")


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Apply disjoint `edits` to `text`. Insertions at one offset keep their order."""
    parts, offset = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [text[offset : edit.start], edit.text]
        offset = edit.end
    return "".join([*parts, text[offset:]])


def quote_literal(text: str) -> str:
    """Return `text` as a dollar-quoted string, which no server setting reinterprets."""
    tag = "$writeskew$"
    while tag[:-1] in text:
        tag = f"{tag[:-1]}_$"
    return f"{tag}{text}{tag}"
