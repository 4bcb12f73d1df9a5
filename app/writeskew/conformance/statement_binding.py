"""Binding of a program's statements for a real server, and conversion of their results."""

from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.model.engine.state import SqlError
from writeskew.model.guards.statement import GuardStatement
from writeskew.model.simulation import sql
from writeskew.model.simulation.outcomes import OUTCOME_BY_SQLSTATE
from writeskew.model.simulation.run import Run
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.postgres.connection import QueryError
from writeskew.trace.statement_result import StatementResult


class StatementBinder:
    """Binds each statement's parameters and schema, and stores the first reads' row versions."""

    def __init__(self, workload: ScenarioWorkload, temporary_schema: TemporarySchema) -> None:
        self.scenario = workload.scenario
        self._constants = sql.get_scenario_parameters(
            workload.scenario, temporary_schema.lock_space
        )
        self._schema = temporary_schema.schema
        self._row_versions: dict[int, str] = {}

    def bind(self, template: str, run: Run) -> str:
        row_versions = {"row_versions": self._row_versions.get(run.number, "")}
        values = self._constants | sql.get_run_parameters(self.scenario, run) | row_versions
        return sql.qualify_names(sql.bind_parameters(template, values), self._schema)

    def parse_read_result(self, run: Run, result: StatementResult) -> tuple[int, int]:
        """Return the count and the row version in the `result` of a first read."""
        row = dict(zip(result.columns, map(str, result.rows[0]), strict=True))
        if "row_versions" in row:
            self._row_versions[run.number] = f"'{row['row_versions']}'::text[]"
        return self.scenario.race.parse_count(row), int(row.get("version", 0))


def require_success(result: StatementResult) -> StatementResult:
    """Return `result`, or raise SqlError for a modeled SQLSTATE and QueryError for any other."""
    if result.sqlstate in OUTCOME_BY_SQLSTATE:
        raise SqlError(result.sqlstate)
    if result.sqlstate:
        raise QueryError(result)
    return result


def to_model_result(statement: GuardStatement, result: StatementResult) -> int:
    """Convert `result` to an integer. A boolean is 1 or 0, and a missing row count is 1."""
    if statement.returns_value:
        value = str(result.rows[0][-1])
        return int({"t": "1", "f": "0"}.get(value, value))
    return 1 if result.row_count is None else result.row_count
