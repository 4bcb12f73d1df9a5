"""The intervals by which a statement offsets the clock, such as the duration of a lease."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from writeskew.sql.interval_evaluator import DAY_SECONDS, IntervalEvaluator
from writeskew.sql.parse_tree import Fields, get_names, iter_fields, parse_statement, unwrap_node
from writeskew.sql.query_rewrite import CLOCK_FUNCTIONS

UNKNOWN_INTERVAL_SECONDS = DAY_SECONDS
"""For an offset from the clock that cannot be evaluated. Few leases are longer."""

_COMPARISON_OPERATORS = ("<", "<=", ">", ">=")


class ClockScope:
    """The names that a statement or a routine can use in an offset from the clock.

    `parameters` holds the text of its $n. `read_column` returns a column's greatest value.
    """

    def __init__(
        self, parameters: Sequence[str | None], read_column: Callable[[str], float | None]
    ) -> None:
        self._read_column = read_column
        self._evaluator = IntervalEvaluator(parameters, self._resolve_name)
        self._variables: dict[str, tuple[Fields, ClockScope]] = {}
        self._clock_variables: set[str] = set()

    def assign_variable(self, name: str, expression: Fields, scope: ClockScope) -> None:
        """Give the variable `name` the value that `expression` has in `scope`."""
        if scope._is_clock(expression):
            self._clock_variables.add(name)
        else:
            self._variables[name] = expression, scope

    def find_intervals(self, sql: str) -> list[float]:
        """Return the seconds of each interval that `sql` adds to or compares with the clock."""
        fields = iter_fields((parse_statement(sql) or unwrap_node(None)).fields)
        operations = (value for key, value in fields if key == "A_Expr")
        with suppress(RecursionError):
            offsets = (seconds for node in operations for seconds in self._iter_offsets(node))
            return [abs(seconds) for seconds in offsets if seconds]
        return []

    def _resolve_name(self, name: str) -> float | None:
        if name not in self._variables:
            return self._read_column(name)
        expression, scope = self._variables.pop(name)  # It may refer to itself.
        seconds = scope._evaluator.evaluate_seconds(expression)
        self._variables[name] = expression, scope
        return seconds

    def _iter_offsets(self, operation: Fields) -> Iterator[float | None]:
        """Yield the operand of `operation` that is an offset from the clock."""
        operator, evaluate = get_names(operation["name"])[-1], self._evaluator.evaluate_seconds
        operands = operation.get("lexpr", {}), operation.get("rexpr", {})
        if "BETWEEN" in operator:
            for bound in operands[1]["List"]["items"]:
                comparison = {"name": [{"String": {"sval": "<"}}], "rexpr": bound}
                yield from self._iter_offsets({**operation, **comparison})
        for reading, offset in (operands, operands[::-1]):
            if operator in ("+", "-") and self._has_clock_reading(reading):
                seconds = evaluate(offset)
                if seconds is None and self._is_clock(reading):
                    # What is subtracted may be a time.
                    is_offset = operator == "+" or _has_interval_type(offset)
                    seconds = UNKNOWN_INTERVAL_SECONDS if is_offset else None
                is_day_count = "CURRENT_DATE" in reading.get("SQLValueFunction", {}).get("op", "")
                is_day_count &= "ival" in offset.get("A_Const", {})
                yield seconds * DAY_SECONDS if seconds and is_day_count else seconds
            elif operator in _COMPARISON_OPERATORS and self._has_clock_reading(reading):
                if _is_duration(reading):  # now() - column > interval
                    yield evaluate(offset)
                sum_node = offset.get("A_Expr", {})  # column + interval < now()
                is_sum = sum_node and get_names(sum_node["name"])[-1] in ("+", "-")
                if is_sum and not self._has_clock_reading(offset):
                    terms = [evaluate(sum_node.get(side, {})) for side in ("lexpr", "rexpr")]
                    is_unknown = terms == [None, None] and self._is_clock(reading)
                    yield from [UNKNOWN_INTERVAL_SECONDS] if is_unknown else terms

    def _is_clock(self, expression: Fields) -> bool:
        match expression:
            case {"TypeCast": {"arg": {"A_Const": {"sval": {"sval": text}}}}}:
                return _is_current_time(text)
            case {"TypeCast": {"arg": argument}}:
                return self._is_clock(argument)
            case {"CoalesceExpr": {"args": arguments}}:
                return any(map(self._is_clock, arguments))
            case {"FuncCall": {"funcname": names} as call}:
                name = get_names(names)[-1]
                is_converted = name == "timezone" and self._is_clock(call.get("args", [{}])[-1])
                return is_converted or name in CLOCK_FUNCTIONS
            case {"ColumnRef": {"fields": names}}:
                return get_names(names)[-1] in self._clock_variables
            case {"SQLValueFunction": {"op": keyword}}:
                return bool(re.search("TIME|DATE", keyword))
        return False

    def _has_clock_reading(self, expression: Fields) -> bool:
        return any(self._is_clock({key: value}) for key, value in iter_fields(expression))


def _is_current_time(text: str) -> bool:
    """Return whether `text` may be a reading of the clock that the client has sent back."""
    with suppress(ValueError):
        return abs(datetime.fromisoformat(text).timestamp() - time.time()) < DAY_SECONDS
    return text == "now"


def _iter_names(expression: Fields) -> Iterator[str]:
    """Yield the name of each operator, function and type in `expression`."""
    for key, value in iter_fields(expression):
        if key in ("name", "names", "funcname") and isinstance(value, list):
            yield get_names(value)[-1]


def _is_duration(expression: Fields) -> bool:
    return not {"-", "age"}.isdisjoint(_iter_names(expression))


def _has_interval_type(expression: Fields) -> bool:
    return not {"interval", "make_interval"}.isdisjoint(_iter_names(expression))
