"""The state of a profile under construction, which its tables, calls and routines add to."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.definitions import Relation, RoutineInfo
from writeskew.explore.dependence.profile import TRANSACTION_CLOCK, Feature, StatementProfile
from writeskew.explore.dependence.rows import Lock
from writeskew.postgres.session_timeouts import SESSION_TIMEOUTS
from writeskew.sql.query_analysis import FunctionCall
from writeskew.sql.statement_kind import StatementKind

type Parameters = Sequence[str | None]
type ColumnKey = tuple[Relation, str]

UNKNOWN_FEATURES = (
    Feature.OPAQUE
    | Feature.HAS_UNKNOWN_SQL
    | Feature.USES_SESSION_STATE
    | Feature.SETS_SESSION_TIMEOUT
)


class ProfileBuilder(ABC):
    """`uninstrumented` holds the oids of routines and tables."""

    def __init__(
        self, catalog: Catalog, uninstrumented: Collection[int], kind: StatementKind
    ) -> None:
        self.catalog = catalog
        self.uninstrumented = uninstrumented
        self.profile = self.part = StatementProfile(kind)
        """The part is the statement itself, or the statement of a routine that is being added."""
        self.visited: set[Hashable] = set()
        """What has been added to the current part."""
        self.relations: set[Relation] = set()
        self.trigger_relations: set[Relation] = set()
        """Those whose rows a trigger may read as NEW or OLD."""
        self.lock_pairs: list[tuple[Lock, Lock]] = []
        """Locks that are taken in that order, with no pause between them."""
        self.exclusive_groups: dict[StatementProfile, frozenset[Hashable]] = {}
        """For a part such as LOCK or TRUNCATE, the oids of the tables that it locks as a whole."""
        self.has_self_join = False
        self.random_routines: set[int] = set()
        """The oids of those that may return a random value."""

    @abstractmethod
    def add_query(
        self, sql: str, parameters: Parameters = (), column: ColumnKey | None = None
    ) -> None:
        """`column` is given if `sql` is that column's default."""

    @abstractmethod
    def add_routine(self, info: RoutineInfo, call: FunctionCall | None = None) -> None:
        """`call` is given if the statement names the routine."""

    def add_features(self, features: Feature) -> None:
        self.profile.features |= features
        self.part.may_change_session |= bool(features & UNKNOWN_FEATURES)

    def observe_columns(self, relations: Iterable[Relation], names: Collection[str]) -> None:
        """Add that the columns of `relations` with one of `names` are read. `*` names all."""
        self.profile.observed_columns.update(
            (relation.oid, column)
            for relation in relations
            for column in relation.columns
            if column in names or "*" in names
        )

    def add_setting(self, name: str | None) -> None:
        """Add a change of the setting `name`, or of any setting if it is None."""
        self.add_features(Feature.USES_SESSION_STATE)
        self.add_timeouts(name)

    def add_timeouts(self, setting: str | None) -> None:
        """Add the timeouts that a change of `setting` may enable. None stands for any setting."""
        if setting is None or setting.lower() == "lock_timeout":
            self.add_features(Feature.SETS_LOCK_TIMEOUT)
        if setting is None or setting.lower() in SESSION_TIMEOUTS:
            self.add_features(Feature.SETS_SESSION_TIMEOUT)

    def add_unknown_sql(self) -> None:
        """Add SQL that may reach any default or routine in the catalog."""
        self.add_features(UNKNOWN_FEATURES)
        if self.catalog.reads_clock:
            self.part.sources.add(TRANSACTION_CLOCK)
        if self.catalog.has_exception_handlers:
            self.profile.handled_conditions |= {"others", "query_canceled"}
