"""A race file as editable text. Whatever an edit does not touch is written back unchanged."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import unified_diff
from io import StringIO
from itertools import pairwise
from typing import NamedTuple

from writeskew.explore.race_file import meta_commands
from writeskew.explore.race_file.headings import is_heading, split_heading
from writeskew.explore.race_file.parser import RaceFile
from writeskew.sql.lexer import ScriptToken, TokenKind, mask_literals, tokenize
from writeskew.sql.query_clauses import QueryClauses, find_queries, mask_variables
from writeskew.sql.statement_kind import StatementKind, classify_statement
from writeskew.sql.tokens import Edit, apply_edits
from writeskew.text_format import escape_text

_REST_OF_LINE = re.compile(r"[ \t]*(?:\\\\[ \t]*)?(?:--(?!\s*@).*)?\n?")
"""It stops before a comment that may begin the next section."""
_RETRY_OPTION = re.compile(r"\bretry\s*=\s*\w+(\s*,\s*\w{5}\b(?!\s*=))*", re.IGNORECASE)
_EXPECTED_VERDICT = re.compile(r"expect\W+(\w+)", re.IGNORECASE)
_INSERTION_MARKER = "\0"
"""No race file has this character. It keeps a diff from matching a new COMMIT with an old one."""
_INCLUDE_COMMANDS = (*meta_commands.INCLUDE_COMMANDS, *meta_commands.RELATIVE_INCLUDE_COMMANDS)


class ScriptItem(NamedTuple):
    """A statement, or a backslash command that is not part of one."""

    text: str
    leading_text: str = ""
    """The blank lines and comments before it."""
    indent: str = ""
    terminator: str = ";"
    """What sends a statement: a semicolon, or a command such as gset."""
    trailing_text: str = "\n"
    """The rest of its last line."""
    depth: int = 0
    """The number of branches that enclose it."""
    line: int | None = None
    """In the original file. None if an edit has inserted it."""

    @property
    def command(self) -> str:
        """The name of a backslash command. Empty for a statement."""
        return meta_commands.split_command(self.text)[0] if self.text.startswith("\\") else ""

    @property
    def sql(self) -> str:
        """`text` in a form that parses, with the same offsets. Empty for a command."""
        return "" if self.command else mask_variables(self.text)

    @property
    def kind(self) -> StatementKind | None:
        return None if self.command else classify_statement(self.sql)

    @property
    def queries(self) -> list[QueryClauses]:
        return find_queries(self.sql, self.text)

    def create_sibling(self, sql: str) -> ScriptItem:
        """Return a new statement with the text `sql`, at the indent and depth of this item."""
        return ScriptItem(sql, indent=self.indent, depth=self.depth)


class EditableScript(NamedTuple):
    """The body of one section."""

    items: tuple[ScriptItem, ...]
    retry: frozenset[str] = frozenset()

    def replace_items(self, items: Iterable[ScriptItem]) -> EditableScript:
        return self._replace(items=tuple(items))


class EditableRace(NamedTuple):
    """The sections that can be edited."""

    setups: tuple[EditableScript, ...]
    sessions: Mapping[str, EditableScript]


class SourceEditor:
    """Converts between the text of `race` and its editable sections."""

    def __init__(self, race: RaceFile) -> None:
        self._race = race
        self._text = re.sub(r"\r\n?", "\n", race.text)
        self._newline = "\r\n" if "\r\n" in race.text else "\n"
        setups: list[EditableScript] = []
        sessions: dict[str, EditableScript] = {}
        self._spans: dict[int | str, tuple[int, int, int]] = {}
        """The offsets of the heading, body and end of each set-up by index and session by name."""
        self._expectation_edits: list[Edit] = []
        remaining_sessions = iter(race.sessions)
        for heading, tokens in _iter_sections(self._text):
            section, _ = split_heading(heading.text)
            if section == "expect" and (
                match := _EXPECTED_VERDICT.search(self._text, heading.start)
            ):
                self._expectation_edits.append(Edit(*match.span(1), "safe"))
            session = next(remaining_sessions) if section == "session" else None
            if not (session or section == "setup") or not _is_editable(tokens, bool(session)):
                continue
            start = self._text.find("\n", heading.start) + 1 or len(self._text)
            items = tuple(_iter_items(self._text, start, tokens))
            end = start + sum(len(_format_item(item)) for item in items)
            self._spans[session.name if session else len(setups)] = heading.start, start, end
            if session:
                sessions[session.name] = EditableScript(items, session.retry)
            else:
                setups.append(EditableScript(items))
        self.original = EditableRace(tuple(setups), sessions)

    def format_text(self, edited: EditableRace) -> str:
        """Return the whole file with the sections of `edited`, and with any @expect set to safe."""
        edits = list(self._expectation_edits)
        for key, (heading_start, start, end) in self._spans.items():
            script = edited.sessions[key] if isinstance(key, str) else edited.setups[key]
            heading = self._text[heading_start:start]
            if isinstance(key, str) and script.retry != self.original.sessions[key].retry:
                heading = _set_retry_option(heading.removesuffix("\n"), script.retry) + "\n"
            edits.append(Edit(heading_start, end, heading + _format_script(script)))
        return apply_edits(self._text, edits).replace("\n", self._newline)

    def format_diff(self, edited: EditableRace) -> str:
        """Return a unified diff from the original file to the text of `edited`."""
        sessions = {name: _mark_insertions(script) for name, script in edited.sessions.items()}
        new_text = self.format_text(edited._replace(sessions=sessions))
        # Unlike str.splitlines, this ends a line only at a newline.
        old_lines, new_lines = (list(StringIO(text)) for text in (self._race.text, new_text))
        name = escape_text(self._race.name)
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
            for line in unified_diff(old_lines, new_lines, name, name)
        ).replace(_INSERTION_MARKER, "")


def _iter_sections(text: str) -> Iterator[tuple[ScriptToken, Sequence[ScriptToken]]]:
    """Yield each heading of `text` with the tokens under it. Includes are not expanded."""
    tokens = tokenize(text, "", lambda comment: is_heading(comment, is_included=False))
    starts = [index for index, token in enumerate(tokens) if token.kind is TokenKind.SECTION]
    for start, end in pairwise([*starts, len(tokens)]):
        yield tokens[start], tokens[start + 1 : end]


def _is_editable(tokens: Sequence[ScriptToken], is_session: bool) -> bool:
    """Return False if a command interrupts a statement, or if a session includes a file."""
    is_in_statement = False
    for token in tokens:
        name = meta_commands.get_command_name(token)
        is_terminator = (
            token.kind in (TokenKind.END, TokenKind.ROWS) or name in meta_commands.SEND_COMMANDS
        )
        is_command = bool(name) and not is_terminator
        if (is_command and is_in_statement) or (is_session and name in _INCLUDE_COMMANDS):
            return False
        is_in_statement = not (is_terminator or is_command)
    return True


def _iter_items(text: str, offset: int, tokens: Sequence[ScriptToken]) -> Iterator[ScriptItem]:
    """Yield the items of `tokens`, which cover `text` from `offset` on."""
    first_token: ScriptToken | None = None
    depth = 0
    for token in tokens:
        if token.kind in (TokenKind.SQL, TokenKind.VARIABLE):
            first_token = first_token or token
            continue
        end = token.start + len(token.text)
        if token.kind is TokenKind.ROWS:
            end = text.index("\n", token.start) + 1 + len(token.text) + len("\\.")
        if first_token:
            start, line = first_token.start, first_token.location.line
            text_end = start + len(mask_literals(text[start : token.start]).rstrip())
            end = text_end if end == token.start else end
        elif token.kind is TokenKind.COMMAND:
            start, line, text_end = token.start, token.location.line, end
        else:
            continue  # The semicolon of an empty statement joins the next item's leading text.
        name = meta_commands.get_command_name(token)
        depth -= name in ("elif", "else", "endif")
        leading_text = text[offset:start].rstrip(" \t")
        trailing = _REST_OF_LINE.match(text, end)
        assert trailing
        indent = text[offset + len(leading_text) : start]
        terminator = text[text_end:end]
        yield ScriptItem(
            text[start:text_end], leading_text, indent, terminator, trailing[0], depth, line
        )
        depth += name in ("if", "elif", "else")
        first_token, offset = None, trailing.end()


def _mark_insertions(script: EditableScript) -> EditableScript:
    return script.replace_items(
        item if item.line else item._replace(indent=item.indent + _INSERTION_MARKER)
        for item in script.items
    )


def _format_script(script: EditableScript) -> str:
    """Return the text of `script`, with any semicolon or newline that an insertion requires."""
    items = list(script.items)
    for index, (item, next_item) in enumerate(pairwise(script.items)):
        if not (item.terminator or item.command):
            item = item._replace(terminator=";")
        if next_item.line is None and not item.trailing_text.endswith("\n"):
            item = item._replace(trailing_text=item.trailing_text.rstrip() + "\n")
        items[index] = item
    return "".join(map(_format_item, items))


def _format_item(item: ScriptItem) -> str:
    return item.leading_text + item.indent + item.text + item.terminator + item.trailing_text


def _set_retry_option(heading: str, sqlstates: frozenset[str]) -> str:
    option = f"retry={','.join(sorted(sqlstates))}"
    options, separator, comment = heading.partition(" --")
    options, replacement_count = _RETRY_OPTION.subn(option, options)
    options = options if replacement_count else f"{options.rstrip()} {option}"
    return options + separator + comment
