r"""Escape the closing braces in SQL, since isolationtester ends a block at the first one.

A brace can occur only in a string, a quoted name or a comment. The first two have an escape:

    '{1,2}'  becomes  E'{1,2\175'        $${}$$  becomes  E'{\175'        "a}"  becomes  U&"a\007D"
"""

import re

from writeskew.render.script_steps import UnscriptableError
from writeskew.sql.scanner import Lexeme, LexemeKind, read_lexeme

_CONTINUATION = re.compile(r"[ \t\f]*(?:--[^\n\r]*)?[\n\r](?:\s|--[^\n\r]*[\n\r])*(?=')")
"""A string continues in a second pair of quotes if a line break separates the two."""
_PREFIXED_QUOTE = re.compile(r"""(?<=\b[BNX])'|(?<=\bU&)['"]""", re.IGNORECASE)
_OCTAL_ESCAPE, _UNICODE_ESCAPE = r"\175", r"\007D"


def escape_closing_braces(sql: str) -> str:
    """Return SQL that is equivalent to `sql` and has no closing brace."""
    if "}" not in sql:
        return sql
    fragments, position = [], 0
    while position < len(sql):
        lexeme = _read_continued_lexeme(sql, position)
        fragments.append(_escape_lexeme(lexeme, sql) if "}" in lexeme.text else lexeme.text)
        position = lexeme.end
    return "".join(fragments)


def _read_continued_lexeme(sql: str, start: int) -> Lexeme:
    lexeme = read_lexeme(sql, start, False, "the query")
    is_quoted = lexeme.kind is LexemeKind.STRING and lexeme.text.endswith("'")
    while is_quoted and (gap := _CONTINUATION.match(sql, lexeme.end)):
        lexeme = lexeme._replace(
            text=sql[start : read_lexeme(sql, gap.end(), False, "the query").end]
        )
    return lexeme


def _escape_lexeme(lexeme: Lexeme, sql: str) -> str:
    """Escape `lexeme` of `sql`. A space separates a new prefix from a name, as in jsonb'{}'."""
    kind, text, start = lexeme
    if kind is LexemeKind.COMMENT:
        return text.replace("}", ")")
    if not _PREFIXED_QUOTE.match(sql, start):
        match text[0]:
            case "E" | "e":
                return re.sub(
                    r"\\?}|(\\.)", lambda escape: escape[1] or _OCTAL_ESCAPE, text, flags=re.DOTALL
                )
            case "'":
                return " E" + _escape_string(text, _OCTAL_ESCAPE)
            case "$":
                tag_length = text.index("$", 1) + 1
                body = text[tag_length:-tag_length].replace("'", "''")
                return f" E'{_escape_string(body, _OCTAL_ESCAPE)}'"
            case '"':
                return " U&" + _escape_string(text, _UNICODE_ESCAPE)
    raise UnscriptableError(
        f"isolationtester ends a statement at its first closing brace, and the one in {text!r} "
        "cannot be written another way. Use a plain string there, or ask for the psql script."
    )


def _escape_string(text: str, brace_escape: str) -> str:
    return text.replace("\\", "\\\\").replace("}", brace_escape)
