"""The two races. A `RaceDefinition` holds everything that differs between them.

A run's first read returns two integers: the count of credits or effects, and the version of the row
that a conditional update compares. The tables in catalog.py and steps.py have one entry per race
name, and no code branches on that name.
"""

from collections.abc import Callable, Mapping
from string import ascii_uppercase

from writeskew.json_object import Json
from writeskew.model.guards import credit_limit, single_operation, tables
from writeskew.model.guards.race_definition import RaceDefinition, ReadResult
from writeskew.model.guards.statement import CompileContext
from writeskew.model.guards.steps import RaceName
from writeskew.text_format import format_count

_THINK_MESSAGE = "It starts to think, and holds no lock meanwhile."
_ERROR_OUTCOMES = {
    "serialization_error": "PostgreSQL aborted its last attempt with 40001.",
    "unique_violation": "Its last attempt broke a unique key: 23505.",
    "deadlock": "Its last attempt was the victim of a deadlock: 40P01.",
    "lock_unavailable": "It would not wait for a lock that was taken: NOWAIT, or a try form.",
    "lock_timeout": "It waited for a lock for longer than lock_timeout_ms: 55P03.",
}


class _CreditLimit(RaceDefinition):
    unsupported_fields = ("initial_version",)
    outcomes: Mapping[str, str] = {
        "granted": "Its credit was committed.",
        "limit_reached": "The guard refused the credit.",
        "skipped": "Its first read already showed the limit reached.",
        "precondition_failed": "The version that it read was stale, and no retry was left.",
        "duplicate_request": "Its idempotency key showed that the request had been handled.",
        **_ERROR_OUTCOMES,
    }
    success = "granted"
    has_schema_guards = True
    has_refunds = True

    statements = credit_limit.STATEMENT_BUILDERS
    build_first_read = staticmethod(credit_limit.build_first_read)
    versioned_table = tables.CUSTOMERS
    table_columns = tables.CREDIT_LIMIT_COLUMNS
    has_foreign_key = True
    lock_key_placeholder = ":customer"
    example_row_sql = "INSERT INTO customers (id) VALUES (:customer)"
    count_sql = credit_limit.COUNT_SQL
    precondition_sql = ":count < :limit"
    refusal_at_read = "limit_reached"
    invariant_text = (
        "-- @invariant no customer is over the limit\nSELECT NOT EXISTS (\n"
        "  SELECT FROM credits GROUP BY customer_id, month HAVING count(*) > {limit}\n"
        ");\n"
    )

    count_metric = "final_credits"
    count_label = "Credits"
    violation_description = "breaks the limit"
    no_contention_message = "There was room for every run, so the limit was never put to the test."
    _CHANNELS = ("email", "chat", "retry", "sub-agent")

    def build_indexes_sql(self, context: CompileContext) -> list[str]:
        """Build the index that confines a count, and its SIREAD locks, to one customer."""
        return [tables.UNIQUE_INDEX if context.unique_slots else tables.INDEX]

    def get_initial_count(self, existing_credits: int) -> int:
        return existing_credits

    def get_max_count(self, limit: int) -> int:
        return limit

    def compute_metrics(
        self,
        final_counts: list[int],
        limit: int,
        check_counts: tuple[int, int],
        read: Callable[[], ReadResult],
    ) -> Json:
        return {
            "final_credits": max(final_counts),
            "over_limit_by": max(0, max(final_counts) - limit),
            "credits_by_customer": final_counts,
            "version_checks_passed": check_counts[0],
            "version_checks_failed": check_counts[1],
        }

    def get_channel(self, index: int) -> str:
        return self._CHANNELS[index % len(self._CHANNELS)]

    def serialize_read(self, read_result: ReadResult) -> int:
        return read_result[0]

    def serialize_reread(self, read_result: ReadResult) -> Json:
        return {"credits": read_result[0], "version": read_result[1]}

    def build_read_columns(self, read_result: ReadResult, with_version: bool) -> Json:
        return (
            {"count": read_result[0], "version": read_result[1]}
            if with_version
            else {"count": read_result[0]}
        )

    def parse_count(self, columns: Mapping[str, str]) -> int:
        return int(columns["count"])

    def format_read_label(self, count: int) -> str:
        return f"{count:,}"

    def describe_read(self, read_result: ReadResult, limit: int, customer_label: str) -> str:
        next_action = _THINK_MESSAGE if read_result[0] < limit else "There is no room, so it stops."
        return f"{customer_label}'s credits: {read_result[0]} of {limit}. {next_action}"

    def describe_reread(self, read_result: ReadResult) -> str:
        count, version = read_result
        return f"the customer, at version {version} with a count of {count}, to decide afresh."

    def describe_commit(self, row_count: int, limit: int) -> str:
        if row_count > limit:
            return f"commits. The count is now {row_count}: over the limit by {row_count - limit}."
        return f"commits, and everyone can see its credit. The count is now {row_count} of {limit}."

    def describe_initial_state(self, initial_count: int, limit: int) -> str:
        return f"{initial_count:,} of {format_count(limit, 'credit')} used"

    def describe_result(self, final_count: int, limit: int, customer_count: int) -> str:
        credits = format_count(final_count, "credit")
        if customer_count > 1:
            credits += " for the customer with the most"
        if final_count <= limit:
            return f"{credits}, within the limit of {limit:,}."
        return f"{credits}, over the limit by {final_count - limit:,}."


