"""Split SQL into statements as psql does (psqlscan.l), without parsing any of them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.sql.scanner import (
    IGNORED_KINDS,
    QUOTED_KINDS,
    Lexeme,
    LexemeKind,
    iter_lexemes,
    read_lexeme,
)
from writeskew.trace.source_location import SourceLocation


class TokenKind(Enum):
    SQL = auto()
    """Text for the server. A statement's first token begins with its first word."""
    VARIABLE = auto()
    END = auto()
    """A statement's terminator: the semicolon, or empty text at the end of a file or section."""
    ROWS = auto()
    """The data of a COPY FROM STDIN, which replaces its END token."""
    COMMAND = auto()
    """A backslash command with its arguments."""
    SECTION = auto()
    """The text after the @ of a section heading."""


class ScriptToken(NamedTuple):
    kind: TokenKind
    text: str
    location: SourceLocation
    start: int
    """The offset in the file's text after its line endings are normalized to LF."""


class Comment(NamedTuple):
    text: str
    """The comment with its delimiters."""
    location: SourceLocation
    start: int
    begins_line: bool


_COPY_TERMINATOR = re.compile(r"^\\\.[ \t]*$", re.MULTILINE)
_CREATE_ROUTINE = re.compile(r"create (or replace )?(function|procedure)\b")
_REST_OF_LINE = re.compile(r"[^\S\n]*(--.*)?\n")
_COPY_FROM_STDIN = re.compile(r"copy .*\bfrom stdin\b")
_SEND_COMMAND = re.compile(r"\\g", re.IGNORECASE)


def tokenize(
    text: str, file: str, is_heading: Callable[[Comment], bool] = lambda _: False
) -> list[ScriptToken]:
    """Return the tokens of the psql script `text`. `is_heading` is called for every comment.

    Line endings become LF, except in quoted text and COPY data, where they are part of the value.
    """
    return list(_Lexer(text, file, is_heading, is_psql=True).iter_tokens())


def split_statements(query: str) -> list[str]:
    """Return the statements of `query` as the server splits it, without psql's syntax."""
    tokens = _Lexer(query, "the query", lambda _: False, is_psql=False).iter_tokens()
    return [token.text.rstrip() for token in tokens if token.kind is TokenKind.SQL]


def mask_literals(sql: str) -> str:
    """Return `sql` with comments overwritten by spaces, and quoted text and variables by `_`."""
    masks = {LexemeKind.COMMENT: " ", **dict.fromkeys([*QUOTED_KINDS, LexemeKind.VARIABLE], "_")}
    return "".join(
        masks[kind] * len(text) if kind in masks else text
        for kind, text, _ in iter_lexemes(sql, is_psql=True)
    )


