"""Parse a race file into its set-up, sessions and rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.race_file import meta_commands
from writeskew.explore.race_file.advice import build_unknown_name_error
from writeskew.explore.race_file.headings import SECTION_NAMES, split_heading
from writeskew.explore.race_file.psql_interpreter import iter_source_statements
from writeskew.explore.race_file.session_options import parse_session_heading
from writeskew.explore.race_file.source_files import decode_stream, iter_tokens, read_text
from writeskew.limits import MAX_SESSIONS
from writeskew.sql.lexer import ScriptToken, TokenKind
from writeskew.trace.exploration_result import RuleKind
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.verdict import Verdict


class SessionScript(NamedTuple):
    name: str
    location: SourceLocation
    tokens: Sequence[ScriptToken]
    copies: int = 1
    retry: frozenset[str] = frozenset()
    allow: frozenset[str] = frozenset()
    catch: frozenset[str] = frozenset()
    crashes: int = 0
    """How many crashes an execution may inject into this section's copies together."""
    max_stall_seconds: float | None = None
    """How far the clock may jump between two steps. If None, it is inferred from the SQL."""


class RuleScript(NamedTuple):
    kind: RuleKind
    title: str
    location: SourceLocation
    tokens: Sequence[ScriptToken]


@dataclass
class RaceFile:
    name: str
    text: str
    path: Path | None
    """The base of its relative includes. If None, it may include no file."""
    setup: list[ScriptToken] = field(default_factory=list)
    sessions: list[SessionScript] = field(default_factory=list)
    rules: list[RuleScript] = field(default_factory=list)
    expect: Verdict | None = None

    @property
    def session_count(self) -> int:
        return sum(session.copies for session in self.sessions)


def read_race_file(path: Path) -> RaceFile:
    return parse_race_file(read_text(path, SourceLocation(str(path))), str(path), path)


def read_race_stream(stream: BinaryIO) -> RaceFile:
    """Parse `stream`, whose includes are relative to the current directory."""
    path = Path("-")
    return parse_race_file(decode_stream(stream, path), "<stdin>", path)


def read_sql_file(path: Path) -> RaceFile:
    """Read a psql script or a dump without sections, as a race that has only a set-up."""
    text = read_text(path, SourceLocation(str(path)))
    tokens = list(iter_tokens(text, str(path), [path], is_included=True))
    meta_commands.check_commands(tokens)
    return RaceFile(str(path), text, path, setup=tokens)


def parse_race_file(text: str, name: str, path: Path | None = None) -> RaceFile:
    """Parse `text`, which messages call `name`. Without `path`, it may include no file."""
    race = RaceFile(name, text, path)
    tokens = iter_tokens(text, name, [path] if path else [], is_included=False)
    for heading, body in _split_sections(tokens):
        meta_commands.check_commands(body)
        section, arguments = split_heading(heading.text)
        if section == "setup":
            race.setup += body
        elif section == "session":
            race.sessions.append(_parse_session(arguments, heading.location, body, race))
        elif section == "expect":
            race.expect = _parse_expectation(arguments, heading.location, body, race)
        elif section in RuleKind:
            race.rules.append(_parse_rule(RuleKind(section), arguments, heading.location, body))
        else:
            choices = [f"@{each}" for each in SECTION_NAMES]
            raise build_unknown_name_error(heading.location, "section", f"@{section}", choices)
    if not race.sessions:
        cause = "There is no session. Begin one with a line `-- @session NAME`."
        raise Mistake(SourceLocation(name), cause)
    return race


def _split_sections(tokens: Iterator[ScriptToken]) -> list[tuple[ScriptToken, list[ScriptToken]]]:
    sections: list[tuple[ScriptToken, list[ScriptToken]]] = []
    for token in tokens:
        if token.kind is TokenKind.SECTION:
            sections.append((token, []))
        elif sections:
            sections[-1][1].append(token)
        elif token.kind is not TokenKind.END:
            raise Mistake(
                token.location, "This stands before any section. Put `-- @setup` above it."
            )
    return sections


def _parse_session(
    heading: str, location: SourceLocation, body: list[ScriptToken], race: RaceFile
) -> SessionScript:
    name, options = parse_session_heading(heading, location)
    session = SessionScript(name, location, body, **options)
    if any(other.name == name for other in race.sessions):
        raise Mistake(
            location, f"There is a session {name} already. For more like it, use copies=."
        )
    if not any(iter_source_statements(body)):
        cause = f"The session {name} has no statement. Write one under it, or remove the line."
        raise Mistake(location, cause)
    if rows := next((token for token in body if token.kind is TokenKind.ROWS), None):
        raise Mistake(rows.location, "Only a @setup can COPY FROM STDIN. Write an INSERT here.")
    if race.session_count + session.copies > MAX_SESSIONS:
        raise Mistake(location, f"A race has at most {MAX_SESSIONS} sessions, copies included.")
    return session


def _parse_rule(
    kind: RuleKind, title: str, location: SourceLocation, body: list[ScriptToken]
) -> RuleScript:
    statements = list(iter_source_statements(body))
    cause = f"Each @{kind} is one query, and this has {len(statements)}."
    if not statements:
        raise Mistake(location, f"{cause} Write a SELECT under it, or remove the line.")
    if len(statements) > 1:
        raise Mistake(statements[1].location, f"{cause} Give each query its own `-- @{kind}` line.")
    return RuleScript(kind, title, location, body)


def _parse_expectation(
    verdict: str, location: SourceLocation, body: list[ScriptToken], race: RaceFile
) -> Verdict:
    if body:
        raise Mistake(body[0].location, "This stands under @expect. Put a section's line above it.")
    if race.expect:
        raise Mistake(location, "There is an @expect already.")
    if verdict.lower() not in Verdict:
        raise build_unknown_name_error(location, "verdict", verdict.lower(), list(Verdict))
    return Verdict(verdict.lower())
