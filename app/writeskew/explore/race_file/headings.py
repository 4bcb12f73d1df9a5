"""Recognize section headings, and reject comments that are evidently mistyped headings.

Under a mistyped heading, a rule would silently become the last statement of a session, and the race
would be `safe` with nothing to check.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import takewhile
lazy from difflib import get_close_matches

from writeskew.errors import Mistake
from writeskew.sql.lexer import Comment, ScriptToken, TokenKind
from writeskew.trace.exploration_result import RuleKind
from writeskew.trace.verdict import Verdict

SECTION_NAMES = ("setup", "session", *RuleKind, "expect")

_HEADING = re.compile(r"--\s*@(.*)")
_MARKED_NAME = re.compile(r"^[-\s*/#=!>+]*[@\N{FULLWIDTH COMMERCIAL AT}]\s*(\w+)", re.MULTILINE)
_UNMARKED_NAME = re.compile(r"\W*(?P<name>\w+)(?P<colon>\s*:)?(?P<rest>.*?)\W*", re.DOTALL)
_SESSION_ARGUMENTS = re.compile(r"\s+[\w-]+(\s+\w+\s*=\s*[\w,.]+)*")
_QUERY = re.compile(r"\(|(select|with|table|values)\b", re.IGNORECASE)
_NOT_A_SESSION_START = re.compile(r"(create|alter|comment|copy|commit|rollback|end)\b", re.I)


def is_heading(comment: Comment, is_included: bool) -> bool:
    """Accept a misspelled name too, except in an included file, where other tools may use an @."""
    match = _HEADING.match(comment.text)
    if not match:
        return False
    return split_heading(match[1])[0] in SECTION_NAMES or (comment.begins_line and not is_included)


def split_heading(heading: str) -> tuple[str, str]:
    """Return the section name in `heading`, and the rest of the line up to any comment."""
    name, *_ = re.split(r"\W", heading.strip(), maxsplit=1)
    rest = heading.strip().removeprefix(name).removeprefix(":")
    return name.lower(), rest.partition(" --")[0].strip()


def check_comments(comments: Sequence[Comment], tokens: Sequence[ScriptToken]) -> None:
    """Raise Mistake for the first of a file's `comments` that is a mistyped heading."""
    headings = (token for token in tokens if token.kind is TokenKind.SECTION)
    has_rule = any(split_heading(heading.text)[0] in RuleKind for heading in headings)
    for comment in comments:
        marked_name, unmarked = _find_marked_name(comment), _UNMARKED_NAME.fullmatch(comment.text)
        if not (marked_name or (unmarked and unmarked["name"].lower() in SECTION_NAMES)):
            continue
        index = bisect_left(tokens, comment.start, key=lambda token: token.start)
        body = list(takewhile(lambda token: token.kind is not TokenKind.SECTION, tokens[index:]))
        if marked_name:
            # With no statement below it, the whole section has been commented out.
            is_disabled = re.match(r"(--|/\*).*?\s--", comment.text, re.DOTALL)
            name = marked_name if body or (marked_name == "expect" and not is_disabled) else None
        else:
            assert unmarked
            previous = tokens[index - 1] if index else None
            is_mistyped = comment.begins_line and _is_missing_marker(
                unmarked, previous, body, has_rule
            )
            name = unmarked["name"].lower() if is_mistyped else None
        if name:
            raise Mistake(
                comment.location,
                f"This comment looks like a section heading. Write `-- @{name}` to begin a "
                "section, or reword the comment.",
            )


def _find_marked_name(comment: Comment) -> str | None:
    for word in _MARKED_NAME.findall(comment.text):
        if names := get_close_matches(word.lower(), SECTION_NAMES, n=1, cutoff=0.85):
            return str(names[0])
    return None


def _is_missing_marker(
    comment: re.Match[str], previous: ScriptToken | None, body: list[ScriptToken], has_rule: bool
) -> bool:
    """Tell a heading without its @ from prose, by the `previous` token and the `body` below it."""
    name, rest = comment["name"].lower(), comment["rest"]
    if name == "expect":
        return rest.strip().lower() in Verdict
    if not body or not previous or previous.kind in (TokenKind.SECTION, TokenKind.SQL):
        return False
    if name == "session":
        has_arguments = _SESSION_ARGUMENTS.fullmatch(rest)
        return bool(has_arguments) and not _NOT_A_SESSION_START.match(body[0].text)
    if name not in RuleKind or not _QUERY.match(body[0].text):
        return False
    # A title reads like prose, so it counts only above a last query whose result nothing uses.
    is_last_query = all(token.kind in (TokenKind.SQL, TokenKind.VARIABLE) for token in body[:-1])
    is_title = bool(comment["colon"]) or (rest.startswith(" ") and not has_rule)
    return not rest or (is_title and is_last_query and body[-1].kind is TokenKind.END)
