"""Searches the schedules of some callables, and starts again whenever it learns more about them.

A restart follows the discovery of a Python lock, a shared variable, a poller, a late timer, a
cache, a random value or a reading of the clock. All searches share one budget.
"""

from collections.abc import Mapping
from dataclasses import replace
from textwrap import dedent

from writeskew.explore.application.assumptions import iter_assumptions
from writeskew.explore.application.callables import build_identity_key, get_symmetry_classes
from writeskew.explore.application.clock import ClientClock
from writeskew.explore.application.connection_registry import ConnectionRegistry
from writeskew.explore.application.determinism import (
    DeterminismChecker,
    NondeterminismError,
)
from writeskew.explore.application.observations import (
    InvalidSearchError,
    RestartSearchError,
    StrayRequestError,
    Variant,
)
from writeskew.explore.application.options import Race
from writeskew.explore.application.program import (
    CallableProgram,
    create_no_statement_stop,
    get_failure_key,
)
from writeskew.explore.application.recovery import Recovery
from writeskew.explore.application.reset import run_reset
from writeskew.explore.application.result import Exploration
from writeskew.explore.application.rules import FunctionRule
from writeskew.explore.application.session import SearchContext
from writeskew.explore.application.shared_memory import OpaqueMode
from writeskew.explore.application.teardown import Teardown
from writeskew.explore.dependence.profile import Feature
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import STALL_MARGIN_SECONDS
from writeskew.explore.runtime.explorer import Explorer
from writeskew.explore.runtime.program import FaultModel
from writeskew.explore.runtime.rules import Rule
from writeskew.explore.search.portfolio import PortfolioOptions
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.postgres.restore import RestoreError
from writeskew.trace.exploration_result import ExplorationResult, History, SearchStop, StopReason
from writeskew.trace.statement_result import Row
from writeskew.trace.verdict import Verdict

_RESTORE_ADVICE = "Every order must start from the same database, so do this before the search."
_COMPLETE_REASONS = (None, StopReason.PREEMPTION_BOUND, StopReason.NO_COMMITTED_WRITE)
"""The search has run every schedule that it was asked for."""
_PROCEDURE_STOP = SearchStop(
    StopReason.CONCURRENT_REQUESTS,
    "A callable uses LISTEN, and is not ordered among the commits inside a procedure, which may "
    "send notifications. Let the caller commit.",
)
_NO_FAULTS = FaultModel(0, max_stall_seconds=0)
_MIN_EXTERNAL_DPOR_EXECUTIONS = 32
"""For clients in another process, the opaque search repeats the schedules with one preemption."""
_MAX_OPAQUE_EXECUTIONS = 100
"""If all orders of the uses of opaque state are estimated to take more, they are not run."""
_LIMIT_REASONS = (StopReason.EXECUTION_LIMIT, StopReason.TIME_LIMIT, StopReason.STEP_TIMEOUT)


