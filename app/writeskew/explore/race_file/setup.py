"""Run a race file's @setup, which may include a whole pg_dump from another server."""

from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.race_file.denylist import check_statement
from writeskew.explore.race_file.dump_compatibility import is_ignorable_error, rewrite_statement
from writeskew.explore.race_file.parser import RaceFile
from writeskew.explore.race_file.psql_interpreter import PsqlInterpreter
from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.connection import Connection
from writeskew.postgres.statistics import analyze_tables


class Setup(NamedTuple):
    statements: list[str]
    """The statements that succeeded, as sent. A COPY includes its data, in psql's syntax."""
    variables: dict[str, str]


def run_setup(race: RaceFile, connection: Connection, seconds: float, is_temporary: bool) -> Setup:
    """Run the set-up of `race`, and analyze its tables. `seconds` is each statement's timeout."""
    psql = PsqlInterpreter(race.setup, {})
    executed: list[str] = []
    transaction_start = None
    for statement in psql.iter_statements():
        check_statement(statement, may_change_roles=is_temporary)
        sql, rows = rewrite_statement(statement.sql, connection), statement.copy_rows
        if sql is None:
            continue
        transaction_start = transaction_start if connection.in_transaction else statement
        connection.send(sql, rows)
        try:
            result = psql.apply_result(statement, connection.wait(seconds, max_rows=2))
        except QueryTimeoutError:
            raise Mistake(statement.location, f"This did not end within {seconds:g} s.") from None
        if not result.sqlstate:
            executed.append(sql if rows is None else f"{sql};\n{rows}\\.")
        elif connection.in_transaction or not is_ignorable_error(sql, result.sqlstate):
            raise psql.build_input_error(statement, result)
    if transaction_start and connection.in_transaction:
        cause = "The set-up ends inside the transaction that begins here. Add COMMIT."
        raise Mistake(transaction_start.location, cause)
    connection.run("RESET SESSION AUTHORIZATION; RESET ROLE")  # Only an owner may analyze a table.
    analyze_tables(connection, seconds)
    return Setup(executed, psql.variables)