class _SingleOperation(RaceDefinition):
    unsupported_fields = (
        "limit",
        "existing_credits",
        "back_office",
        "back_office_at_ms",
        "customers",
        "idempotency_key",
    )
    outcomes: Mapping[str, str] = {
        "committed": "Its effect was committed.",
        "precondition_failed": "The operation had moved on. It rolled back and reread the row.",
        "skipped": "Its first read already showed the operation committed.",
        **_ERROR_OUTCOMES,
    }
    success = "committed"
    required_steps = ("update_version", "update_operation")
    is_one_request = True

    statements = single_operation.STATEMENT_BUILDERS
    build_first_read = staticmethod(single_operation.build_first_read)
    versioned_table = tables.OPERATIONS
    table_columns = tables.SINGLE_OPERATION_COLUMNS
    lock_key_placeholder = ":operation"
    example_row_sql = "INSERT INTO operations (id) VALUES (:operation)"
    count_sql = "SELECT count(*) FROM effects"
    precondition_sql = ":'state' = 'absent'"
    refusal_at_read = "precondition_failed"
    invariant_text = (
        "-- @invariant the effect is made at most once\nSELECT count(*) <= 1 FROM effects;\n"
    )

    count_metric = "effects"
    count_label = "Effects"
    violation_description = "makes the effect twice"
    no_contention_message = "With one node there is no race."

    def get_initial_count(self, existing_credits: int) -> int:
        return 0

    def get_max_count(self, limit: int) -> int:
        return 1

    def compute_metrics(
        self,
        final_counts: list[int],
        limit: int,
        check_counts: tuple[int, int],
        read: Callable[[], ReadResult],
    ) -> Json:
        count, version = read()
        state = self.format_read_label(count)
        return {"effects": max(final_counts), "final_state": state, "final_version": version}

    def get_channel(self, index: int) -> str:
        letters = ""
        while index >= 0:  # As a spreadsheet names its columns.
            index, letter = divmod(index, len(ascii_uppercase))
            letters, index = ascii_uppercase[letter] + letters, index - 1
        return f"Node {letters}"

    def serialize_read(self, read_result: ReadResult) -> Json:
        return {"state": self.format_read_label(read_result[0]), "version": read_result[1]}

    def serialize_reread(self, read_result: ReadResult) -> Json:
        return self.serialize_read(read_result)

    def build_read_columns(self, read_result: ReadResult, with_version: bool) -> Json:
        return self.serialize_read(read_result)

    def parse_count(self, columns: Mapping[str, str]) -> int:
        return int(columns["state"] == "committed")

    def format_read_label(self, count: int) -> str:
        return "committed" if count else "absent"

    def describe_read(self, read_result: ReadResult, limit: int, customer_label: str) -> str:
        next_action = "It has nothing to do." if read_result[0] else _THINK_MESSAGE
        return f"{self._describe_row(read_result)}. {next_action}"

    def describe_reread(self, read_result: ReadResult) -> str:
        return f"{self._describe_row(read_result)}. It reports that, and does not try again."

    def describe_commit(self, row_count: int, limit: int) -> str:
        if row_count > 1:
            return f"commits. The effect has now been made {row_count} times."
        return "commits the effect, and its locks are released."

    def describe_initial_state(self, initial_count: int, limit: int) -> str:
        return "the operation absent"

    def describe_result(self, final_count: int, limit: int, customer_count: int) -> str:
        effects = format_count(final_count, "effect")
        return f"{effects}, as intended." if final_count == 1 else f"{effects} instead of 1."

    def _describe_row(self, read_result: ReadResult) -> str:
        return f"the operation: {self.format_read_label(read_result[0])}, version {read_result[1]}"


RACES: Mapping[RaceName, RaceDefinition] = {
    "credit_limit": _CreditLimit(),
    "single_operation": _SingleOperation(),
}
