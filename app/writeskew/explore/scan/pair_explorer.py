"""Explore pairs of a scan file's operations, on one sandbox and one running application."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from writeskew.explore.application.sandbox import Sandbox
from writeskew.explore.application.timer_variables import TimerVariables
from writeskew.explore.runtime.options import Limits
from writeskew.explore.scan.application import Application
from writeskew.explore.scan.late_statements import LateStatementWatch
from writeskew.explore.scan.pairs import accept_read_only, has_no_write
from writeskew.explore.scan.scan_file import HttpRequest, ScanFile, ScanOperation
from writeskew.explore.scan.worker_pool import Pair, PairResult, WorkerConfig
from writeskew.postgres.connection import Connection
from writeskew.trace.exploration_report import ExplorationReport
from writeskew.trace.exploration_result import ExplorationResult, StopReason
from writeskew.trace.verdict import Verdict

_REASONS_TO_LIST_STATUSES = (StopReason.NO_COMMITTED_WRITE, StopReason.NO_STATEMENT)
_REASONS_TO_RESTART = (StopReason.NONDETERMINISM, StopReason.NO_STATEMENT)
"""What earlier requests have left in the server's memory may cause these."""


class _OperationSession:
    """A callable that performs `operation`, and records the HTTP statuses that it gets."""

    def __init__(self, operation: ScanOperation, application: Application) -> None:
        self.__name__ = operation.name
        self.statuses: set[int] = set()
        self._operation = operation
        self._application = application

    def __call__(self) -> int | None:
        if not isinstance(self._operation.action, HttpRequest):
            self._application.run_command(self._operation.action)
            return None
        status = self._application.send_request(self._operation.action)
        self.statuses.add(status)
        return status

    @property
    def is_successful_read(self) -> bool:
        return self._operation.is_read_only and all(status < 300 for status in self.statuses)


class PairExplorer:
    def __init__(self, scan_file: ScanFile, sandbox: Sandbox, application: Application) -> None:
        self._scan_file = scan_file
        self._options = {key: each for key, each in scan_file.options.items() if key != "isolation"}
        self._sandbox = sandbox
        self._application = application
        # The sandbox keeps what it has learned of a callable for as long as it is the same object.
        self._sessions = {
            each.name: _OperationSession(each, application) for each in scan_file.operations
        }
        step_seconds = self._options.get("step_seconds", Limits().step_seconds)
        sandbox.state.server_timers.connect(application.probes, step_seconds)
        sandbox.state.server_timers.variables = TimerVariables(
            application.probes.list_variables, scan_file.ignored_variables
        )
        sandbox.state.timing.is_server_idle = application.is_idle
        sandbox.state.exception_sources.append(application.probes.take_exceptions)
        self.watch = LateStatementWatch(sandbox.state, step_seconds, application.probes)

    def explore_pair(self, pair: Pair) -> list[PairResult]:
        """Explore `pair`, and return the results that have become final, of any pairs."""
        results, pending = [], [pair]
        while pending:
            result = self._run_exploration(pending.pop())
            is_hidden = not self._application.is_probed()
            results += self.watch.add_result(result, has_hidden_timers=is_hidden)
            pending += (each.pair for each in self.watch.take_outdated_results())
        return results

    def _run_exploration(self, names: Pair) -> PairResult:
        self._application.ensure_running()
        self._application.take_log()
        sessions = {name: self._sessions[name] for name in names}
        result = self._search_orders(names, restarts_server=self._scan_file.restarts_server)
        may_be_cached = result.stop and result.stop.reason in _REASONS_TO_RESTART
        can_restart = self._scan_file.command and not self._scan_file.restarts_server
        if result.verdict is Verdict.INCONCLUSIVE and may_be_cached and can_restart:
            result = self._search_orders(names, restarts_server=True)
        if has_no_write(result) and all(each.is_successful_read for each in sessions.values()):
            result = accept_read_only(result, names)
        result = _add_statuses(result, sessions)
        needs_log = result.verdict in (Verdict.FAILS, Verdict.INCONCLUSIVE)
        log = self._application.take_log() if needs_log else ""
        if result.stop and result.stop.reason is StopReason.STEP_TIMEOUT:
            self._application.stop()  # A request that hangs must not reach into the next pair.
        report = ExplorationReport(result, str(self._scan_file.path), operations=names)
        return PairResult(report, log)

    def _search_orders(self, names: Pair, *, restarts_server: bool) -> ExplorationResult:
        sessions = [self._sessions[name] for name in names]
        for session in sessions:
            session.statuses.clear()
        reset = partial(self._reset_application, restarts_server)
        return self._sandbox.explore(*sessions, reset=reset, **self._options).result

    def _reset_application(self, restarts_server: bool) -> None:
        self._application.has_run_command = False
        if restarts_server:
            self._application.stop()
        self._application.ensure_running()
        if self._scan_file.reset_command:
            self._application.run_hook("reset", self._scan_file.reset_command)


@contextmanager
def open_pair_explorer(config: WorkerConfig) -> Iterator[PairExplorer]:
    with Sandbox(
        config.dsn, template=config.template, is_temporary_server=config.is_temporary_server
    ) as sandbox:
        if level := config.scan_file.options.get("isolation"):
            with closing(Connection(config.dsn)) as admin:
                setting = f"default_transaction_isolation = '{level}'"
                admin.run(f"ALTER DATABASE {sandbox.database_name} SET {setting}")
        with closing(Application(config.scan_file, sandbox.url)) as application:
            application.ensure_running()  # The server may migrate or seed as it starts.
            with sandbox.keep_initial_state():
                yield PairExplorer(config.scan_file, sandbox, application)


def _add_statuses(
    result: ExplorationResult, sessions: dict[str, _OperationSession]
) -> ExplorationResult:
    """Explain a search in which nothing happened by the statuses that its requests got."""
    if not result.stop or result.stop.reason not in _REASONS_TO_LIST_STATUSES:
        return result
    sentences = [
        f"The operation {name} returned {' and '.join(map(str, sorted(session.statuses)))}."
        for name, session in sessions.items()
        if session.statuses
    ]
    if result.stop.reason is StopReason.NO_COMMITTED_WRITE:
        sentences.append("If an operation is meant only to read, give it read_only = true.")
    else:
        sentences.append("The application must connect to $DATABASE_URL.")
    message = " ".join([result.stop.message, *sentences])
    return replace(result, stop=result.stop._replace(message=message))
