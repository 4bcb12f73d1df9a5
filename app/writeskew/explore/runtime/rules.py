"""The rules, evaluated on a connection of their own, which sees only what is committed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.dependence.profile import StatementProfile
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.program import MAX_RESULT_ROWS
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.change_log import TableChange
from writeskew.postgres.connection import format_array
from writeskew.sql.rewrite import instrument_statement
from writeskew.trace.exploration_result import RuleKind, RuleViolation, StopReason
from writeskew.trace.exploration_summary import format_rule_value
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_result import StatementResult

READ_ONLY_SQL_TRANSACTION = "25006"
MAX_TABLES_SHOWN = 6

_TABLES_READ = """
SELECT oid, oid::regclass AS name FROM pg_class WHERE relkind IN ('r', 'm') AND oid IN
    (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
AND relnamespace <> 'pg_catalog'::regnamespace ORDER BY oid
"""
_READ_ONLY_PREFIX = "SET TRANSACTION READ ONLY, ISOLATION LEVEL READ COMMITTED; "
_SYNTAX_OR_ACCESS_CLASS = "42"


class Rule(NamedTuple):
    kind: RuleKind
    sql: str
    title: str = ""
    location: SourceLocation | None = None
    function: Callable[[], StatementResult | None] | None = None
    """It answers in place of the server, as `RuleChecker.evaluate` does. `sql` is only shown."""

    @property
    def error_location(self) -> SourceLocation:
        return self.location or SourceLocation(f"the {self.kind} rule")

    def create_violation(self, result: StatementResult) -> RuleViolation:
        return RuleViolation(
            self.kind, self.sql, result, self.title, self.location, bool(self.function)
        )


class RuleChecker:
    def __init__(self, environment: Environment, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self._environment = environment
        self._connection = environment.rule_connection
        self._profiles = {
            rule: environment.workload.get_profile(rule.sql, is_rule=True)
            for rule in rules
            if not rule.function
        }

    def get_rules(self, kind: RuleKind) -> list[Rule]:
        return [rule for rule in self.rules if rule.kind is kind]

    def find_invariant_relations(self) -> set[int] | None:
        """Return the relations that the invariants read, or None if they may read any."""
        profiles = [self._profiles.get(rule) for rule in self.get_rules(RuleKind.INVARIANT)]
        if any(profile is None or profile.is_opaque for profile in profiles):
            return None
        return _collect_relations(filter(None, profiles))

    def find_violated_relations(self, violation: RuleViolation) -> set[int]:
        """Return the relations that the rule of `violation` is known to read."""
        profiles = self._profiles.items()
        return _collect_relations(each for rule, each in profiles if rule.sql == violation.sql)

    def check_initial_state(self) -> None:
        """Raise Mistake for a rule that cannot be evaluated, or is violated before any step."""
        for rule in self.rules:
            if rule.function and rule.kind is not RuleKind.INVARIANT:
                continue  # It may need what the sessions return.
            result = self.evaluate(rule)
            assert result
            if rule.kind is RuleKind.FINALLY:
                is_true(rule, result)
            elif rule.kind is RuleKind.INVARIANT and result.sqlstate:
                raise Mistake.from_error(rule.error_location, rule.sql, result)
            elif rule.kind is RuleKind.INVARIANT and not is_true(rule, result):
                advice = "A rule for the end alone is a @finally."
                if result.rows == ((None,),):
                    advice = (
                        "An aggregate of no rows is NULL: write coalesce(sum(...), 0) or the like."
                    )
                raise Mistake(
                    rule.error_location,
                    f"This invariant is not true of the starting rows: it gives "
                    f"{format_rule_value(result)}. {advice}",
                )

    def evaluate(
        self, rule: Rule, is_session_pid: Callable[[int], bool] = lambda pid: False
    ) -> StatementResult | None:
        """Return None if a session has locked a table that `rule` reads."""
        if rule.function:
            return rule.function()
        connection, monitor = self._connection, self._environment.monitor
        seconds = self._environment.budget.limits.step_seconds
        sql = instrument_statement(rule.sql, shifts_clock=True)
        connection.send(_READ_ONLY_PREFIX + sql)
        try:
            results, _ = monitor.wait_until_quiescent([connection], is_session_pid, seconds)
        except QueryTimeoutError:
            monitor.cancel([connection.pid])
            connection.wait()
            message = (
                f"The query of the rule at {rule.error_location} did not end within {seconds:g} s."
            )
            raise SearchAbortedError(StopReason.STEP_TIMEOUT, message) from None
        result = results.get(connection)
        if not isinstance(result, StatementResult):
            monitor.cancel([connection.pid])
            connection.wait()
            return None
        if result.position:
            position = result.position - len(_READ_ONLY_PREFIX) if sql == rule.sql else None
            result = result._replace(position=position)
        if (result.sqlstate or "").startswith((_SYNTAX_OR_ACCESS_CLASS, READ_ONLY_SQL_TRANSACTION)):
            raise Mistake.from_error(rule.error_location, rule.sql, result)
        return result

    def read_tables(self, violation: RuleViolation) -> dict[str, StatementResult]:
        """Return the rows that the rule of `violation` reads: of a large table, changed first."""
        if violation.is_function:
            return {}
        connection, changes = self._connection, self._environment.restorer.read_changes()
        connection.send(f"BEGIN READ ONLY; {violation.sql}")
        has_failed = connection.wait(self._environment.budget.limits.step_seconds).sqlstate
        relations = () if has_failed else connection.run(_TABLES_READ)
        tables = {
            str(name): self._read_rows(str(name), int(str(oid)), changes)
            for oid, name in relations[:MAX_TABLES_SHOWN]
        }
        connection.run("ROLLBACK")
        return tables

    def _read_rows(
        self, table: str, oid: int, changes: Mapping[int, TableChange]
    ) -> StatementResult:
        ((count,),) = self._connection.run(f"SELECT count(*) FROM ONLY {table}")
        row_count, order = int(str(count)), "ctid"
        if oid in changes and row_count > MAX_RESULT_ROWS:
            ctids = format_array(version.ctid for version in changes[oid].added)
            order = f"ctid = ANY ('{ctids}'::tid[]) DESC, ctid"
        self._connection.send(
            f"SELECT * FROM ONLY {table} ORDER BY {order} LIMIT {MAX_RESULT_ROWS}"
        )
        return self._connection.wait()._replace(row_count=row_count)


def _collect_relations(profiles: Iterable[StatementProfile]) -> set[int]:
    parts = (part for profile in profiles for part in profile.iter_parts())
    return {read.relation for part in parts for read in part.reads}


def is_true(rule: Rule, result: StatementResult) -> bool:
    """NULL, no row and an error are not true. Raise Mistake for anything but one boolean."""
    if result.sqlstate:
        return False
    if len(result.columns) != 1 or len(result.rows) > 1:
        raise Mistake(
            rule.error_location,
            f"A rule gives one value, and this gives {len(result.rows)} by {len(result.columns)} "
            "(rows by columns). Join conditions with AND, and rows with bool_and().",
        )
    value = result.rows[0][0] if result.rows else None
    if value not in ("t", "f", None):
        raise Mistake(rule.error_location, f"A rule gives true or false, and this gives {value!r}.")
    return value == "t"
