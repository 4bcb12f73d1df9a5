"""The interface for everything that differs between the races."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from writeskew.json_object import Json
from writeskew.model.guards.statement import CompileContext, GuardStatement, ReadStatement
from writeskew.model.guards.steps import GuardStep

ReadResult = tuple[int, int]
"""The count and the row version that a read returned."""


class RaceDefinition(ABC):
    # The rules.
    unsupported_fields: tuple[str, ...]
    """The scenario fields that apply only to the other race."""
    outcomes: Mapping[str, str]
    """The description of each possible outcome of a run."""
    success: str
    """The outcome of a run that commits."""
    required_steps: tuple[str, ...] = ()
    """Every guard must have one of these steps in addition to its insert."""
    has_schema_guards: bool = False
    """A guard may have a trigger or unique slots."""
    has_refunds: bool = False
    is_one_request: bool = False
    """All runs serve one request, so a run whose read was stale does not retry."""

    # The SQL.
    statements: Mapping[str, Callable[[GuardStep, CompileContext], GuardStatement]]
    build_first_read: Callable[[Sequence[GuardStep], CompileContext], ReadStatement]
    table_columns: Mapping[str, tuple[str, ...]]
    versioned_table: int
    has_foreign_key: bool = False
    lock_key_placeholder: str
    """The placeholder for the id of the contended customer or operation."""
    example_row_sql: str
    count_sql: str
    """Counts the rows that the invariant bounds, for one :customer."""
    precondition_sql: str
    """The condition for an attempt, over the first read's columns as psql variables."""
    refusal_at_read: str
    invariant_text: str
    """The invariant's section of a race file, with a {limit} placeholder."""

    # The messages.
    count_metric: str
    """The name of the metric that the invariant bounds."""
    count_label: str
    violation_description: str
    no_contention_message: str

    def has_field(self, field: str) -> bool:
        return field not in self.unsupported_fields

    def build_indexes_sql(self, context: CompileContext) -> list[str]:
        return []

    @abstractmethod
    def get_initial_count(self, existing_credits: int) -> int: ...

    @abstractmethod
    def get_max_count(self, limit: int) -> int: ...

    @abstractmethod
    def compute_metrics(
        self,
        final_counts: list[int],
        limit: int,
        check_counts: tuple[int, int],
        read: Callable[[], ReadResult],
    ) -> Json:
        """Return the race-specific metrics. `check_counts` is (passed, failed) version checks."""

    @abstractmethod
    def get_channel(self, index: int) -> str:
        """Return the default label of the run with the 0-based `index`."""

    @abstractmethod
    def serialize_read(self, read_result: ReadResult) -> int | Json: ...

    @abstractmethod
    def serialize_reread(self, read_result: ReadResult) -> Json: ...

    @abstractmethod
    def build_read_columns(self, read_result: ReadResult, with_version: bool) -> Json:
        """Return the columns that a server returns for the first read."""

    @abstractmethod
    def parse_count(self, columns: Mapping[str, str]) -> int:
        """Return the count in the `columns` of a first read."""

    @abstractmethod
    def format_read_label(self, count: int) -> str: ...

    @abstractmethod
    def describe_read(self, read_result: ReadResult, limit: int, customer_label: str) -> str: ...

    @abstractmethod
    def describe_reread(self, read_result: ReadResult) -> str: ...

    @abstractmethod
    def describe_commit(self, row_count: int, limit: int) -> str: ...

    @abstractmethod
    def describe_initial_state(self, initial_count: int, limit: int) -> str: ...

    @abstractmethod
    def describe_result(self, final_count: int, limit: int, customer_count: int) -> str: ...
