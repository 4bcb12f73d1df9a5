"""Installs the instrumentation in a temporary database, and restores the user's definitions."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import batched

from writeskew.explore.instrumentation.catalog import (
    CATALOG_SETTINGS,
    StoredDefinitions,
    Table,
    read_definitions,
    read_tables_without_hooks,
)
from writeskew.explore.instrumentation.clock import CLOCK_OBJECTS, CLOCK_SEQUENCES
from writeskew.explore.instrumentation.commands import (
    COMMAND_FUNCTIONS,
    format_replacement,
    get_replacement_signature,
)
from writeskew.explore.instrumentation.effects import install_effects
from writeskew.explore.instrumentation.gate import GATE_FUNCTIONS
from writeskew.explore.instrumentation.hooks import HOOK_FUNCTIONS, format_table_hooks
from writeskew.explore.instrumentation.introspection import (
    INTROSPECTION_OBJECTS,
    INTROSPECTION_VIEWS,
)
from writeskew.explore.instrumentation.notices import CommandNotice
from writeskew.postgres.connection import Connection
from writeskew.postgres.toggles import list_event_trigger_toggles, open_transaction
from writeskew.sql.plpgsql import Routine, RoutineParseError, parse_routine
from writeskew.sql.rewrite import instrument_command, instrument_expressions, instrument_routine
from writeskew.sql.tokens import quote_literal
from writeskew.trace.statement_result import Row

_OBJECTS_PER_TRANSACTION = 200
"""Each object takes entries in the server's lock table, which has a fixed size."""

_CREATE_FUNCTIONS = f"""
{GATE_FUNCTIONS} {HOOK_FUNCTIONS} {COMMAND_FUNCTIONS} {INTROSPECTION_OBJECTS} {CLOCK_OBJECTS}
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA writeskew TO PUBLIC
"""

_EXECUTE_EACH = """
DECLARE key text; ddl text; failed_keys text[];
BEGIN
    FOR key, ddl IN VALUES {values} LOOP
        BEGIN
            EXECUTE ddl;
        EXCEPTION WHEN OTHERS THEN
            failed_keys := failed_keys || key;
        END;
    END LOOP;
    PERFORM set_config('writeskew.failed_keys', coalesce(failed_keys, '{{}}')::text, true);
END
"""

# The cascade drops the hooks on the tables.
_DROP_FUNCTIONS = f"""
DO $$ BEGIN
    EXECUTE (
        SELECT format('DROP FUNCTION %s CASCADE', string_agg(oid::regprocedure::text, ', '))
        FROM pg_proc WHERE pronamespace = 'writeskew'::regnamespace AND proname <> 'record_effect'
    );
END $$;
DROP VIEW {INTROSPECTION_VIEWS} CASCADE;
DROP SEQUENCE {CLOCK_SEQUENCES}
"""


