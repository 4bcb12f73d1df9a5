"""Say what to write or do instead, for the errors that are common in a race file."""

import re
from collections.abc import Sequence
lazy from difflib import get_close_matches

from writeskew.errors import Mistake
from writeskew.sql.lexer import mask_literals
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult

_SYNTAX_ERROR = "42601"
_UNDEFINED_PARAMETER = "42P02"

_PLACEHOLDER = re.compile(r"%s\b|%\(\w+\)s|[=(,<>]\s*\?(?![|&])")
_STATEMENT_START = re.compile(
    r"\s*(select|insert|update|delete|begin|commit|rollback|create)\b", re.I
)

_OTHER_SERVER = "name the directory of its initdb with --pg-bin, or a running one with --dsn"
_EXTENSION_ADVICE = (
    f"Install the extension for this server, or use a PostgreSQL that has it: {_OTHER_SERVER}."
)
_VERSION_ADVICE = f"This needs PostgreSQL 18 or newer: {_OTHER_SERVER}."

_SERVER_ADVICE_BY_PATTERN = {
    r'extension ".*" is not available|could not open extension control file': _EXTENSION_ADVICE,
    r'type "(.*\.)?(vector|halfvec|sparsevec|geometry|geography)" does not exist'
    r'|schema "(partman|cron)" does not exist': (
        f"This comes from an extension, so add its CREATE EXTENSION first. {_EXTENSION_ADVICE}"
    ),
    r"function (.*\.)?uuidv[47]\(.* does not exist": _VERSION_ADVICE,
    r'(schema "|relation "|function )(auth|extensions|storage|vault)["\.].* does not exist': (
        "If this is one of Supabase's schemas, the dump must include it (pg_dump -n public -n auth "
        "-n extensions), or the set-up must first define what the dump uses, such as auth.users "
        "and auth.uid(). The temporary database starts empty, even with --dsn. For a server with "
        f"Supabase's extensions, {_OTHER_SERVER}."
    ),
}
"""For errors that mean that the schema needs a different server, and not different SQL."""


def find_advice(sql: str, error: StatementResult) -> str:
    """Return what to do about the server's `error` for `sql`, or an empty string."""
    for pattern, advice in _SERVER_ADVICE_BY_PATTERN.items():
        if re.search(pattern, error.message):
            return advice
    if error.sqlstate not in (_SYNTAX_ERROR, _UNDEFINED_PARAMETER):
        return ""
    code = mask_literals(sql)
    if error.sqlstate == _UNDEFINED_PARAMETER or _PLACEHOLDER.search(code):
        return "A race file has no placeholders. Write the value itself, or a :variable."
    if re.match(r"(if|elsif|else|end\s+if)\b", code, re.IGNORECASE):
        return "Outside a function, branch with \\if :variable, \\else and \\endif."
    line_start = code.rfind("\n", 0, error.position or 0) + 1
    if line_start and _STATEMENT_START.match(code, line_start):
        return "If a new statement begins on this line, end the one above with a semicolon."
    return ""


def build_unknown_name_error(
    location: SourceLocation, noun: str, name: str, choices: Sequence[str]
) -> Mistake:
    """Report that `name` is no known `noun`, and suggest the closest of `choices`."""
    closest = get_close_matches(name, choices, n=1)
    advice = f"Did you mean {closest[0]}?" if closest else f"There are {', '.join(choices)}."
    return Mistake(location, f'There is no {noun} "{name}". {advice}')
