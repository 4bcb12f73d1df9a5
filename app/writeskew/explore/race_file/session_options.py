"""Parse the name and the options in a session's heading."""

import re
from typing import Any

from writeskew.errors import Mistake
from writeskew.explore.race_file.advice import build_unknown_name_error
from writeskew.trace.source_location import SourceLocation

_ERROR_OPTIONS = ("retry", "allow", "catch")
_OPTIONS = ("copies", *_ERROR_OPTIONS, "crashes", "max_stall")
_SQLSTATE = re.compile(r"[0-9A-Z]{5}")
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)([a-z]*)")
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def parse_session_heading(heading: str, location: SourceLocation) -> tuple[str, dict[str, Any]]:
    """Return the session's name, and the options in `heading` as fields of a SessionScript."""
    heading = re.sub(r"\s*([=,])\s*", r"\1", heading)
    heading = re.sub(r"(?i)(max_stall=['\"]?[0-9.]+)\s+(?=[a-z]+['\"]?(\s|$))", r"\1", heading)
    name, *options = heading.split() or [""]
    if not name or "=" in name:
        raise Mistake(location, "A session needs a name, as in `-- @session refund copies=2`.")
    fields: dict[str, Any] = {}
    sqlstates = dict.fromkeys(_ERROR_OPTIONS, frozenset[str]())
    for index, option in enumerate(options):
        key, separator, value = option.lower().partition("=")
        if key not in _OPTIONS:
            raise build_unknown_name_error(location, "option", key, _OPTIONS)
        if not separator:
            example = f"{key}={''.join(options[index + 1 : index + 2]) or 'VALUE'}"
            raise Mistake(location, f"{key} needs an = and a value. Write {example}.")
        if key == "max_stall":
            fields["max_stall_seconds"] = _parse_duration(key, value, location)
        elif key in sqlstates:
            sqlstates[key] |= _parse_sqlstates(key, value, location, sqlstates)
        else:
            fields[key] = _parse_count(key, value, 1 if key == "copies" else 0, location)
    return name, fields | sqlstates


def _parse_count(key: str, text: str, minimum: int, location: SourceLocation) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < minimum:
        raise Mistake(location, f'{key} takes a whole number from {minimum}, and got "{text}".')
    return int(text)


def _parse_duration(key: str, text: str, location: SourceLocation) -> float:
    """Return the seconds in `text`, a number with an optional unit."""
    match = _DURATION.fullmatch(text.strip("'\""))
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise Mistake(
            location, f'{key} takes a duration, such as 500ms, 30s, 5min or 2h, and got "{text}".'
        )
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _parse_sqlstates(
    key: str, text: str, location: SourceLocation, sqlstates_by_option: dict[str, frozenset[str]]
) -> set[str]:
    """Return the codes in `text`. No code may be under both `catch` and another option."""
    codes = set(text.upper().removesuffix(",").split(","))
    for code in sorted(codes):
        if not _SQLSTATE.fullmatch(code):
            raise Mistake(
                location,
                f'{key} takes SQLSTATEs, such as 40001 or 23505, and got "{code.lower()}".',
            )
        others = {
            other for other, other_codes in sqlstates_by_option.items() if code in other_codes
        } - {key}
        if others and "catch" in {key, *others}:
            raise Mistake(location, f"{code} cannot be listed under both {min(others)} and {key}.")
    return codes