class SearchLoop:
    def __init__(self, race: Race, registry: ConnectionRegistry, environment: Environment) -> None:
        self._race = race
        self._registry = registry
        self._environment = environment
        self._observations = registry.observations
        self._clock = ClientClock(environment)
        self._teardown = Teardown(registry, environment)
        self._rules: list[Rule] = []
        self._function_rules: list[FunctionRule] = []
        for kind, source in race.rules:
            if isinstance(source, str):
                self._rules.append(Rule(kind, dedent(source).strip()))
                continue
            count, has_reset = len(race.functions), race.reset is not None
            rule = FunctionRule(kind, source, registry, environment, count, has_reset)
            self._function_rules.append(rule)
            self._rules.append(rule.rule)
        # A rule can tell copies apart by their positions among the return values.
        self._uses_symmetry = not any(rule.takes_results for rule in self._function_rules)
        if registry.timing.has_external_clients:
            environment.options = environment.options._replace(
                portfolio=PortfolioOptions(_MIN_EXTERNAL_DPOR_EXECUTIONS)
            )
        self._recovery = Recovery(registry, environment)
        self._observed: Mapping[tuple[Row, ...], History] = {}
        environment.before_execution = self._prepare_execution

    def explore(self) -> Exploration:
        memory, timing = self._registry.memory, self._registry.timing
        observations = self._observations
        function_keys = {*map(build_identity_key, self._race.functions)}
        try:
            exploration = self._search_variants()
            if _is_complete(exploration) and self._needs_opaque_search():
                estimate = self._environment.budget.execution_count * memory.count_opaque_orders()
                is_small = estimate <= _MAX_OPAQUE_EXECUTIONS and not timing.has_external_clients
                exploration = (
                    self._search_opaque_state()
                    or (self._search_all_opaque_orders() if is_small else None)
                    or exploration
                )
        finally:
            memory.restore_variables()
        if exploration.order is None and self._recovery.earlier_violation:
            exploration = self._recovery.earlier_violation
        is_complete = _is_complete(exploration)  # Else a statement may not have had its turn.
        timing.stray_templates -= observations.final_templates
        timing.vanished_writes = observations.find_vanished_writes() if is_complete else set()
        if is_complete:
            self._registry.cached_queries.end_exploration(
                function_keys, observations.find_vanished_reads(), observations.final_templates
            )
        result = replace(exploration.result, observed=self._observed)
        return Exploration(self._add_stop_and_assumptions(result), exploration.exception)

    def _search_variants(self) -> Exploration:
        """Search once for each order of the callables' parallel requests: usually only once."""
        observations, memory = self._observations, self._registry.memory
        searched: set[tuple[Variant, OpaqueMode]] = set()
        while variants := [
            each
            for each in observations.list_variants()
            if (each, memory.opaque_mode) not in searched
        ]:
            observations.variant = variants[0]
            exploration = self._search_until_stable()
            searched.add((variants[0], memory.opaque_mode))
            self._observed = {**exploration.result.observed, **self._observed}
            if not _is_complete(exploration):
                break
        return exploration

    def _needs_opaque_search(self) -> bool:
        memory = self._registry.memory
        is_shared = bool(memory.opaque_paths) and len(self._race.functions) > 1
        return is_shared and memory.opaque_mode is OpaqueMode.IGNORED

    def _search_opaque_state(self) -> Exploration | None:
        """Run every schedule with one preemption at a use of opaque state.

        Also run the sessions in turn: a state that each one saves and restores shows only then.
        Return None if that confirms the proof. A session that behaves differently in one of them
        turns this into a search of all their schedules.
        """
        memory, options = self._registry.memory, self._environment.options
        memory.set_opaque_mode(OpaqueMode.TESTED)
        bound = 0 if options.preemption_bound == 0 else 1
        portfolio = options.portfolio._replace(
            includes_round_robin=options.preemption_bound is None
        )
        self._environment.options = options._replace(preemption_bound=bound, portfolio=portfolio)
        exploration = self._search_variants()
        is_confirmed = _is_complete(exploration) and memory.opaque_mode is OpaqueMode.TESTED
        return None if is_confirmed else exploration

    def _search_all_opaque_orders(self) -> Exploration | None:
        """Run every schedule of the uses of opaque state. Return None if the proof stands.

        The proof keeps its assumption if this search is cut short, as by a lock on a file.
        """
        memory = self._registry.memory
        if self._race.options.preemption_bound is not None:
            return None
        memory.set_opaque_mode(OpaqueMode.TESTED_EXHAUSTIVELY)
        self._environment.options = self._environment.options._replace(preemption_bound=None)
        exploration = self._search_variants()
        if exploration.order or memory.opaque_mode is OpaqueMode.SHARED:
            return exploration
        memory.has_run_all_opaque_orders = _is_complete(exploration)
        is_cut_short = exploration.stop_reason in _LIMIT_REASONS
        return None if memory.has_run_all_opaque_orders or is_cut_short else exploration

    def _search_until_stable(self) -> Exploration:
        while True:
            explorer = self._create_explorer()
            try:
                self._run_search(explorer)
            except SearchAbortedError as error:  # `reset` has timed out.
                return Exploration(_make_inconclusive(explorer.build_result(), error.stop))
            except RestoreError as error:
                failure = SearchStop(StopReason.RESTORE_FAILED, f"{error} {_RESTORE_ADVICE}")
                return Exploration(_make_inconclusive(explorer.build_result(), failure))
            except (
                StrayRequestError,
                NondeterminismError,
                RestartSearchError,
            ) as error:
                exploration = self._build_exploration(explorer)
                if self._registry.memory.has_invalid_start():
                    self._registry.memory.update_steps()
                    continue
                self._observations.discarded_templates |= self._checker.sent_templates
                is_valid = not isinstance(error, (StrayRequestError, InvalidSearchError))
                if exploration.order is not None and is_valid:
                    self._recovery.earlier_violation = exploration
                if self._registry.memory.update_steps() and isinstance(error, NondeterminismError):
                    continue  # A variable that is now known to be shared may explain it.
                if stop := self._recovery.handle_error(error):
                    return Exploration(_make_inconclusive(exploration.result, stop))
            else:
                if self._registry.memory.has_invalid_start(is_search_over=True):
                    self._recovery.earlier_violation = None
                    self._registry.memory.update_steps()
                    continue
                self._observations.final_templates |= self._checker.sent_templates
                self._recovery.check_explanation(self._checker)
                return self._build_exploration(explorer)

    def _create_explorer(self) -> Explorer:
        race, observations = self._race, self._observations
        is_strict = self._recovery.nondeterminism is None
        self._checker = DeterminismChecker(observations.random_values, is_strict=is_strict)
        context = SearchContext(
            self._registry, self._environment.workload, self._checker, self._clock
        )
        classes = (
            get_symmetry_classes(race.functions)
            if self._uses_symmetry
            else range(len(race.functions))
        )
        self._programs = [
            CallableProgram(
                function,
                index,
                (classes[index], observations.variant[index]),
                self._get_fault_model(),
                context,
                self._teardown,
            )
            for index, function in enumerate(race.functions)
        ]
        return Explorer(self._environment, self._programs, self._rules)

    def _get_fault_model(self) -> FaultModel:
        race = self._race
        if self._registry.memory.opaque_mode is OpaqueMode.TESTED and not race.options.schedule:
            return _NO_FAULTS
        if self._clock.timer_stall_seconds and race.fault_model.max_stall_seconds is None:
            longest_seconds = self._environment.workload.longest_interval_seconds
            seconds = max(self._clock.timer_stall_seconds, longest_seconds + STALL_MARGIN_SECONDS)
            return race.fault_model._replace(max_stall_seconds=seconds)
        return race.fault_model

    def _run_search(self, explorer: Explorer) -> None:
        try:
            run_reset(self._race, self._registry, self._environment)
            explorer.run()
            is_shared = self._registry.memory.opaque_mode is OpaqueMode.SHARED
            has_repeats = self._checker.execution_count > 1 and not is_shared
            if not (has_repeats or self._needs_opaque_search()) and _is_proof(
                explorer.build_result()
            ):
                explorer.run()  # Only a repeated history can reveal nondeterminism.
            has_violation = explorer.build_result().counterexample is not None
            if has_violation or not self._needs_opaque_search():
                self._teardown.fire_deferred_timers()
            self._registry.server_timers.check_sites()
            if not has_violation:
                self._check_reductions()
                self._watch_for_late_statements()
        except StrayRequestError, NondeterminismError, RestartSearchError:
            self._teardown.lets_callables_finish = True
            raise
        finally:
            self._clock.reset()
            explorer.executor.end_execution()
            self._teardown.end_execution()
            self._teardown.lets_callables_finish = False

    def _watch_for_late_statements(self) -> None:
        registry, timing = self._registry, self._registry.timing
        timing.extend_watch(registry.server_timers.find_watch_seconds())
        if timing.defers_watch:
            return
        # A server outlives its requests, and a poller that sends nothing may be a scheduler.
        has_server = timing.has_external_clients and not registry.activity.starts_children
        if has_server or registry.activity.project_poller_count > registry.background.client_count:
            timing.watch_hidden_timers(registry.step_seconds)
        registry.watch_for_stray_requests(timing.watch_deadline)

    def _prepare_execution(self) -> None:
        self._registry.server_timers.check_sites()
        self._check_reductions()
        self._checker.start_execution()
        run_reset(self._race, self._registry, self._environment)
        self._registry.uncaught_exceptions.start_execution()
        self._registry.python_locks.start_execution()
        # A flag may guard the start of a service, which must not be started again.
        self._registry.memory.start_execution(restores=not self._observations.services)
        for rule in self._function_rules:
            rule.check_initial_state()

    def _check_reductions(self) -> None:
        has_copies = len({each.symmetry_class for each in self._programs}) < len(self._programs)
        has_lost_symmetry = has_copies and not self._checker.are_copies_symmetric
        self._uses_symmetry &= self._checker.are_copies_symmetric
        has_new_steps = self._clock.update_ordered_paths() | self._registry.memory.update_steps()
        has_new_orders = self._observations.statement_timeouts.update_exclusions()
        if has_new_steps or has_new_orders or has_lost_symmetry:
            raise RestartSearchError

    def _build_exploration(self, explorer: Explorer) -> Exploration:
        result = explorer.build_result()
        events = result.counterexample.history.events if result.counterexample else ()
        exceptions = (
            self._programs[each.actor].exceptions.get(get_failure_key(each)) for each in events
        )
        return Exploration(result, next((each for each in exceptions if each is not None), None))

    def _add_stop_and_assumptions(self, result: ExplorationResult) -> ExplorationResult:
        """Add this front end's stop reasons and assumptions to a `result` without a violation."""
        registry, budget = self._registry, self._environment.budget
        result = replace(
            result, execution_count=budget.execution_count, seconds=budget.elapsed_seconds
        )
        if result.counterexample:
            return result
        stop = self._recovery.nondeterminism
        reason = result.stop and result.stop.reason
        if reason in _COMPLETE_REASONS:
            stop = stop or self._recovery.find_stop() or self._find_stop()
        if stop or reason in (*_COMPLETE_REASONS, StopReason.NONDETERMINISM):
            judges_results = not self._rules or any(r.takes_results for r in self._function_rules)
            should_repeat = self._observations.should_repeat
            stop = registry.memory.find_stop(should_repeat, judges_results=judges_results) or stop
        assumptions = iter_assumptions(self._race, registry, self._environment)
        result = replace(result, assumptions=[*result.assumptions, *assumptions])
        return _make_inconclusive(result, stop) if stop else result

    def _find_stop(self) -> SearchStop | None:
        registry, checker = self._registry, self._checker
        stop = self._observations.find_stop(registry.timing.has_external_clients)
        stop = stop or registry.cached_queries.find_stop()
        stop = stop or registry.server_timers.find_stop(
            has_pollers=bool(registry.background.templates),
            has_late_statements=bool(registry.timing.late_templates),
        )
        commits_inside = Feature.ENDS_TRANSACTION in self._environment.workload.features
        if commits_inside and registry.listeners.has_listening_session:
            stop = stop or _PROCEDURE_STOP
        for identity, name in checker.silent_callables.items():
            if identity not in checker.sending_callables:
                return stop or create_no_statement_stop(name)
        return stop


def _is_complete(exploration: Exploration) -> bool:
    """Return whether the search has run all that it was asked for, and has found no violation."""
    reasons = (*_COMPLETE_REASONS, StopReason.REPLAY_COMPLETED)
    return exploration.order is None and exploration.stop_reason in reasons


def _is_proof(result: ExplorationResult) -> bool:
    return result.verdict in (Verdict.SAFE, Verdict.BOUNDED)


def _make_inconclusive(result: ExplorationResult, stop: SearchStop) -> ExplorationResult:
    return replace(
        result,
        verdict=Verdict.INCONCLUSIVE,
        stop=stop,
        preemptions_covered=None,
        counterexample=None,
    )
