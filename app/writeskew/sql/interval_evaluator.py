"""The number of seconds that an expression for an interval stands for."""

import re
from collections.abc import Callable, Sequence

from writeskew.sql.parse_tree import Fields, get_names

DAY_SECONDS = 86_400.0
# A month and a year have their greatest lengths, so that a jump by one of them always passes it.
_UNIT_SECONDS = {
    "us|usecs?|microseconds?": 1e-6,
    "ms|msecs?|milliseconds?": 1e-3,
    "|s|secs?|seconds?": 1.0,
    "m|mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
    "d|days?": DAY_SECONDS,
    "w|weeks?": 7 * DAY_SECONDS,
    "mons?|months?": 31 * DAY_SECONDS,
    "y|yrs?|years?": 366 * DAY_SECONDS,
}
_MAKE_INTERVAL_PARAMETERS = ("years", "months", "weeks", "days", "hours", "mins", "secs")
_FIELD_UNITS = {2: "month", 4: "year", 8: "day", 1024: "hour", 2048: "minute"}
"""The unit of `interval '1' field`, by the field's type modifier."""
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_INTERVAL_PART = re.compile(rf"([-+]?)(\d+):(\d+)(?::({_NUMBER}))?|({_NUMBER})\s*([a-z]*)")


def parse_interval(text: str) -> float | None:
    """Return the seconds of `text`, a number or an interval in PostgreSQL's or ISO 8601 format."""
    text = text.strip().lower()
    if text.startswith("p"):
        date, _, time = text[1:].partition("t")
        text = f"{date.replace('m', 'mon')} {time}"
    if _INTERVAL_PART.sub("", text).strip(" @,") not in ("", "ago"):
        return None
    total = 0.0
    for sign, hours, minutes, seconds, count, unit in _INTERVAL_PART.findall(text):
        if hours:
            total += int(f"{sign}1") * (int(hours) * 3600 + int(minutes) * 60 + float(seconds or 0))
            continue
        factors = [factor for names, factor in _UNIT_SECONDS.items() if re.fullmatch(names, unit)]
        if not factors:
            return None
        total += float(count) * factors[0]
    return total


class IntervalEvaluator:
    """Evaluates expressions of literals, `parameters` and names. Any other expression gives None.

    `resolve_name` returns the number or the seconds in a variable or a column.
    """

    def __init__(
        self, parameters: Sequence[str | None], resolve_name: Callable[[str], float | None]
    ) -> None:
        self._parameters = dict(enumerate(parameters, start=1))
        self._resolve_name = resolve_name

    def evaluate_seconds(self, node: Fields) -> float | None:
        """Return the value of a number, or the seconds of an interval."""
        match node:
            case {"TypeCast": {"arg": argument, "typeName": type_name}}:
                field = type_name.get("typmods", [{}])[0].get("A_Const", {}).get("ival", {})
                text = self._evaluate_text(argument) or ""
                is_interval = get_names(type_name["names"])[-1] == "interval"
                if is_interval and re.fullmatch(_NUMBER, text):
                    return parse_interval(text + _FIELD_UNITS.get(field.get("ival"), ""))
                return self.evaluate_seconds(argument)
            case {"FuncCall": {"funcname": name, "args": arguments}}:
                is_interval = get_names(name)[-1] == "make_interval"
                return self._evaluate_make_interval(arguments) if is_interval else None
            case {"CoalesceExpr": {"args": arguments}} | {"MinMaxExpr": {"args": arguments}}:
                return max(filter(None, map(self.evaluate_seconds, arguments)), default=None)
            case {"A_Expr": {"name": name, "rexpr": right_node} as operation} if (
                operator := get_names(name)[-1]
            ) != "||":
                left = self.evaluate_seconds(operation["lexpr"]) if "lexpr" in operation else 0.0
                right = self.evaluate_seconds(right_node)
                if left is None or not right:
                    return None
                results = {"+": left + right, "-": left - right, "*": left * right}
                return left / right if operator == "/" else results.get(operator)
        constant = self._evaluate_text(node)
        return None if constant is None else parse_interval(constant)

    def _evaluate_make_interval(self, arguments: list[Fields]) -> float | None:
        total = 0.0
        for unit, argument in zip(_MAKE_INTERVAL_PARAMETERS, arguments, strict=False):
            named = argument.get("NamedArgExpr", {"name": unit, "arg": argument})
            unit_seconds = parse_interval(f"1 {named['name']}") or 0
            if (count := self.evaluate_seconds(named["arg"])) is None:
                return None
            total += count * unit_seconds
        return total

    def _evaluate_text(self, node: Fields) -> str | None:
        match node:
            case {"A_Const": constant}:
                kinds = [kind for kind in ("ival", "fval", "sval") if kind in constant]
                return str(constant[kinds[0]].get(kinds[0], 0)) if kinds else None
            case {"ParamRef": {"number": number}}:
                return self._parameters.get(number)
            case {"ColumnRef": {"fields": names}}:
                value = self._resolve_name(get_names(names)[-1])
                return None if value is None else f"{value:f}"
            case {"TypeCast": {"arg": argument}}:
                return self._evaluate_text(argument)
            case {"A_Expr": {"name": name, "lexpr": left, "rexpr": right}} if (
                get_names(name)[-1] == "||"
            ):
                prefix, suffix = self._evaluate_text(left), self._evaluate_text(right)
                return None if prefix is None or suffix is None else prefix + suffix
        return None
