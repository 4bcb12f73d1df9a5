"""The keyword arguments of `Sandbox.explore`, and their validation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from writeskew.explore.application.callables import Function
from writeskew.explore.runtime.options import ExploreOptions, Limits
from writeskew.explore.runtime.program import FaultModel
from writeskew.explore.search.schedule import Schedule
from writeskew.trace.exploration_result import RuleKind

type RuleSource = str | Function

_RULE_KINDS = {
    "invariant": RuleKind.INVARIANT,
    "finally_": RuleKind.FINALLY,
    "serial": RuleKind.SERIAL,
    "observe": RuleKind.OBSERVE,
}
_LIMIT_FIELDS = {
    "max_orders": "max_executions",
    "max_seconds": "max_seconds",
    "step_seconds": "step_seconds",
}
_NUMBER_TYPES = {
    **dict.fromkeys(["max_orders", "max_switches", "crashes"], (int,)),
    **dict.fromkeys(["max_seconds", "step_seconds", "settle_seconds", "max_stall"], (int, float)),
}


class Options(TypedDict, total=False):
    """docs/application.md describes each."""

    invariant: RuleSource | Sequence[RuleSource]
    finally_: RuleSource | Sequence[RuleSource]
    serial: RuleSource | Sequence[RuleSource]
    observe: RuleSource
    ignore: Sequence[str]
    reset: Callable[[], object] | None
    crashes: int
    max_stall: float | None
    order: str | None
    max_switches: int | None
    reductions: bool
    max_orders: int
    max_seconds: float
    step_seconds: float
    settle_seconds: float


class Race(NamedTuple):
    functions: Sequence[Function]
    rules: Sequence[tuple[RuleKind, RuleSource]]
    options: ExploreOptions
    fault_model: FaultModel
    reset: Callable[[], object] | None
    settle_seconds: float | None


def parse_race(callables: Sequence[Function], keywords: Mapping[str, Any]) -> Race:
    """Raise TypeError or ValueError unless `callables` and `keywords` are valid arguments."""
    if unknown := sorted(keywords.keys() - Options.__optional_keys__):
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"explore() has no option {unknown[0]!r}. It has {known}.")
    if not callables or not all(map(callable, callables)):
        raise TypeError("explore() takes the functions themselves, such as lambda: refund(60).")
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, types in _NUMBER_TYPES.items():
        if name in given and not (type(given[name]) in types and given[name] >= 0):
            kind = "a number" if float in types else "an integer"
            raise ValueError(f"{name} takes {kind} of at least 0, and not {given[name]!r}.")
    if not callable(given.get("reset", object)):
        raise TypeError(f"reset takes a function, and not {given['reset']!r}.")
    ignore = given.get("ignore", ())
    if not (isinstance(ignore, list | tuple) and all(isinstance(each, str) for each in ignore)):
        raise TypeError(f'ignore takes a list such as ["table.column"], and not {ignore!r}.')
    if "order" in given:
        Schedule.parse(given["order"], len(callables))
    options = ExploreOptions(
        Limits(**{field: given[name] for name, field in _LIMIT_FIELDS.items() if name in given}),
        preemption_bound=given.get("max_switches"),
        use_reductions=given.get("reductions", True),
        schedule=given.get("order"),
        ignore=ignore,
    )
    fault_model = FaultModel(given.get("crashes", 0), max_stall_seconds=given.get("max_stall"))
    rules = [
        (kind, source)
        for name, kind in _RULE_KINDS.items()
        for source in _list_rule_sources(name, keywords.get(name, ()))
    ]
    return Race(
        callables, rules, options, fault_model, given.get("reset"), given.get("settle_seconds")
    )


def _list_rule_sources(name: str, value: Any) -> Sequence[RuleSource]:
    sources = value if isinstance(value, list | tuple) else [value]
    for source in sources:
        if not (isinstance(source, str) or callable(source)):
            raise TypeError(f"{name} takes a query or a function, and not {source!r}.")
    return sources
