"""What to try on a counterexample: families of candidates, with the cheapest first in each."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from writeskew.explore.race_file.parser import RaceFile
from writeskew.explore.race_file.psql_interpreter import iter_source_statements
from writeskew.explore.repairs import repair_steps
from writeskew.explore.repairs.repair_steps import RepairStep, Scope
from writeskew.explore.repairs.routine_editor import CallGraph
from writeskew.explore.repairs.source_editor import EditableRace, ScriptItem
from writeskew.explore.repairs.tables import Tables, list_unique_keys
from writeskew.explore.repairs.transaction_edits import (
    find_autocommit_indexes,
    find_effect_boundary,
)
from writeskew.explore.repairs.unique_keys import iter_implied_keys
from writeskew.sql.query_analysis import Operation
from writeskew.sql.query_clauses import find_queries, mask_variables
from writeskew.trace.exploration_result import ExplorationResult
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, SERIALIZATION_FAILURE, UNIQUE_VIOLATION

_IN_FAILED_TRANSACTION = "25P02"
_EXCLUSION_VIOLATION = "23P01"
_SERIALIZATION_ERRORS = frozenset({SERIALIZATION_FAILURE})
_TRANSIENT_ERRORS = frozenset(
    {SERIALIZATION_FAILURE, DEADLOCK_DETECTED, UNIQUE_VIOLATION, _EXCLUSION_VIOLATION}
)
_FIRST, _LAST, _ALL = slice(1), slice(-1, None), slice(None)


class Candidate(NamedTuple):
    steps: tuple[RepairStep, ...]
    scope: Scope
    retryable_errors: frozenset[str] = frozenset()
    """If it fails with one of these, it is tried again with a retry on that error."""
    retries: frozenset[str] = frozenset()


class CandidateGenerator:
    """Derives candidates for `editable`, the sections of `race`, from the fault in `result`."""

    def __init__(
        self, race: RaceFile, editable: EditableRace, result: ExplorationResult, tables: Tables
    ) -> None:
        assert result.counterexample
        self._race, self._editable, self._tables = race, editable, tables
        self._errors = frozenset(result.errors)
        self._call_graph = CallGraph(editable.setups)
        events = result.counterexample.history.steps
        statements = list(dict.fromkeys(event.sql for event in events))
        names = set().union(*map(self._call_graph.find_reachable_names, statements))
        routines = [routine for routine in self._call_graph.routines if routine.name in names]
        self._queries = [
            query
            for queries in (*map(find_queries, statements), *(each.queries for each in routines))
            for query in queries
            if query.table in tables
        ]
        """Those of the counterexample, and of the routines that it can reach."""

        section_names = [script.name for script in race.sessions for _ in range(script.copies)]
        involved = {section_names[event.actor] for event in events}
        routine_names = [routine.name for routine in routines]
        self._session_scopes = [Scope(involved), Scope(editable.sessions)]
        self._routine_scopes = [Scope(routines=[name]) for name in routine_names]
        # A trigger would take its lock after the row's, and other writers take the opposite order.
        called = [name for name in routine_names if name not in self._call_graph.trigger_names]
        self._routine_scopes += [Scope(routines=called), Scope(routines=routine_names)]
        self._whole_scope = Scope(editable.sessions, routine_names)
        self._merge = repair_steps.create_merge_step(self._has_effect, self._list_log_tables())

    def iter_families(self) -> Iterator[Iterator[Candidate]]:
        """Once a candidate is proved, the rest of its family would only be variants of it."""
        errors = self._errors
        if _IN_FAILED_TRANSACTION in errors:
            yield self._iter_session_candidates([repair_steps.SAVEPOINT])
        if errors == _SERIALIZATION_ERRORS:
            yield self._iter_retry_candidates()
        if DEADLOCK_DETECTED in errors:
            yield self._iter_deadlock_candidates()
        if errors & {UNIQUE_VIOLATION, _EXCLUSION_VIOLATION, DEADLOCK_DETECTED}:
            yield self._iter_on_conflict_candidates()
        yield self._iter_session_candidates([self._merge])
        yield self._iter_row_lock_candidates()
        yield self._iter_unique_candidates()
        yield self._iter_advisory_lock_candidates()
        if errors != _SERIALIZATION_ERRORS:
            yield self._iter_retry_candidates()

    def apply_candidate(self, candidate: Candidate) -> tuple[EditableRace, list[RepairStep]]:
        """Return the edited sections, and the steps of `candidate` that changed anything."""
        steps = [(step, candidate.scope) for step in candidate.steps]
        if candidate.retries:
            # A retry restarts the whole session, so no part of it may have committed.
            scope = Scope(candidate.scope.sessions or self._editable.sessions)
            retry = repair_steps.create_retry_step(candidate.retries)
            steps = [(self._merge, scope), *steps, (retry, scope)]
        current, applied = self._editable, []
        for step, scope in steps:
            edited = step.apply(current, scope)
            if edited != current:
                current = edited
                applied.append(_append_routine_names(step, scope))
        return current, applied

    def _iter_session_candidates(
        self, steps: Sequence[RepairStep], retryable_errors: frozenset[str] = frozenset()
    ) -> Iterator[Candidate]:
        return (Candidate((*steps,), scope, retryable_errors) for scope in self._session_scopes)

    def _iter_lock_candidates(
        self, steps: Sequence[RepairStep], retryable_errors: frozenset[str]
    ) -> Iterator[Candidate]:
        """Try `steps` inside the routines, then in the sessions, then with one transaction."""
        yield from (Candidate((*steps,), each, retryable_errors) for each in self._routine_scopes)
        yield from self._iter_session_candidates(steps, retryable_errors)
        yield from self._iter_session_candidates([self._merge, *steps], retryable_errors)

    def _iter_deadlock_candidates(self) -> Iterator[Candidate]:
        for step in (
            repair_steps.create_sort_step(self._tables),
            repair_steps.SORTED_LOOP,
            repair_steps.create_weaker_lock_step(self._tables),
        ):
            yield Candidate((step,), self._whole_scope)

    def _iter_on_conflict_candidates(self) -> Iterator[Candidate]:
        for table in map(self._tables.__getitem__, self._list_tables(Operation.INSERT)):
            keys = [
                key
                for key in list_unique_keys(table)
                if not all(table.columns[name].is_fresh for name in key)
            ]
            if len(keys) > 1 or not all(key.is_total for key in table.unique_keys):
                keys.append(())
            for key, updates in product(keys, (True, False)):
                step = repair_steps.create_on_conflict_step(table, key, updates)
                yield Candidate((step,), self._whole_scope, _SERIALIZATION_ERRORS)

    def _iter_row_lock_candidates(self) -> Iterator[Candidate]:
        # A table that is also locked or written is the likeliest to matter.
        locked = {query.table for query in self._queries if query.locks_exclusively}
        read = sorted(self._list_tables(Operation.SELECT), key=lambda table: table not in locked)
        steps = [
            repair_steps.create_read_lock_step(table, self._tables, selection)
            for selection, table in product((_FIRST, _LAST, _ALL), read)
        ]
        steps += (repair_steps.create_lock_order_step(self._tables, each) for each in (False, True))
        for step in steps:
            yield from self._iter_lock_candidates([step], _SERIALIZATION_ERRORS)

    def _iter_unique_candidates(self) -> Iterator[Candidate]:
        rules = (each for rule in self._race.rules for each in iter_source_statements(rule.tokens))
        rule_queries = [query for rule in rules for query in find_queries(mask_variables(rule.sql))]
        inserted = self._list_tables(Operation.INSERT)
        for query in (each for each in self._queries + rule_queries if each.table in inserted):
            table = self._tables[query.table]
            for key in iter_implied_keys(query, table):
                if any({*existing} <= {*key} for existing in list_unique_keys(table)):
                    continue
                unique = repair_steps.create_unique_step(table, key)
                for updates in (True, False):
                    steps = unique, repair_steps.create_on_conflict_step(table, key, updates)
                    yield Candidate(steps, self._whole_scope, _SERIALIZATION_ERRORS)
                retries = frozenset({UNIQUE_VIOLATION})
                yield Candidate((unique,), self._whole_scope, _TRANSIENT_ERRORS, retries)

    def _iter_advisory_lock_candidates(self) -> Iterator[Candidate]:
        lock = repair_steps.ADVISORY_LOCK
        for steps in ([lock], [lock, repair_steps.READ_COMMITTED]):
            yield from self._iter_lock_candidates(steps, frozenset())
        scripts = (script.items for script in self._editable.sessions.values())
        if any(find_effect_boundary(items, self._has_effect) < len(items) for items in scripts):
            yield from self._iter_session_candidates([repair_steps.SESSION_LOCK])

    def _iter_retry_candidates(self) -> Iterator[Candidate]:
        if retries := self._errors & _TRANSIENT_ERRORS:
            yield from (Candidate((), s, _TRANSIENT_ERRORS, retries) for s in self._session_scopes)
        for level, scope in product(("REPEATABLE READ", "SERIALIZABLE"), self._session_scopes):
            step = repair_steps.create_isolation_step(level)
            yield Candidate((step,), scope, _TRANSIENT_ERRORS, _SERIALIZATION_ERRORS)

    def _list_tables(self, operation: Operation) -> list[str]:
        tables = (query.table for query in self._queries if query.operation is operation)
        return list(dict.fromkeys(tables))

    def _list_log_tables(self) -> list[str]:
        """Return the tables that get rows which commit on their own, and are otherwise unused."""
        used = {each.table for each in self._queries if each.operation is not Operation.INSERT}
        inserted = {
            query.table
            for script in self._editable.sessions.values()
            for index in find_autocommit_indexes(script.items)
            for query in script.items[index].queries
            if query.operation is Operation.INSERT
            and "on" not in query.clauses
            and len(script.items) > 1
        }
        return sorted(inserted - used)

    def _has_effect(self, item: ScriptItem) -> bool:
        return "record_effect" in self._call_graph.find_reachable_names(item.sql)


def _append_routine_names(step: RepairStep, scope: Scope) -> RepairStep:
    """Add to the title of `step` the routines to which `scope` confines it."""
    if scope.sessions:
        return step
    return step._replace(title=f"{step.title}, inside {' and '.join(scope.routines)}")
