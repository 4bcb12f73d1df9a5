"""The application's own clock: where its readings must be ordered, and how a stall shifts it."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

lazy import time_machine

from writeskew.explore.dependence.profile import (
    CLOCK,
    TRANSACTION_CLOCK,
    GeneratedValue,
    StatementProfile,
)
from writeskew.explore.dependence.table_locks import TableOperation
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import STALL_MARGIN_SECONDS
from writeskew.explore.runtime.program import Statement
from writeskew.sql.query_analysis import Operation

_TIMESTAMP = re.compile(r"\b(?:(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)|[12]\d{9})(?:\.?(\d{3,9}))?\b")
"""An ISO timestamp, which is the first group, or a Unix time. The second group is the fraction."""
_ROUNDING_SECONDS = 0.001

_DATETIME, _NUMBER, _TEXT = "datetime", "number", "text"
_COLUMNS_QUERY = f"""
SELECT attrelid, attname, CASE
    WHEN typcategory IN ('D', 'R') THEN '{_DATETIME}'
    WHEN typname IN ('int8', 'float8', 'numeric') THEN '{_NUMBER}'
    WHEN typcategory IN ('S', 'A') OR typname IN ('json', 'jsonb') THEN '{_TEXT}'
END FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type ON pg_type.oid = atttypid
WHERE attrelid >= 16384 AND attnum > 0
"""


class CodeSegment(NamedTuple):
    """The application's code between two statements."""

    path: bytes
    """Identifies the statements before it."""
    start_time: float
    end_time: float


class ClientClock:
    """A stored timestamp makes the order of two readings observable, as `now()` does in SQL."""

    def __init__(self, environment: Environment) -> None:
        self.ordered_paths: set[bytes] = set()
        """The code after each of these reads the clock, and so must wait for a step of its own."""
        self.timer_stall_seconds = 0
        """The stall that takes the database's clock past the due time of a server's timer."""
        self._environment = environment
        self._inspected_paths: set[bytes] = set()
        self._storing_paths: defaultdict[GeneratedValue, set[bytes]] = defaultdict(set)
        self._comparing_paths: defaultdict[int, set[bytes]] = defaultdict(set)
        """For each relation, the paths whose readings are used in a query of it."""
        self._untraced_paths: set[bytes] = set()
        """Those whose readings an opaque statement may store anywhere."""
        self._traveler: time_machine.travel | None = None

    @property
    def is_shifted(self) -> bool:
        return self._traveler is not None

    def shift(self, seconds: float) -> None:
        self.reset()
        self._traveler = time_machine.travel(time.time() + seconds, tick=True)
        self._traveler.start()

    def reset(self) -> None:
        if self._traveler:
            self._traveler.stop()
        self._traveler = None

    def record_statement(
        self, statement: Statement, path: bytes, segments: Sequence[CodeSegment]
    ) -> None:
        """Record which of `segments` read the timestamps in the `statement` at `path`."""
        if path in self._inspected_paths:
            return
        self._inspected_paths.add(path)
        profile = self._environment.workload.get_profile(statement.sql, statement.parameters)
        timestamps = _TIMESTAMP.findall(statement.display_sql)
        iso_count = len({each for each in timestamps if each[0]})
        for iso_text, fraction in timestamps:
            paths = _find_paths(fraction, segments)
            if profile.is_opaque:
                self._untraced_paths |= paths
            for part in profile.iter_parts():
                for read in part.reads:
                    self._comparing_paths[read.relation] |= paths
                for operation in part.operations:
                    names = self._find_columns(operation, _DATETIME if iso_text else _NUMBER)
                    given = {*names}.intersection(operation.reference.inserted_columns or names)
                    if iso_text and iso_count > len(given):
                        names += self._find_columns(operation, _TEXT)
                    for name in names:
                        value = GeneratedValue(operation.relation.oid, name, CLOCK)
                        self._storing_paths[value] |= paths

    def update_timer_stall(self, profile: StatementProfile, offset_seconds: float) -> bool:
        """Return whether a statement needs a longer stall, after a timer of `offset_seconds`."""
        covered = self.timer_stall_seconds, self._environment.workload.longest_interval_seconds
        is_needed = offset_seconds > max(covered) and any(
            part.sources & {CLOCK, TRANSACTION_CLOCK} for part in profile.iter_parts()
        )
        if is_needed:
            self.timer_stall_seconds = math.ceil(offset_seconds + STALL_MARGIN_SECONDS)
        return is_needed

    def update_ordered_paths(self) -> bool:
        """Return whether another reading has turned out to be observable."""
        known_count = len(self.ordered_paths)
        self.ordered_paths |= self._untraced_paths
        for value, paths in self._storing_paths.items():
            if paths and self._environment.workload.is_ordered(value):
                self.ordered_paths |= paths | self._comparing_paths[value.relation]
        return len(self.ordered_paths) > known_count

    def _find_columns(self, operation: TableOperation, category: str) -> list[str]:
        """Return the columns of that type `category` that `operation` may write or compare."""
        columns = self._columns[operation.relation.oid, category]
        is_update = operation.reference.operation is Operation.UPDATE
        return [name for name in columns if not is_update or name in operation.assigned_columns]

    @cached_property
    def _columns(self) -> defaultdict[tuple[int, str], list[str]]:
        """By relation and type category, the columns that can hold a timestamp."""
        columns = defaultdict(list)
        for oid, name, category in self._environment.connection.run(_COLUMNS_QUERY):
            columns[int(str(oid)), str(category)].append(str(name))
        return columns


def _find_paths(fraction: str, segments: Sequence[CodeSegment]) -> set[bytes]:
    """Compare only fractions of a second, which no time zone or lease duration changes."""
    if not fraction:
        return {segments[-1].path}
    reading = float(f"0.{fraction}") + _ROUNDING_SECONDS
    return {
        path
        for path, start_time, end_time in segments
        if (reading - start_time) % 1 <= end_time - start_time + 2 * _ROUNDING_SECONDS
    }
