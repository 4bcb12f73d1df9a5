"""Locale names. A server that lacks a locale in libc can usually provide it through ICU."""

import re

from writeskew.postgres import OperationalError

DEFAULT_LOCALE = "en_US.UTF-8"
"""The locale of most production servers. Under C, case folding and sort order would differ."""

_LANGUAGE_LOCALE = re.compile(r"([a-z]{2,3}([_-][a-z0-9]+)*)(\.utf-?8)?", re.IGNORECASE)


def check_locale_name(locale: str) -> None:
    """Raise OperationalError unless `locale` is safe in an SQL string and a command line."""
    if not re.fullmatch(r"[\w.@-]+", locale, re.ASCII):
        raise OperationalError(
            f"{locale!r} is not a locale name. Give one such as de_DE.UTF-8, sv-SE or C."
        )


def to_icu_locale(locale: str) -> str | None:
    """Return the ICU language tag for `locale`, or None if it names no language."""
    match = _LANGUAGE_LOCALE.fullmatch(locale)
    return match[1].replace("_", "-") if match else None