class Instrumentation:
    """The instrumentation of the database of `connection`, which must be in autocommit mode."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._original_definitions: dict[str, str] | None = None
        """The DDL that restores each rewritten object, by key. None unless installed."""
        self.routines: dict[int, Routine] = {}
        """The original routines by oid. A pause's `statement_index` refers to these."""
        self.uninstrumented_functions: dict[int, str] = {}
        """The names, by oid, of the volatile routines that lack their pauses."""
        self.uninstrumented_tables: set[int] = set()
        self._replacement_signatures: set[str] = set()

    def install(self) -> None:
        """Add the hooks to every table, and rewrite the routines and the stored expressions."""
        if self._original_definitions is not None:
            return
        install_effects(self._connection)
        catalog = read_definitions(self._connection)
        self._run_ddl(_CREATE_FUNCTIONS)
        originals = _get_definitions(catalog)
        rewritten = {
            key: ddl for key, ddl in self._rewrite_catalog(catalog).items() if ddl != originals[key]
        }
        self._original_definitions = {key: originals[key] for key in rewritten}
        failed_keys = self._execute_each(rewritten | _format_hooks(catalog.tables))
        self.uninstrumented_tables = {
            table.oid
            for table in catalog.tables
            if table.kind == "f" or f"table {table.oid}" in failed_keys
        }
        self.uninstrumented_functions = {
            routine.oid: routine.name
            for routine in catalog.routines
            if routine.is_volatile
            and (routine.oid not in self.routines or f"routine {routine.oid}" in failed_keys)
        }

    def add_missing_hooks(self) -> list[str]:
        """Instrument the tables that sessions have created or altered.

        Return the names of those for which that fails, as it does while a session locks one.
        """
        tables = [
            table
            for table in read_tables_without_hooks(self._connection)
            if table.oid not in self.uninstrumented_tables
        ]
        failed_keys = self._execute_each(_format_hooks(tables), "SET LOCAL lock_timeout = 1;")
        return [table.name for table in tables if f"table {table.oid}" in failed_keys]

    def replace_command(self, notice: CommandNotice, *, shifts_clock: bool) -> None:
        """Make the backend that has sent `notice` execute an instrumented command."""
        oid, is_cursor, text = notice
        signature = get_replacement_signature(notice)
        rewritten = instrument_command(text, oid, is_cursor=is_cursor, shifts_clock=shifts_clock)
        if rewritten != text and signature not in self._replacement_signatures:
            self._run_ddl(format_replacement(signature, rewritten))
            self._replacement_signatures.add(signature)

    def drop_replacements(self) -> None:
        """Undo every `replace_command`, so that the catalog is in its initial state."""
        signatures, self._replacement_signatures = self._replacement_signatures, set()
        for batch in batched(signatures, _OBJECTS_PER_TRANSACTION, strict=False):
            self._run_ddl(f"DROP FUNCTION {', '.join(batch)}")

    def uninstall(self) -> None:
        """Restore every definition. Schema writeskew keeps what `install_effects` created."""
        if self._original_definitions is None:
            return
        if self._original_definitions:
            # A session may have dropped or redefined an object.
            current = _get_definitions(read_definitions(self._connection))
            self._execute_each(
                {
                    key: ddl
                    for key, ddl in self._original_definitions.items()
                    if "writeskew." in current.get(key, "")
                }
            )
        self._run_ddl(_DROP_FUNCTIONS)
        self._original_definitions = None

    def _rewrite_catalog(self, catalog: StoredDefinitions) -> dict[str, str]:
        definitions = {
            key: prefix + instrument_expressions(expression) + suffix
            for key, prefix, expression, suffix in catalog.expressions
        }
        self.routines = {}
        for oid, _, definition, _, is_parallel, pauses_on_return in catalog.routines:
            with suppress(RoutineParseError):
                self.routines[oid] = parse_routine(definition)
                definitions[f"routine {oid}"] = instrument_routine(
                    definition, oid, is_parallel=is_parallel, pauses_on_return=pauses_on_return
                )
        return definitions

    def _run_ddl(self, sql: str) -> tuple[Row, ...]:
        """Run `sql` in a transaction, with the user's event triggers disabled."""
        with open_transaction(self._connection, list_event_trigger_toggles(self._connection)):
            return self._connection.run(CATALOG_SETTINGS + sql)

    def _execute_each(self, definitions: dict[str, str], settings: str = "") -> set[str]:
        """Execute each of `definitions` atomically, and return the keys of those that fail."""
        failed_keys: set[str] = set()
        for batch in batched(definitions.items(), _OBJECTS_PER_TRANSACTION, strict=False):
            values = ", ".join(
                f"({quote_literal(key)}, {quote_literal(ddl)})" for key, ddl in batch
            )
            rows = self._run_ddl(
                f"{settings} DO {quote_literal(_EXECUTE_EACH.format(values=values))};"
                " SELECT unnest(current_setting('writeskew.failed_keys')::text[])"
            )
            failed_keys.update(str(key) for (key,) in rows)
        return failed_keys


def _format_hooks(tables: Iterable[Table]) -> dict[str, str]:
    return {
        f"table {oid}": format_table_hooks(oid, name, columns, events, is_partitioned=kind == "p")
        for oid, name, kind, columns, events in tables
        if kind != "f"
    }


def _get_definitions(catalog: StoredDefinitions) -> dict[str, str]:
    """Return the DDL that sets each routine and stored expression of `catalog`, by key."""
    routines = {f"routine {routine.oid}": routine.definition for routine in catalog.routines}
    return routines | {key: "".join(parts) for key, *parts in catalog.expressions}
