"""Apply the statement denylist to a race file."""

from writeskew.errors import Mistake
from writeskew.explore.race_file.parser import RaceFile
from writeskew.explore.race_file.psql_interpreter import ScriptStatement, iter_source_statements
from writeskew.sql.denylist import find_denial


def check_race_file(race: RaceFile, is_temporary: bool) -> None:
    """Check `race` before anything runs. Text from variables is checked when it is sent."""
    for statement in iter_source_statements(race.setup):
        check_statement(statement, may_change_roles=is_temporary)
    for session in race.sessions:
        for statement in iter_source_statements(session.tokens):
            check_statement(statement, may_change_roles=False)


def check_statement(statement: ScriptStatement, may_change_roles: bool) -> None:
    """Raise Mistake if `statement` is on the denylist."""
    if denial := find_denial(statement.sql, may_change_roles=may_change_roles):
        raise Mistake(statement.location, denial)
