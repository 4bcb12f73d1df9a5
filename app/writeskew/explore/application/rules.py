"""The rules that are Python functions. They may query through the application's own code."""

import inspect
import reprlib
from collections.abc import Awaitable, Sequence
from functools import partial

from writeskew.errors import Mistake
from writeskew.explore.application.callables import (
    Function,
    get_location,
    get_name,
    get_source,
    requires_argument,
)
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.exceptions import convert_exception
from writeskew.explore.application.orm_state import find_model_instance
from writeskew.explore.application.rule_runner import RuleRunner
from writeskew.explore.application.state_snapshot import StateSnapshot, take_function_snapshot
from writeskew.explore.application.workers import Worker
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.rules import READ_ONLY_SQL_TRANSACTION, Rule
from writeskew.trace.exploration_result import RuleKind
from writeskew.trace.statement_result import StatementResult

_MAX_SHOWN_VALUE_LENGTH = 80
_RESET_ADVICE = (
    "What only a rule reads is not restored between executions. Pass explore(reset=...) a "
    "function that resets it, or have the callables return what they did, or use "
    "sandbox.record_effect."
)
_ORM_ADVICE = (
    "An ORM object keeps the values that it was loaded with, so the rule cannot see the race. "
    "Load the object inside the rule, in a new session."
)


class FunctionRule:
    """The first `session_count` workers of `registry` run the callables, and the next runs this."""

    def __init__(
        self,
        kind: RuleKind,
        function: Function,
        registry: ConnectionRegistry,
        environment: Environment,
        session_count: int,
        has_reset: bool,
    ) -> None:
        source, location = get_source(function), get_location(function)
        self.rule = Rule(kind, source, get_name(function), location, self._evaluate)
        self.takes_results = requires_argument(function)
        if kind is RuleKind.INVARIANT and self.takes_results:
            raise self._create_mistake("An invariant takes no argument. A rule for the end may.")
        self._function = function
        self._session_workers: Sequence[Worker] = registry.workers[:session_count]
        self._worker = registry.workers[session_count]
        self._registry = registry
        self._runner = RuleRunner(registry, environment, session_count)
        self._has_reset = has_reset
        self._initial_state: StateSnapshot | None = None
        self._own_variables: set[str] = set()
        """Those that the rule changes itself, such as a log of what it has seen."""

    def check_initial_state(self) -> None:
        """Raise Mistake if Python state that the rule reads is left from an earlier execution."""
        state = take_function_snapshot(self._function)
        self._initial_state = self._initial_state or state
        if names := self._initial_state.find_changes(state) - self._own_variables:
            raise self._create_mistake(
                f"This rule reads {min(names)}, which an earlier execution has changed. "
                + _RESET_ADVICE
            )

    def _evaluate(self) -> StatementResult | None:
        """Return None if a session has locked what the rule reads."""
        arguments: list[object] = []
        if self.takes_results:
            workers = self._session_workers
            if self.rule.kind is RuleKind.FINALLY and any(each.exception for each in workers):
                return _create_result("t")  # A value is missing, and that failure is reported.
            arguments.append([each.exception or each.value for each in workers])
        state = take_function_snapshot(self._function)
        effect_read_count = self._registry.effect_read_count
        with self._registry.memory.record_rule(is_invariant=self.rule.kind is RuleKind.INVARIANT):
            run = self._runner.run(partial(self._call_function, arguments))
        self._own_variables |= state.find_changes(take_function_snapshot(self._function))
        if run.was_blocked:
            return None
        if isinstance(self._worker.exception, Mistake):
            raise self._worker.exception
        if run.uses_identity_map:
            raise self._create_mistake(
                f"This rule queries a session that holds objects. {_ORM_ADVICE}"
            )
        if exception := self._worker.exception:
            error = convert_exception(exception, self._worker.exception_text)
            if error.sqlstate == READ_ONLY_SQL_TRANSACTION:
                raise self._create_mistake(f"A rule may only read: {error.message}.")
            return error
        if not (run.query_count or self._registry.effect_read_count > effect_read_count):
            self._check_rule_without_query()
        assert isinstance(self._worker.value, StatementResult)
        return self._worker.value

    def _check_rule_without_query(self) -> None:
        if name := find_model_instance(take_function_snapshot(self._function)):
            raise self._create_mistake(f"This rule reads {name} and sent no query. {_ORM_ADVICE}")
        if not (self.takes_results or self._has_reset):
            raise self._create_mistake(f"This rule sent no query to the sandbox. {_RESET_ADVICE}")

    def _call_function(self, arguments: list[object]) -> object:
        """Run in the rule's thread, as must every `repr` of a user's value, which may query."""

        async def convert_awaited(awaitable: Awaitable[object]) -> StatementResult:
            return self._convert_value(await awaitable, arguments)

        value = self._function(*arguments)
        if inspect.isawaitable(value):
            return convert_awaited(value)
        return self._convert_value(value, arguments)

    def _convert_value(self, value: object, arguments: list[object]) -> StatementResult:
        if self.rule.kind in (RuleKind.SERIAL, RuleKind.OBSERVE):
            return _create_result(repr(value))
        if not isinstance(value, bool):
            raise self._create_mistake(f"A rule returns True or False, and this returns {value!r}.")
        if value or not arguments:
            return _create_result("t" if value else "f")
        # Unlike `repr`, this truncates a large value and survives a `__repr__` that raises.
        formatter = reprlib.Repr(
            maxstring=_MAX_SHOWN_VALUE_LENGTH, maxother=_MAX_SHOWN_VALUE_LENGTH
        )
        detail = f"The callables returned {formatter.repr(arguments[0])}."
        return _create_result("f")._replace(detail=detail)

    def _create_mistake(self, cause: str) -> Mistake:
        return Mistake(self.rule.error_location, cause)


def _create_result(text: str) -> StatementResult:
    return StatementResult(columns=("value",), rows=((text,),), row_count=1)
