from textwrap import dedent
from unittest.mock import patch

import pytest

from writeskew.explore.race_file.parser import parse_race_file
from writeskew.explore.race_file.runner import Server, explore_file
from writeskew.explore.repairs import suggest
from writeskew.explore.runtime.options import ExploreOptions, Limits

SEARCH_LIMITS = Limits(max_seconds=1_000)
"""Large enough that the speed of the machine decides nothing."""


@pytest.fixture(scope="session")
def suggest_fixes(postgres_dsn):
    """Return a function of a race file's text, and of ExploreOptions for the search for fixes.

    Each fix costs several explorations, so a test gets only the first unless it sets `max_fixes`.
    """

    def find_fixes(text, path=None, dsn=postgres_dsn, limits=SEARCH_LIMITS, max_fixes=1, **options):
        race, server = parse_race_file(dedent(text), "test.race.sql", path), Server(dsn)
        result = explore_file(race, server, ExploreOptions(SEARCH_LIMITS, **options)).result
        with patch("writeskew.explore.repairs.suggest.MAX_FIXES", max_fixes):
            return suggest.suggest_fixes(race, result, server, ExploreOptions(limits, **options))

    return find_fixes
