"""Load a pg_dump on a server other than its own, which may lack its roles and extensions."""

import re
from itertools import islice

from writeskew.postgres.connection import Connection
from writeskew.sql.lexer import mask_literals
from writeskew.sql.scanner import IGNORED_KINDS, Lexeme, LexemeKind, iter_lexemes

_SERVER_SPECIFIC_STATEMENT = re.compile(
    r"alter\s.*\sowner\s+to\s|grant\s|revoke\s|alter\s+default\s+privileges\s"
    r"|comment\s+on\s+(extension|schema|policy)\s|set\s+transaction_timeout\b"
    r"|create\s+schema\s+public$",
    re.IGNORECASE | re.DOTALL,
)
"""Owners and privileges, and a setting and a schema that only some servers have."""
_SERVER_SPECIFIC_SQLSTATES = ("42704", "42501", "42P06")
"""No such role or setting, no right to act for that role, or the schema exists already."""

_CLEAR_SEARCH_PATH = "SELECT pg_catalog.set_config('search_path', '', false)"
"""Omitted, so that statements after the dump find its tables. The dump qualifies every name."""

_ROLE_KEYWORDS = ("public", "current_role", "current_user", "session_user")


def rewrite_statement(sql: str, connection: Connection) -> str | None:
    """Return `sql` as it should be sent on `connection`, or None to omit it."""
    lexemes = (each for each in iter_lexemes(sql) if each.kind not in IGNORED_KINDS)
    if [lexeme.text.lower() for lexeme in islice(lexemes, 2)] == ["create", "policy"]:
        return _remove_missing_roles(sql, connection)
    return None if sql == _CLEAR_SEARCH_PATH else sql


def is_ignorable_error(sql: str, sqlstate: str) -> bool:
    """Return whether `sql` failed with `sqlstate` only because this is not the dump's server."""
    if sqlstate not in _SERVER_SPECIFIC_SQLSTATES:
        return False
    return bool(_SERVER_SPECIFIC_STATEMENT.match(mask_literals(sql).strip()))


def _remove_missing_roles(policy_sql: str, connection: Connection) -> str | None:
    """Keep the policy for those of its roles that exist. With none, it would apply to nobody."""
    roles = _find_policy_roles(policy_sql)
    existing = [role.text for role in roles if _has_role(connection, role.text)]
    if len(existing) == len(roles):
        return policy_sql
    if not existing:
        return None
    return policy_sql[: roles[0].start] + ", ".join(existing) + policy_sql[roles[-1].end :]


def _find_policy_roles(policy_sql: str) -> list[Lexeme]:
    """Return the names after TO, or none if the clause is absent or malformed."""
    roles: list[Lexeme] = []
    previous = ""
    for lexeme in iter_lexemes(policy_sql):
        if lexeme.kind in IGNORED_KINDS:
            continue
        if lexeme.text.lower() in ("using", "with"):
            break
        if previous in ("to", ","):
            roles.append(lexeme)
        previous = lexeme.text.lower()
    name_kinds = (LexemeKind.WORD, LexemeKind.QUOTED_IDENTIFIER)
    return roles if all(role.kind in name_kinds for role in roles) else []


def _has_role(connection: Connection, identifier: str) -> bool:
    literal = identifier.replace("'", "''")
    query = f"SELECT WHERE pg_catalog.to_regrole('{literal}') IS NOT NULL"
    return identifier.lower() in _ROLE_KEYWORDS or bool(connection.run(query))
