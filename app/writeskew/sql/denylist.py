"""Find statements whose effect would outlast a temporary database, such as CREATE ROLE.

A statement is judged by its parse tree. A routine's body is judged when it is defined, by the
keywords that begin its statements and its dynamic SQL: no event trigger fires for a shared object,
so nothing could stop the routine once it runs. This prevents accidents, not attacks.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

lazy import pgparse

from writeskew.errors import Mistake
from writeskew.sql.lexer import split_statements
from writeskew.sql.scanner import IGNORED_KINDS, LexemeKind, iter_lexemes


class Denial(StrEnum):
    """Why a statement is refused. The value is the message for the user."""

    SERVER = "This would change the server outside the temporary database. Leave it out."
    ROLE = (
        "Roles belong to the whole server, so only the set-up can change them or define a function "
        "that does, and only on a temporary server: without --dsn."
    )
    FOREIGN_DATA = (
        "A write through a foreign table or dblink would outlast the temporary database, so only "
        "the set-up can define one, and only on a temporary server. Use an ordinary table instead."
    )
    QUOTING = "SQL is read with standard_conforming_strings on. Use E'...' for escapes."


_DENIALS_BY_NODE = {
    Denial.ROLE: r"\w+Role(Set)?Stmt|(Reassign|Drop)OwnedStmt",
    Denial.SERVER: r"(Create|Drop)dbStmt|Alter(Database\w*|System)Stmt"
    r"|\w+(TableSpace|Subscription)\w*",
    Denial.FOREIGN_DATA: r"CreateForeignTableStmt|ImportForeignSchemaStmt",
}
_DENIALS_BY_OBJECT_TYPE = {
    "OBJECT_ROLE": Denial.ROLE,
    "OBJECT_DATABASE": Denial.SERVER,
    "OBJECT_TABLESPACE": Denial.SERVER,
    "OBJECT_SUBSCRIPTION": Denial.SERVER,
    "OBJECT_PARAMETER_ACL": Denial.SERVER,
}
_OBJECT_TYPE_FIELDS = ("objtype", "objectType", "renameType")

_DDL = r"(create|alter|drop|comment\s+on)\s+"
_DENIALS_BY_KEYWORDS = {
    Denial.ROLE: rf"{_DDL}(role|user(?!\s+mapping)|group)\s|(reassign|drop)\s+owned\s"
    r"|(grant|revoke)\s(?![^;]*\son\s)[^;]*\s(to|from)\s",
    Denial.SERVER: rf"{_DDL}(database|tablespace|system|subscription)\s|prepare\s+transaction\s"
    r"|(grant|revoke)\s[^;]*\son\s+(database|tablespace|parameter)\s"
    r"|copy\s[^;]*\s(to\s+('|%L)|(to|from)\s+program\s)",
    Denial.FOREIGN_DATA: r"(create|import)\s+foreign\s+(table|schema)\s"
    r"|create\s+extension\s+(if\s+not\s+exists\s+)?\"?dblink\b",
}
"""For text that has no parse tree: PL/pgSQL, fragments of dynamic SQL, and newer syntax."""

_COMMAND_WORD = re.compile(
    r"(?:^|;|\*/|--.*[\r\n])\s*"
    r"(alter|comment|copy|create|do|drop|grant|import|prepare|reassign|revoke|security|set)\b",
    re.IGNORECASE,
)
"""Other statements are never denied, so the queries and DML of a search are not even split."""
_PLPGSQL_BOUNDARIES = frozenset([";", "begin", "then", "else", "loop"])
_STRING_DELIMITERS = re.compile(r"[eE]?'(?P<quoted>.*)'|(\$[^$]*\$)(?P<raw>.*)\2", re.DOTALL)
_MAX_PARSED_LENGTH = 20_000
"""libpg_query overflows the C stack on a very deep expression."""


def find_denial(sql: str, *, may_change_roles: bool) -> Denial | None:
    """Return why the statements in `sql` must not be sent, or None if they may be.

    `may_change_roles` is true for the set-up on a temporary cluster. It allows foreign tables too.
    """
    if not _COMMAND_WORD.search(sql):
        return None
    try:
        statements = split_statements(sql)
    except Mistake:  # The server rejects the whole query too.
        return None
    allowed = (Denial.ROLE, Denial.FOREIGN_DATA) if may_change_roles else ()
    denials = (
        denial
        for statement in filter(_COMMAND_WORD.match, statements)
        for denial in _iter_statement_denials(statement)
    )
    return next((denial for denial in denials if denial not in allowed), None)


def _iter_statement_denials(statement: str) -> Iterator[Denial]:
    try:
        parsed = pgparse.parse(statement) if len(statement) <= _MAX_PARSED_LENGTH else None
    except pgparse.PGQueryError, RecursionError:
        parsed = None
    if parsed:
        ((node_type, node),) = parsed[0]["stmt"].items()
        yield from _iter_node_denials(node_type, node)
    else:
        yield from _iter_keyword_denials(statement)
    if re.match(r"do\b|create\b.*?\b(function|procedure)\b", statement, re.I | re.DOTALL):
        for body in _iter_routine_bodies(statement):
            yield from _iter_keyword_denials(body)


def _iter_node_denials(node_type: str, node: dict[str, Any]) -> Iterator[Denial]:
    for denial, pattern in _DENIALS_BY_NODE.items():
        if re.fullmatch(pattern, node_type):
            yield denial
    for field in _OBJECT_TYPE_FIELDS:
        if node.get(field) in _DENIALS_BY_OBJECT_TYPE:
            yield _DENIALS_BY_OBJECT_TYPE[node[field]]
    match node_type, node:
        case "TransactionStmt", {"kind": "TRANS_STMT_PREPARE"}:
            yield Denial.SERVER
        case "CopyStmt", {"filename": _} if node.get("is_program") or not node.get("is_from"):
            yield Denial.SERVER
        case "CreateExtensionStmt", {"extname": "dblink"}:
            yield Denial.FOREIGN_DATA
        case "VariableSetStmt", {"name": name, "args": [{"A_Const": constant}]} if (
            name.lower() == "standard_conforming_strings"
        ):
            value = constant.get("sval", {}).get("sval") or constant.get("ival", {}).get("ival")
            if str(value).lower() not in ("on", "true", "t", "yes", "y", "1"):
                yield Denial.QUOTING


def _iter_routine_bodies(statement: str) -> Iterator[str]:
    """Yield the strings of a DO `statement`, or those that follow AS in another one."""
    words = [""]
    for kind, text, _ in iter_lexemes(statement):
        if kind is LexemeKind.STRING and (words[-1] == "as" or words[1] == "do"):
            yield _decode_string(text)
        elif kind not in IGNORED_KINDS:
            words.append(text.lower())


def _iter_keyword_denials(code: str) -> Iterator[Denial]:
    """Match the start of each statement in `code`, and of each string that it may execute."""
    statements: list[list[str]] = [[]]
    strings: list[list[str]] = [[]]
    try:
        for kind, text, _ in iter_lexemes(code):
            if text.lower() in _PLPGSQL_BOUNDARIES:
                statements.append([])
                strings.append([])
            elif kind is LexemeKind.STRING:
                statements[-1].append("''")
                if statements[-1][0] != "raise":  # Its strings are messages.
                    strings[-1].append(_decode_string(text))
            elif kind not in IGNORED_KINDS:
                statements[-1].append(text.lower())
    except Mistake:  # A body in another language.
        statements, strings = [["execute"]], [re.split("['\"]", code)]
    candidates = [" ".join(words) for words in statements]
    if any("execute" in words or "do" in words[:1] for words in statements):
        # A statement's strings may be concatenated, and any of them may begin the dynamic SQL.
        candidates += ["\f".join(parts) for parts in strings]
    for denial, pattern in _DENIALS_BY_KEYWORDS.items():
        at_statement_start = rf"(^|[;\f]|\b(begin|then|else|loop)\s)\s*({pattern})"
        if any(re.search(at_statement_start, f"{each} ", re.IGNORECASE) for each in candidates):
            yield denial


def _decode_string(literal: str) -> str:
    match = _STRING_DELIMITERS.fullmatch(literal)
    assert match
    if match["raw"] is not None:
        return match["raw"]
    content = match["quoted"].replace("''", "'")
    if literal[0] in "eE":
        return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] in "nrt" else escape[1], content)
    return content
