"""What the statements of an exploration have shown so far.

Statements are not known in advance: a variable or an application may bring any. When one shows that
the order of steps that were taken to commute can be observed, `revision` rises and the search must
start again.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.filter_stability import FilterStability
from writeskew.explore.dependence.profile import (
    CLOCK,
    RANDOM,
    ROW_ORDER,
    TRANSACTION_CLOCK,
    Feature,
    GeneratedValue,
    StatementProfile,
)
from writeskew.explore.dependence.profile_builder import Parameters
from writeskew.explore.dependence.profiler import Profiler
from writeskew.explore.dependence.rows import Lock
from writeskew.explore.dependence.unpaused_locks import UnpausedLocks
from writeskew.explore.dependence.wait_equivalence import WaitEquivalence
from writeskew.sql.parse_tree import EMPTY_STATEMENT, iter_fields, parse_statement
from writeskew.sql.statement_kind import StatementKind

MAX_CACHED_PROFILES = 5_000
_GLOBAL_FEATURES = (
    Feature.OBSERVES_EXECUTION_ORDER
    | Feature.CHANGES_SCHEMA
    | Feature.REDEFINES_OBJECTS
    | Feature.PROBES_SETTINGS
    | Feature.HAS_UNORDERED_LIMIT
)
"""Each changes how every execution is run."""


class Workload:
    """With `is_application`, a session's own generated values are taken to be mere identifiers."""

    def __init__(
        self, catalog: Catalog, uninstrumented: Collection[int], *, is_application: bool
    ) -> None:
        self.catalog = catalog
        self.is_application = is_application
        self.revision = 0
        self.has_repeatable_text = not is_application
        """A replay has so far sent the very statements that were recorded."""
        self.features = Feature.NONE
        self.sources: set[Hashable] = set()
        """Those of the sessions whose order some statement can observe."""
        self.generated_values: set[GeneratedValue] = set()
        self.rule_relations: set[int] = set()
        """Those that some rule may read."""
        self.longest_interval_seconds = 0.0
        self.unshifted_readings: dict[str, float] = {}
        self.uninstrumented_routines: set[str] = set()
        """Their names, and descriptions of any other code that locks rows without pauses."""
        self.instrumentation_observers: set[str] = set()
        self.probed_resources: set[Hashable] = set()
        """On these, a session can notice even a lock that is held for an instant."""
        self.has_hidden_lock = False
        """A statement has locked one of `probed_resources` and failed, with no pause between."""
        self.unpaused_locks = UnpausedLocks()
        self.wait_equivalence = WaitEquivalence()
        self._filter_stability = FilterStability()
        self._uninstrumented = uninstrumented
        self._observed_columns: set[tuple[int, str]] = set()
        self._observes_everything = False
        self._prepared: dict[str, dict[str, StatementProfile]] = defaultdict(dict)
        self._profiles: dict[Hashable, StatementProfile] = {}

    def get_profile(
        self, sql: str, parameters: Parameters = (), *, is_rule: bool = False
    ) -> StatementProfile:
        """Return the profile of `sql`, and learn from it unless it is a FETCH."""
        key = (sql, *parameters, is_rule)
        if key not in self._profiles:
            is_stale = Feature.REDEFINES_OBJECTS in self.features and not is_rule
            profiler = Profiler(
                self.catalog, self._uninstrumented, sql, parameters, is_catalog_stale=is_stale
            )
            becomes_stale = Feature.REDEFINES_OBJECTS in profiler.profile.features & ~self.features
            if becomes_stale or len(self._profiles) >= MAX_CACHED_PROFILES:
                self._profiles.clear()
            if self.is_application and not parameters and _has_parameter(sql):
                profiler.profile.clock_intervals.clear()  # Its Bind message will give the values.
            if not _get_statement_name(sql, profiler.profile, "FetchStmt"):
                self._add_profile(profiler.profile, is_rule=is_rule)
            self._profiles[key] = profiler.profile
            if name := _get_statement_name(sql, profiler.profile, "PrepareStmt"):
                self._prepared[name][sql] = profiler.profile
            if not is_rule:
                self.unpaused_locks.add_statement(profiler, key)
        return self._profiles[key]

    def get_session_profile(
        self, sql: str, parameters: Parameters, cursors: Mapping[str, StatementProfile]
    ) -> StatementProfile:
        """Return the profile of `sql`. A FETCH from a cursor that `cursors` lacks is opaque."""
        profile = self.get_profile(sql, parameters)
        name = _get_statement_name(sql, profile, "FetchStmt")
        if name and name not in cursors:
            self._add_profile(profile, is_rule=False)
        return cursors.get(name, profile)

    def find_prepared_profiles(self, sql: str, profile: StatementProfile) -> list[StatementProfile]:
        """If `sql` is an EXECUTE, return the profile of each PREPARE so far with its name."""
        name = _get_statement_name(sql, profile, "ExecuteStmt")
        return [*self._prepared[name].values()] if name else []

    def get_ordered_sources(self, part: StatementProfile) -> set[Hashable]:
        """Return the sources for which the order of `part` among other steps can be observed."""
        return part.sources | {
            each.source for each in part.generated_values if self.is_ordered(each)
        }

    def draws_ordered_value(self, part: StatementProfile) -> bool:
        """Return whether `part` reads a sequence or the running clock, in an observable order."""
        sources = self.sources and self.get_ordered_sources(part)
        return any(each == CLOCK or isinstance(each, int) for each in sources)

    def reads_arrival_time(self, profile: StatementProfile) -> bool:
        """Return whether the order of the statement_timestamp() of `profile` can be observed."""
        is_read = Feature.READS_STATEMENT_CLOCK in profile.features
        return is_read and CLOCK in self.get_ordered_sources(profile)

    def draws_before_lock(self, part: StatementProfile) -> bool:
        """Return whether two runs of `part` can draw values in one order, and lock in another."""
        has_more_rows = bool(part.operations) and not part.single_row_target
        return self.draws_ordered_value(part) and (part.may_wait or has_more_rows)

    def draws_from_two_sources(self, part: StatementProfile) -> bool:
        """Return whether two runs of `part` can draw from two sources in opposite orders."""
        sources = self.sources and self.get_ordered_sources(part)
        may_read_transaction_id = Feature.OBSERVES_EXECUTION_ORDER in self.features
        sequence_count = sum(isinstance(each, int) for each in sources)
        return sequence_count + (CLOCK in sources or may_read_transaction_id) > 1

    def iter_undivided_draws(self) -> Iterator[str]:
        """Describe each table with two observed identity columns, between which no pause fits."""
        ordered = {each[:2] for each in self.generated_values if self.is_ordered(each)}
        for relation in (self.catalog.relations[oid] for oid in {oid for oid, _ in ordered}):
            names = (name for name, column in relation.columns.items() if column.sequence)
            if sum((relation.oid, name) in ordered for name in names) > 1:
                yield f"the identity columns of {relation.name}"

    def is_probed(self, locks: Iterable[Lock]) -> bool:
        """Return whether some statement may request one of `locks` without waiting."""
        return any(lock.resource in self.probed_resources for lock in locks)

    def is_ordered(self, value: GeneratedValue) -> bool:
        is_sequence = isinstance(value.source, int)
        return (
            self._observes_everything
            or (value.relation, value.column) in self._observed_columns
            or (is_sequence and value.source in self.sources)
        )

    def observe_columns(self, columns: Iterable[tuple[int, str]]) -> None:
        """Take note that values that other sessions have stored in `columns` are read."""
        if new_columns := set(columns) - self._observed_columns:
            before = self._compute_fingerprint()
            self._observed_columns |= new_columns
            self._update_sources()
            self.revision += before != self._compute_fingerprint()

    def _add_profile(self, profile: StatementProfile, *, is_rule: bool) -> None:
        if Feature.HAS_UNKNOWN_SQL in profile.features and not self._observes_everything:
            self._observes_everything = True
            self.revision += 1
        if is_rule:
            self.observe_columns(profile.observed_columns)
            reads = (read.relation for part in profile.iter_parts() for read in part.reads)
            self.rule_relations.update(self.catalog.relations if profile.is_opaque else reads)
        else:
            self.revision += self.wait_equivalence.add_profile(profile)
            if self._filter_stability.add_profile(profile):
                self._profiles.clear()
                self.revision += 1
        if not (is_rule or self.is_application):
            self.observe_columns(each for each in profile.observed_columns if each[1] != ROW_ORDER)
        known_values = set(self.generated_values)
        before = self._compute_fingerprint()
        self.features |= profile.features
        self.unshifted_readings |= profile.unshifted_readings
        self.uninstrumented_routines |= profile.uninstrumented_routines
        self.instrumentation_observers |= profile.instrumentation_observers
        for part in profile.iter_parts():
            self.sources |= {s for s in part.sources if isinstance(s, int) or not is_rule}
            self.generated_values |= part.generated_values
        if not is_rule:
            intervals = [self.longest_interval_seconds, *profile.clock_intervals]
            self.longest_interval_seconds = max(intervals)
            self.probed_resources |= profile.probed_resources
        self._update_sources()
        self.revision += before != self._compute_fingerprint(known_values)

    def _update_sources(self) -> None:
        self.sources |= {each.source for each in self.generated_values if self.is_ordered(each)}

    def _compute_fingerprint(self, values: Iterable[GeneratedValue] | None = None) -> Hashable:
        """Return all that earlier executions, which generated `values`, have relied on."""
        return (
            sum(map(self.is_ordered, self.generated_values if values is None else values)),
            self.features & _GLOBAL_FEATURES,
            frozenset(self.sources & {TRANSACTION_CLOCK, RANDOM}),
            self.longest_interval_seconds,
            len(self.probed_resources),
        )

    @property
    def reads_clock(self) -> bool:
        return not self.sources.isdisjoint((CLOCK, TRANSACTION_CLOCK))


def _has_parameter(sql: str) -> bool:
    root = ("$" in sql and parse_statement(sql)) or EMPTY_STATEMENT
    keys = (key for key, _ in iter_fields(root.fields))
    return root.type != "PrepareStmt" and "ParamRef" in keys


def _get_statement_name(sql: str, profile: StatementProfile, node_type: str) -> str:
    """Return the prepared statement or cursor that `sql` names, if its root is of `node_type`."""
    root = parse_statement(sql) if profile.kind is StatementKind.UTILITY else None
    fields = root.fields if root and root.type == node_type else {}
    return str(fields.get("name") or fields.get("portalname", ""))
