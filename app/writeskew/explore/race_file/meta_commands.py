"""The syntax of psql's backslash commands and variables: names, arguments and quoting."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from writeskew.errors import Mistake
from writeskew.sql.lexer import ScriptToken, TokenKind
from writeskew.sql.scanner import VARIABLE_PATTERN

SEND_COMMANDS = ("g", "gx", "gset")
QUIT_COMMANDS = ("q", "quit")
INCLUDE_COMMANDS = ("i", "include")
RELATIVE_INCLUDE_COMMANDS = ("ir", "include_relative")

BRANCH_COMMANDS = ("if", "elif", "else", "endif")
_IGNORED_COMMANDS = (
    *("echo", "qecho", "warn", "pset", "timing", "x", "t", "a"),
    *("restrict", "unrestrict"),  # pg_dump writes these.
)
_SUPPORTED_COMMANDS = {
    *SEND_COMMANDS,
    *QUIT_COMMANDS,
    *BRANCH_COMMANDS,
    *_IGNORED_COMMANDS,
    "set",
    "unset",
}

_ARGUMENT_PART = re.compile(rf"""'(?:[^'\\]|\\.|'')*'|"[^"]*"|{VARIABLE_PATTERN}|\S""")
_ARGUMENT = re.compile(rf"(?:{_ARGUMENT_PART.pattern})+")
_ESCAPE = re.compile(rb"''|\\(?:([0-7]{1,3})|x([0-9A-Fa-f]{1,2})|(.))")
_ESCAPED_LETTERS = {b"n": b"\n", b"t": b"\t", b"b": b"\b", b"r": b"\r", b"f": b"\f"}

_BOOLEANS = {
    **{word[:end]: True for word in ("true", "yes") for end in range(1, len(word) + 1)},
    **{word[:end]: False for word in ("false", "no") for end in range(1, len(word) + 1)},
    "on": True,
    "1": True,
    "of": False,
    "off": False,
    "0": False,
}


@lru_cache(maxsize=1024)
def split_command(command: str) -> tuple[str, tuple[str, ...]]:
    """Return the name of `command`, and its unexpanded arguments without a trailing comment."""
    name, *arguments = _ARGUMENT.findall(command)
    comments = [index for index, argument in enumerate(arguments) if argument.startswith("--")]
    return name[1:].lower(), tuple(arguments[: min(comments, default=None)])


def get_command_name(token: ScriptToken) -> str:
    """Return the command's name, or an empty string if `token` is not a command."""
    return split_command(token.text)[0] if token.kind is TokenKind.COMMAND else ""


def expand_arguments(token: ScriptToken, variables: Mapping[str, str]) -> list[str]:
    def expand_part(part: re.Match[str]) -> str:
        text = part[0]
        if text in ("'", '"', "`"):
            cause = "A race file runs no program." if text == "`" else "A quote is never closed."
            raise Mistake(token.location, cause)
        if text.startswith("'"):
            before_nul, *_ = _ESCAPE.sub(_decode_escape, text[1:-1].encode()).split(b"\0")
            return before_nul.decode(errors="replace")
        expanded = expand_variable(text, variables) if text.startswith(":") else None
        return text if expanded is None else expanded

    return [_ARGUMENT_PART.sub(expand_part, argument) for argument in split_command(token.text)[1]]


def get_variable_name(reference: str) -> str:
    return reference.strip(":'\"{?}")


def expand_variable(reference: str, variables: Mapping[str, str]) -> str | None:
    """Expand :name, :'name', :"name" or :{?name}. Return None if psql leaves it unchanged."""
    value = variables.get(get_variable_name(reference))
    if reference.startswith(":{"):
        return "FALSE" if value is None else "TRUE"
    if value is None:
        return None
    if reference.startswith(':"'):
        return '"' + value.replace('"', '""') + '"'
    if reference.startswith(":'"):
        literal = "'" + value.replace("'", "''").replace("\\", "\\\\") + "'"
        return f" E{literal}" if "\\" in value else literal
    return value


def parse_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def check_commands(tokens: Sequence[ScriptToken]) -> None:
    """Raise Mistake for an unknown command or an unbalanced branch, even in unreachable code."""
    open_ifs: list[tuple[ScriptToken, str]] = []  # Each with the last of its commands so far.
    for token in tokens:
        if token.kind is not TokenKind.COMMAND:
            continue
        name = get_command_name(token)
        if name not in _SUPPORTED_COMMANDS:
            raise Mistake(token.location, _describe_unsupported_command(name))
        expand_arguments(token, {})
        if name == "if":
            open_ifs.append((token, name))
        elif name in BRANCH_COMMANDS:
            if not open_ifs:
                raise Mistake(token.location, f"This \\{name} has no \\if before it.")
            opening, last = open_ifs.pop()
            if name != "endif" and last == "else":
                raise Mistake(token.location, f"This \\{name} comes after an \\else.")
            if name != "endif":
                open_ifs.append((opening, name))
    if open_ifs:
        raise Mistake(
            open_ifs[-1][0].location,
            "This \\if has no \\endif in its section. Add one after the branch.",
        )


def _describe_unsupported_command(name: str) -> str:
    if name.removesuffix(";") in _SUPPORTED_COMMANDS:
        return f"A backslash command takes no semicolon: write \\{name[:-1]}."
    if name in ("c", "connect"):
        return "A race runs in a database of its own. Make a dump without --create."
    if name.startswith(";"):
        return "A race file sends one statement at a time. Write ; and not \\;."
    return (
        f"A race file cannot use \\{name}. It has \\gset, \\set, \\unset, \\if, \\elif, \\else, "
        "\\endif, \\quit, \\i and \\ir."
    )


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = escape.groups()
    if octal or hexadecimal:
        return bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)])
    return _ESCAPED_LETTERS.get(letter, letter) if letter else b"'"
