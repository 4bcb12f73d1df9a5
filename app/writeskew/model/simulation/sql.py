"""The SQL of a workload for a real server: tables, seed rows and statement parameters.

Every value is a number or a constant of this module. No text from a request reaches a statement.

The server may be the user's, and a pooler may run each transaction on a shared backend. So every
statement passes through `qualify_names`, and every setting is local to its transaction.
"""

import re
from collections.abc import Mapping

from writeskew.model.guards import sql_templates
from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.tables import SLOT_CHECK
from writeskew.model.guards.triggers import FUNCTION_NAMES
from writeskew.model.scenario import Scenario
from writeskew.model.simulation.run import Run
from writeskew.model.simulation.workload import ScenarioWorkload

MONTH = "DATE '2027-01-01'"

FIRST_READS_TABLE = "first_reads"
"""The table in which a script stores the row versions that each run's first read returned."""

_TABLES = [name for race in RACES.values() for name in race.table_columns]
_OWN_NAMES = [*_TABLES, *FUNCTION_NAMES, FIRST_READS_TABLE]
# A placeholder, a quoted alias and a name that already has its schema are left as they are.
_OWN_NAME = re.compile(rf"""(?<![:".])\b({"|".join(_OWN_NAMES)})\b""")

_SETTINGS = {
    # An unqualified name is then an error, and never resolves to one of the user's tables.
    "search_path": "''",
    # A server's own defaults would end a wait early.
    "statement_timeout": 0,
    "lock_timeout": 0,
    "idle_in_transaction_session_timeout": 0,
}

# SIREAD locks cover index pages, so customers must be on different pages, as most are in a large
# table. At fillfactor 10 a page holds 29 entries, and each customer has more earlier credits than
# that. In a heap table, the free space makes each UPDATE a HOT update, which adds no index entry.
_LOW_FILLFACTOR = "WITH (fillfactor = 10)"
_EARLIER_MONTHS = 40

_SEED_SQL = {
    "customers": "SELECT generate_series(1, :customers)",
    "credits": "(customer_id, month, slot) "
    "SELECT customer, :month - age * interval '1 month', 1 "
    f"FROM unnest(ARRAY[:racing]) customer, generate_series(1, {_EARLIER_MONTHS}) age "
    "UNION ALL SELECT customer, :month, slot "
    "FROM generate_series(1, :customers) customer, generate_series(1, :existing) slot",
    "quotas": "SELECT generate_series(1, :customers), :month, :existing",
    "operations": "VALUES (:operation, 'absent', :initial_version)",
}


def qualify_names(sql: str, schema: str) -> str:
    """Qualify each of our tables and functions in `sql` with `schema`, in function bodies too."""
    return _OWN_NAME.sub(rf"{schema}.\1", sql)


def build_begin_sql(program: GuardProgram, **timers_ms: int) -> str:
    """Build a BEGIN whose settings force index scans, as on tables of production size."""
    return f"{program.begin_sql};\n{_build_set_local_sql(enable_seqscan='off', **timers_ms)}"


def build_standalone_sql(sql: str, **timers_ms: int) -> str:
    """Wrap `sql` for use outside a run's transaction. One query is then one transaction."""
    settings = _build_set_local_sql(**timers_ms)
    return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}; {sql}"


def _build_set_local_sql(**settings: int | str) -> str:
    return ";\n".join(
        f"SET LOCAL {name} = {value}" for name, value in (_SETTINGS | settings).items()
    )


def build_setup_sql(workload: ScenarioWorkload, lock_space: int) -> list[str]:
    """List the SQL for the tables of `workload`, their seed rows, and then the constraints."""
    tables = build_table_definitions(workload)
    lines = [
        sql if name == "credits" else f"{sql} {_LOW_FILLFACTOR}" for name, sql in tables.items()
    ]
    lines += [f"INSERT INTO {name} {_SEED_SQL[name]}" for name in tables if name in _SEED_SQL]
    lines += [
        f"{index} {_LOW_FILLFACTOR}"
        for index in workload.scenario.race.build_indexes_sql(workload.context)
    ]
    # A scenario may start over the limit, and those credits stay.
    rules = sql_templates.build_constraints_sql(workload.context)
    lines += [f"{rule} NOT VALID" if rule == SLOT_CHECK else rule for rule in rules]
    racing_customers = sorted({run.customer for run in workload.all_runs})
    values = get_scenario_parameters(workload.scenario, lock_space)
    values |= {
        "customers": workload.customer_count,
        "racing": ", ".join(map(str, racing_customers)),
    }
    return [bind_parameters(line, values) for line in lines]


def build_table_definitions(workload: ScenarioWorkload) -> dict[str, str]:
    """Map each table that `workload` uses to its CREATE TABLE statement."""
    return sql_templates.build_tables_sql(workload.programs, workload.context)


def get_scenario_parameters(scenario: Scenario, lock_space: int) -> dict[str, int | str]:
    """Return the parameters common to all runs. `lock_space` is each advisory lock's first key."""
    return {
        "month": MONTH,
        "limit": scenario.limit,
        "existing": scenario.existing_credits,
        "initial_version": scenario.initial_version,
        "operation": 1,
        "lock_space": lock_space,
    }


def get_run_parameters(scenario: Scenario, run: Run) -> dict[str, int | str]:
    """Return the parameters of `run`, except `row_versions`, which only a server can supply."""
    keys = {
        "none": "NULL",
        "stable": f"'request-{run.key}'",
        "per_retry": f"'run-{run.number}-attempt-{run.attempts}'",
    }
    return {
        "customer": run.customer,
        "version": run.version,
        "slot": run.last_count + 1,
        "key": keys[scenario.idempotency_key],
    }


def build_final_count_sql(workload: ScenarioWorkload) -> str:
    """Build the query for the metric that the invariant bounds, aliased to the metric's name."""
    scenario = workload.scenario
    count = bind_parameters(scenario.race.count_sql, {"month": MONTH, "customer": "customer"})
    return (
        f'SELECT max(({count})) AS "{scenario.race.count_metric}" '
        f"FROM generate_series(1, {workload.customer_count}) customer"
    )


def bind_parameters(sql: str, values: Mapping[str, int | str]) -> str:
    """Substitute `values` into `sql`. String values must already be SQL literals."""
    return sql_templates.PLACEHOLDER.sub(lambda match: str(values[match[1]]), sql)