class _Lexer:
    def __init__(
        self, text: str, file: str, is_heading: Callable[[Comment], bool], is_psql: bool
    ) -> None:
        self._file = file
        self._is_heading = is_heading
        self._is_psql = is_psql
        self._original_text = text
        self._text = re.sub(r"\r\n?", "\n", text) if is_psql else text
        matches = re.finditer("\r\n", text) if is_psql else ()
        self._crlf_offsets = [match.start() - index for index, match in enumerate(matches)]
        """The offset in the normalized text of each LF that replaces a CR LF."""
        self._position = 0
        self._counted_position, self._line = 0, 1
        self._pending_sql: list[str] = []
        """Text that has been read, and not yet emitted as a token."""
        self._pending_start = 0
        self._reset_statement()

    def iter_tokens(self) -> Iterator[ScriptToken]:
        while self._position < len(self._text):
            lexeme = read_lexeme(self._text, self._position, self._is_psql, self._file)
            kind, text, start = lexeme
            self._position += len(text)
            if kind is LexemeKind.COMMENT and self._is_heading(self._describe_comment(lexeme)):
                yield from self._end_statement(start, "")
                yield self._make_token(TokenKind.SECTION, text.partition("@")[2].strip(), start)
            elif kind is LexemeKind.COMMAND:
                yield from self._flush_sql()
                yield self._make_token(TokenKind.COMMAND, text.removesuffix("\\\\").rstrip(), start)
                if _SEND_COMMAND.match(text):
                    self._reset_statement()
            elif kind in (LexemeKind.VARIABLE, LexemeKind.ESCAPED_COLON):
                yield from self._flush_sql()
                self._has_begun = True
                token_kind = TokenKind.VARIABLE if kind is LexemeKind.VARIABLE else TokenKind.SQL
                yield self._make_token(token_kind, text.removeprefix("\\"), start)
            elif text == ";" and not (self._parenthesis_depth or self._is_in_atomic_body):
                yield from self._end_statement(start, text)
            else:
                self._append_sql(lexeme)
        yield from self._end_statement(len(self._text), "")

    def _describe_comment(self, lexeme: Lexeme) -> Comment:
        prefix = self._text[self._text.rfind("\n", 0, lexeme.start) + 1 : lexeme.start]
        return Comment(lexeme.text, self._locate(lexeme.start), lexeme.start, not prefix.strip())

    def _reset_statement(self) -> None:
        self._has_begun = self._is_in_atomic_body = False
        self._words: list[str] = []
        """The statement's words and semicolons outside parentheses."""
        self._parenthesis_depth = 0

    def _append_sql(self, lexeme: Lexeme) -> None:
        kind, text, start = lexeme
        self._has_begun |= kind not in IGNORED_KINDS
        if not self._has_begun:
            return
        if not self._pending_sql:
            self._pending_start = start
        if kind in QUOTED_KINDS:
            text = self._get_original_text(start, lexeme.end)
        elif kind is LexemeKind.WORD or text == ";":
            self._track_word(text.lower())
        elif text == "(":
            self._parenthesis_depth += 1
        elif text == ")":
            self._parenthesis_depth = max(self._parenthesis_depth - 1, 0)
        self._pending_sql.append(text)

    def _track_word(self, word: str) -> None:
        """Track BEGIN ATOMIC ... END, whose semicolons do not end the statement."""
        if self._parenthesis_depth:
            return
        self._words.append(word)
        last_two = self._words[-2:]
        if last_two == ["begin", "atomic"] and _CREATE_ROUTINE.match(" ".join(self._words[:4])):
            self._is_in_atomic_body = True
        elif last_two == [";", "end"] or self._words[-3:] == ["begin", "atomic", "end"]:
            self._is_in_atomic_body = False

    def _end_statement(self, end: int, terminator: str) -> Iterator[ScriptToken]:
        yield from self._flush_sql()
        if self._is_psql and _COPY_FROM_STDIN.match(" ".join(self._words)):
            yield self._make_token(TokenKind.ROWS, self._read_copy_data(self._locate(end)), end)
        elif self._has_begun or terminator:
            yield self._make_token(TokenKind.END, terminator, end)
        self._reset_statement()

    def _read_copy_data(self, location: SourceLocation) -> str:
        line_end = _REST_OF_LINE.match(self._text, self._position)
        terminator = line_end and _COPY_TERMINATOR.search(self._text, line_end.end())
        if not (line_end and terminator):
            cause = "A COPY's rows begin on the next line, and end with a line \\."
            raise Mistake(location, cause)
        self._position = terminator.end()
        return self._get_original_text(line_end.end(), terminator.start())

    def _flush_sql(self) -> Iterator[ScriptToken]:
        if self._pending_sql:
            yield self._make_token(TokenKind.SQL, "".join(self._pending_sql), self._pending_start)
            self._pending_sql = []

    def _make_token(self, kind: TokenKind, text: str, start: int) -> ScriptToken:
        return ScriptToken(kind, text, self._locate(start), start)

    def _get_original_text(self, start: int, end: int) -> str:
        """Return the text from `start` to `end` with its original line endings."""
        start, end = (each + bisect_left(self._crlf_offsets, each) for each in (start, end))
        return self._original_text[start:end]

    def _locate(self, position: int) -> SourceLocation:
        """Count lines from the previous call's `position`, which is near this one."""
        self._line += self._text.count("\n", self._counted_position, position)
        self._line -= self._text.count("\n", position, self._counted_position)
        self._counted_position = position
        return SourceLocation(self._file, self._line)
