"""Checks that callables are deterministic, which every replay and every reduction assumes.

After the same history of statements and results, a callable must send the same statement, apart
from volatile values: those that are new in every call, such as timestamps and tokens.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

from writeskew.errors import WriteskewError
from writeskew.explore.search.symmetry import compute_digest
from writeskew.trace.statement_result import StatementResult

_VOLATILE_VALUE = re.compile(
    r"""
      \b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}              # a UUID
    | \b(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(\.\d+)?           # a time
    | \b(?=\w*?[0-9a-f]{10})\w+(\.\d+)?                        # Unix time, or a hexadecimal token
    | \b\d+\.\d{5,}(e-\d+)?                                    # a duration
    | '(?=[^']*[A-Z0-9])[\w+/=$.:-]{20,}'                      # a token in base 64
    | (?<=__asyncpg_)\w+                                       # a name with a counter
    """,
    re.VERBOSE,
)
_RANDOM_UUID = re.compile(
    r"'[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}'"
)
_LITERAL = re.compile(r"('(?:[^']|'')*'|-?(?<!\$)\b\d+(?:\.\d+)?\b|\?)")
_MIN_RANDOM_VALUE_LENGTH = 4
"""A shorter value has so few alternatives that the choice may decide the verdict."""
_MAX_SAMPLE_COUNT = 50
_MAX_REPEAT_RATIO = 0.2
_MAX_RECORDED_HISTORIES = 100_000
_HTTP_STATUSES = range(200, 600)


class NondeterminismError(WriteskewError):
    """After the same history, a session sent `earlier` in one execution and `later` in another."""

    def __init__(self, session_name: str, earlier: str, later: str) -> None:
        super().__init__(
            f"After the same results, {session_name} continued once with [{truncate_sql(earlier)}] "
            f"and once with [{truncate_sql(later)}]. State outside the database decides, such as a "
            "counter, a cache, a thread or a random number. Reset it with explore(reset=...)."
        )
        self.earlier = earlier
        self.later = later


class HistoryDigest(NamedTuple):
    """Digests of what one session has sent and received in this execution."""

    exact: bytes
    normalized: bytes
    """Without the volatile values in results."""
    path: bytes
    """Of the statements alone, without any values."""

    @classmethod
    def start(cls, key: Hashable) -> Self:
        return cls(*(compute_digest((field, key)) for field in cls._fields))

    def extend(self, exact: object, normalized: object) -> Self:
        return self._replace(
            exact=compute_digest((self.exact, exact)),
            normalized=compute_digest((self.normalized, normalized)),
        )


class RandomValues:
    """The literals that have been seen to differ between calls, such as a six-digit code."""

    def __init__(self) -> None:
        self.indexes: dict[str, set[int]] = {}
        """For each statement template, the indexes of its random literals."""
        self.current_values: set[str] = set()
        """Those drawn in this execution."""
        self._samples: defaultdict[tuple[str, int], list[str]] = defaultdict(list)

    def detect_random_literals(self, first: str, second: str) -> bool:
        """Mark the literals in which two statements differ, if that is their only difference."""
        (template, values), (other_template, other_values) = map(_split_literals, (first, second))
        if template != other_template:
            return False
        pairs = enumerate(zip(values, other_values, strict=True))
        lengths = {
            index: max(len(a.strip("'")), len(b.strip("'"))) for index, (a, b) in pairs if a != b
        }
        if not lengths or min(lengths.values()) < _MIN_RANDOM_VALUE_LENGTH:
            return False
        self.indexes.setdefault(template, set()).update(lengths)
        return True

    def has_random_literal(self, sql: str) -> bool:
        return _split_literals(sql)[0] in self.indexes

    def mask(self, sql: str) -> str:
        """Replace the random literals of `sql`, and sample them."""
        template, values = _split_literals(sql) if self.indexes else ("", [])
        if template not in self.indexes:
            return sql
        for index in self.indexes[template]:
            value, values[index] = values[index].strip("'"), "?"
            samples = self._samples[template, index]
            if value not in self.current_values and len(samples) < _MAX_SAMPLE_COUNT:
                samples.append(value)
            self.current_values.add(value)
        return "".join(map(str.__add__, template.split("\0"), [*values, ""], strict=True))

    def find_repeating_statement(self) -> str | None:
        """Return a statement whose literal recurs in many executions, and so is not random."""
        for (template, _), samples in self._samples.items():
            if len(samples) - len(set(samples)) > _MAX_REPEAT_RATIO * len(samples):
                return template.replace("\0", "?")
        return None


class DeterminismChecker:
    """The histories of one search. Unless `is_strict`, it lets a nondeterministic search go on."""

    def __init__(self, random_values: RandomValues, *, is_strict: bool = True) -> None:
        self.are_copies_symmetric = True
        self.execution_count = 0
        self.sent_templates: set[str] = set()
        self.silent_callables: dict[Hashable, str] = {}
        """The names of those that have returned without a statement, by their identities."""
        self.sending_callables: set[Hashable] = set()
        self._random_values = random_values
        self._is_strict = is_strict
        self._next_statements: dict[bytes, str] = {}
        self._schedule = b""

    def start_execution(self) -> None:
        self.execution_count += 1
        self._schedule = b""
        self._random_values.current_values.clear()

    def record_transition(self, *description: object) -> None:
        self._schedule = compute_digest((self._schedule, description))

    def add_statement(self, session_name: str, history: HistoryDigest, sql: str) -> HistoryDigest:
        """Extend `history` by `sql`. Raise NondeterminismError if it has had another successor."""
        normalized = self._random_values.mask(masked := mask_volatile_values(sql))
        self.record_transition(session_name, history.normalized)
        for key in (history.exact, self._schedule):
            if (earlier := self._record_next(key, normalized)) != normalized and self._is_strict:
                raise NondeterminismError(session_name, earlier, normalized)
        # Copies whose values may have an order, as timestamps have, cannot replace each other.
        remainder = _RANDOM_UUID.sub("?", sql)
        may_be_ordered = normalized != masked or mask_volatile_values(remainder) != remainder
        if may_be_ordered or self._record_next(history.normalized, normalized) != normalized:
            self.are_copies_symmetric = False
        self.sent_templates.add(template := get_template(sql))
        return history.extend(normalized, normalized)._replace(
            path=compute_digest((history.path, template))
        )

    def check_return_value(self, session_name: str, history: HistoryDigest, value: object) -> None:
        """Check a truth value or an HTTP status as a statement. Other values may be generated."""
        is_status = type(value) is int and value in _HTTP_STATUSES
        if is_status or value is None or type(value) is bool:
            text, key = f"its return of {value}", compute_digest((history.exact, "return"))
            if (earlier := self._record_next(key, text)) != text and self._is_strict:
                raise NondeterminismError(session_name, earlier, text)

    def has_seen(self, error: NondeterminismError) -> bool:
        """Return whether both continuations of `error` have occurred in this search."""
        return {error.earlier, error.later} <= {*self._next_statements.values()}

    def add_result(
        self, history: HistoryDigest, result: StatementResult, raw_rows: Sequence[bytes] = ()
    ) -> HistoryDigest:
        drawn = self._random_values.current_values
        rows = [["?" if value in drawn else value for value in row] for row in result.rows]
        outcome = result.sqlstate or result.tag
        return history.extend((outcome, raw_rows), (outcome, mask_volatile_values(repr(rows))))

    def _record_next(self, key: bytes, sql: str) -> str:
        if len(self._next_statements) < _MAX_RECORDED_HISTORIES:
            return self._next_statements.setdefault(key, sql)
        return self._next_statements.get(key, sql)


def mask_volatile_values(text: str) -> str:
    return _VOLATILE_VALUE.sub("?", text)


def get_template(sql: str) -> str:
    """Return `sql` without its literals and its comment of bound values."""
    return _LITERAL.sub("?", mask_volatile_values(sql.partition("\n-- $1 = ")[0]))


def truncate_sql(sql: str) -> str:
    text = " ".join(sql.split())
    return text if len(text) <= 200 else f"{text[:100]} ... {text[-100:]}"


def _split_literals(sql: str) -> tuple[str, list[str]]:
    """Return `sql` with NUL in place of each literal, and the literals."""
    parts = _LITERAL.split(sql.replace("\0", ""))
    return "\0".join(parts[::2]), parts[1::2]
