"""A callable as a program of the explorer: its calls, their redelivery, and its outcome."""

from collections.abc import Hashable
from typing import Any

from writeskew.explore.application.call_stack import find_call_site, find_raise_location
from writeskew.explore.application.callables import Function, build_identity_key, get_name
from writeskew.explore.application.django_connections import close_broken_connections
from writeskew.explore.application.exceptions import (
    convert_exception,
    get_message,
    is_connection_error,
)
from writeskew.explore.application.session import CallableSession, SearchContext
from writeskew.explore.application.shared_memory import OpaqueMode
from writeskew.explore.application.teardown import Teardown
from writeskew.explore.runtime.program import FaultModel, Outcome, SchedulingPoint, Steps
from writeskew.explore.runtime.step_protocol import StepProtocol
from writeskew.explore.search.transition_system import SearchAbortedError
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import SearchStop, StopReason
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE, QUERY_CANCELED

MAX_STEPS = 1_000
"""Of one callable in one execution. One that takes more is assumed never to end."""
_MAX_KEPT_EXCEPTIONS = 100
_FROM_WORK = " from work that the callable started"


class CallableProgram:
    """The session with that `index`, which calls `function`."""

    def __init__(
        self,
        function: Function,
        index: int,
        symmetry_class: Hashable,
        fault_model: FaultModel,
        context: SearchContext,
        teardown: Teardown,
    ) -> None:
        self.name = f"{get_name(function) or 'session'} {index + 1}"
        self.symmetry_class = symmetry_class
        self.fault_model = fault_model
        self.worker = context.registry.workers[index]
        self.exceptions: dict[Hashable, BaseException] = {}
        """Those that have escaped, by `get_failure_key`. Events must stay picklable."""
        self._function = function
        self._identity = build_identity_key(function), context.registry.observations.variant[index]
        self._index = index
        self._context = context
        self._teardown = teardown
        self._injected_timeouts: set[str] = set()
        self._timeout_setting = ""
        """The `statement_timeout` at the latest error that was injected."""

    def run(self, protocol: StepProtocol) -> Steps[Outcome]:
        """Run the callable, and watch which faults the scheduler injects on the way."""
        registry, checker = self._context.registry, self._context.checker
        session = CallableSession(self.name, self._identity, protocol, self._context)
        steps, step_count = self._run_calls(session, protocol), 0
        value: Any = None
        self._injected_timeouts = set()
        while True:
            try:
                request = steps.send(value)
            except StopIteration as stop:
                outcome: Outcome = stop.value
                break
            value = yield request
            if isinstance(request, SchedulingPoint):
                registry.check_for_stray_requests()
                checker.record_transition(self.name, value)
                self._check_step_count(step_count := step_count + 1)
                if value:
                    session.prepare_crash()
            elif error := protocol.injected_error:
                self._injected_timeouts |= {LOCK_NOT_AVAILABLE, QUERY_CANCELED} & {error.sqlstate}
                self._timeout_setting = request.backend.settings.get("statement_timeout", "")
        self._record_durations(session)
        if not step_count:  # The search sees a failure only as the result of a step.
            yield SchedulingPoint(can_crash=False)
        return outcome

    def abandon(self) -> None:
        """End all programs at once, as one may be waiting for a resource that another holds."""
        if self._index == 0:
            self._context.clock.reset()
            self._teardown.end_execution()
            self._teardown.fire_server_timers()

    def can_handle(self, sqlstate: str) -> bool:
        return True

    def get_state(self) -> None:
        """Return None, as a callable's variables are not visible."""

    def advance_clock(self, seconds: float) -> None:
        self._context.clock.shift(seconds)

    def _run_calls(self, session: CallableSession, protocol: StepProtocol) -> Steps[Outcome]:
        """Call the callable again while a crash makes it fail, as a queue redelivers a job."""
        has_crashed = False
        while True:
            yield from session.run_call(self._call_function)
            exception = self.worker.exception
            has_crashed |= session.has_crashed
            self.worker.has_lost_connection |= session.has_crashed
            is_lost = exception is not None and is_connection_error(exception)
            is_unhandled = is_lost or (exception is not None and not session.statement_count)
            if not (session.has_crashed and (session.must_redeliver or is_unhandled)):
                break
        if has_crashed and is_lost:
            raise SearchAbortedError(
                StopReason.CONNECTION_LOST,
                f"After a crash, {self.name} was called again and used a closed connection. With "
                "crashes, a callable must connect by itself or use a pool.",
            )
        registry = self._context.registry
        external_exceptions = registry.uncaught_exceptions.take_external_exceptions()
        if exception is not None:
            return self._report_exception(exception, self.worker.exception_text, protocol)
        uncaught = registry.uncaught_exceptions.take_exceptions(self._index, registry.step_seconds)
        if not has_crashed:
            uncaught += external_exceptions
            uncaught += registry.uncaught_exceptions.exit_statuses.iter_errors(
                self._index, self.worker.value, registry.timing.has_external_clients
            )
        for each in uncaught:
            if not (has_crashed and is_connection_error(each)):  # The crash has ended that work.
                return self._report_exception(each, get_message(each), protocol, _FROM_WORK)
        checker = self._context.checker
        if session.statement_count or has_crashed or protocol.error_codes:
            checker.sending_callables.add(self._identity)
        elif session.has_used_memory or self._may_be_refused(session):
            # State outside the database may let it send one in another order.
            checker.silent_callables[self._identity] = self.name
        else:
            raise SearchAbortedError(*create_no_statement_stop(self.name))
        checker.add_statement(self.name, session.history, "its return")
        memory = registry.memory
        if memory.opaque_mode is not OpaqueMode.IGNORED:
            checker.check_return_value(self.name, session.history, self.worker.value)
        memory.record_result(self.worker.value)
        return Outcome(value=self.worker.value)

    def _may_be_refused(self, session: CallableSession) -> bool:
        """Return whether opaque state may have stopped `session`, while others reach the proxy."""
        registry = self._context.registry
        has_senders = bool(registry.reservations or self._context.checker.sending_callables)
        is_observed = has_senders and not registry.timing.has_external_clients
        return is_observed and session.history.path in registry.memory.opaque_paths

    def _call_function(self) -> object:
        if self.worker.has_lost_connection:
            close_broken_connections()
            self.worker.has_lost_connection = False
        return self._function()

    def _report_exception(
        self, exception: BaseException, text: str, protocol: StepProtocol, origin: str = ""
    ) -> Outcome:
        error = convert_exception(exception, text)
        if error.sqlstate in self._injected_timeouts:
            timeouts = self._context.registry.observations.statement_timeouts
            is_lock_timeout = error.sqlstate == LOCK_NOT_AVAILABLE
            is_feasible = is_lock_timeout or timeouts.check_feasibility(self._timeout_setting)
            return Outcome(has_aborted=True, is_infeasible=not is_feasible)
        file, line = find_raise_location(exception) or SourceLocation("")
        message = f"An exception escapes{origin}." if line or origin else ""
        failure = Event(
            0, self._index, EventKind.ERROR, message=message, file=file, line=line, result=error
        )
        protocol.log.record_event(failure)
        if len(self.exceptions) < _MAX_KEPT_EXCEPTIONS:
            self.exceptions.setdefault(get_failure_key(failure), exception)
        return Outcome(failure, value=exception)

    def _record_durations(self, session: CallableSession) -> None:
        stall_seconds = self.fault_model.max_stall_seconds
        if stall_seconds is None:
            stall_seconds = self._context.workload.longest_interval_seconds
        timeouts = self._context.registry.observations.statement_timeouts
        timeouts.record_session(session.segments, stall_seconds)

    def _check_step_count(self, step_count: int) -> None:
        if step_count > MAX_STEPS:
            location = find_call_site(self.worker.get_stack()).location
            raise SearchAbortedError(
                StopReason.STEP_LIMIT,
                f"{self.name} has not ended after {MAX_STEPS:,} steps"
                f"{f', and is at {location}' if location else ''}. A loop that retries until "
                "another session has acted needs a limit.",
            )


def create_no_statement_stop(name: str) -> SearchStop:
    return SearchStop(
        StopReason.NO_STATEMENT,
        f"{name} returned without sending a statement. It must connect to the sandbox's url, and "
        "read or change rows. If it remembers an earlier call, make it forget that with "
        "explore(reset=...).",
    )


def get_failure_key(event: Event) -> Hashable:
    """Return a key that the same exception has in every execution."""
    return event.file, event.line, event.sql, event.result and event.result.sqlstate
