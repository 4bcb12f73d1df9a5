"""Find a syntax error in any branch of a session, even one that no execution takes.

The server parses the statements, because libpg_query's grammar may be older or newer than its own.
"""

from writeskew.errors import Mistake
from writeskew.explore.race_file.advice import find_advice
from writeskew.explore.race_file.parser import RaceFile
from writeskew.explore.race_file.psql_interpreter import SYNTAX_ERROR, iter_source_statements
from writeskew.postgres.connection import Connection

_ABORTING_PREFIX = "SELECT 1 / 0; "
"""The server parses the whole of a query first, and then stops at this statement's error."""


def check_syntax(race: RaceFile, connection: Connection) -> None:
    """Check each statement of `race` up to its first variable, which may hold any text."""
    for session in race.sessions:
        for statement in iter_source_statements(session.tokens):
            sql = statement.sql[: statement.literal_prefix_length]
            connection.send(_ABORTING_PREFIX + sql)
            result = connection.wait()
            if result.sqlstate != SYNTAX_ERROR or not result.position:
                continue
            position = result.position - len(_ABORTING_PREFIX)
            if statement.literal_prefix_length is None or _is_before_last_words(sql, position):
                error = result._replace(position=position)
                raise Mistake.from_error(statement.location, sql, error, find_advice(sql, error))


def _is_before_last_words(sql: str, position: int) -> bool:
    """Ignore the last two words of `sql`, whose meaning can depend on the text after them."""
    return len(sql[position - 1 :].split()) > 2
