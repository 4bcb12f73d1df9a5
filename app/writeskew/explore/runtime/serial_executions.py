"""The results that a SERIAL rule allows: those of the sessions run one after another."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from writeskew.explore.runtime.executor import Executor
from writeskew.explore.runtime.rules import Rule, RuleChecker
from writeskew.explore.runtime.session import Session
from writeskew.explore.search.transition_system import Transition
from writeskew.trace.events import Event
from writeskew.trace.exploration_result import RuleKind, RuleViolation
from writeskew.trace.statement_result import Row, StatementResult


class SerialResults:
    def __init__(self, executor: Executor, checker: RuleChecker) -> None:
        """Run every serial order, if there is such a rule."""
        self._executor = executor
        self._results: dict[tuple[Rule, Hashable], set[tuple[Row, ...]]] = defaultdict(set)
        rules = checker.get_rules(RuleKind.SERIAL)
        classes = {index: each.symmetry_class for index, each in enumerate(executor.programs)}
        for order in iter_serial_orders(classes) if rules else ():
            executor.start_execution()
            for count in range(len(order) + 1):
                group = _get_group(executor.sessions[index] for index in order[:count])
                for rule in rules:
                    self._results[rule, group].add(_sort_rows(checker.evaluate(rule)))
                for index in order[count : count + 1]:
                    run_session(executor, index)

    def find_violation(self, rule: Rule, result: StatementResult) -> RuleViolation | None:
        """Judge the `result` of `rule`. The serial order may lack the sessions that gave up."""
        sessions = self._executor.sessions
        finished = (each for each in sessions if not (each.outcome and each.outcome.has_aborted))
        allowed = (
            self._results[rule, _get_group(sessions)] | self._results[rule, _get_group(finished)]
        )
        if not result.sqlstate and _sort_rows(result) in allowed:
            return None
        return rule.create_violation(result)._replace(serial_results=sorted(allowed, key=repr))


def run_session(executor: Executor, index: int) -> list[Event]:
    """Run the session with that `index` until it ends or blocks, and return its events."""
    events: list[Event] = []
    while Transition(index) in executor.get_enabled_transitions():
        events += executor.execute_transition(Transition(index)).events
    return events


def iter_serial_orders(classes: Mapping[int, Hashable]) -> Iterator[tuple[int, ...]]:
    """Yield the orders of the sessions, up to swaps within one of their symmetry `classes`."""
    if not classes:
        yield ()
    for first in {each: index for index, each in reversed([*classes.items()])}.values():
        others = {index: each for index, each in classes.items() if index != first}
        yield from ((first, *rest) for rest in iter_serial_orders(others))


def _get_group(sessions: Iterable[Session]) -> Hashable:
    return frozenset(Counter(session.program.symmetry_class for session in sessions).items())


def _sort_rows(result: StatementResult | None) -> tuple[Row, ...]:
    """Sort the rows of `result`, as a query with no ORDER BY gives their physical order."""
    return tuple(sorted(result.rows if result else (), key=repr))
