"""The readings of the clock that no edit can redirect, and that a stall therefore does not move."""

import re
from collections.abc import Iterator

from writeskew.sql.interval_evaluator import DAY_SECONDS
from writeskew.sql.query_rewrite import CLOCK_KEYWORD_TYPES
from writeskew.sql.tokens import find_keyword, get_keyword, scan_tokens

_CANDIDATE = re.compile(r"'(now|today|tomorrow|yesterday)'|\bage\b", re.IGNORECASE)


def iter_unshifted_readings(sql: str) -> Iterator[tuple[str, float]]:
    """Yield the text of each in `sql`, with the seconds of a stall that must change its value."""
    tokens = scan_tokens(sql) if _CANDIDATE.search(sql) else []
    for index, token in enumerate(tokens):
        following = get_keyword(tokens, index + 1)
        if token.identifier == "age" and following == "(":
            if get_keyword(tokens, find_keyword(tokens, [",", ")"], index + 2)) == ")":
                yield "age() with one argument", DAY_SECONDS
        elif token.text.startswith("'") and _CANDIDATE.fullmatch(token.text):
            is_cast = following == "::"
            if token.text.lower() == "'now'":
                yield from [(token.text, 0.0)] * (not is_cast)
            elif not is_cast or get_keyword(tokens, index + 2) in CLOCK_KEYWORD_TYPES.values():
                yield token.text, DAY_SECONDS
