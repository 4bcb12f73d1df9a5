"""A stress test with real concurrent connections, repeated for many trials.

In each trial every run reads, waits at a barrier, and then writes as fast as it can. Two rules
replace the scenario's timing. No transaction ends until every run is ready to end its first one, is
blocked or is done, so transactions overlap under any load. Every pause after the barrier is
shortened by `scale_duration_ms`.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from math import ceil
from threading import Barrier, BrokenBarrierError, Event

from writeskew.conformance.blocking_backend import MAX_REPORTED_ROWS, BlockingBackend
from writeskew.conformance.statement_binding import StatementBinder
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.json_object import Json
from writeskew.model.scenario import Scenario
from writeskew.model.simulation import report, sql
from writeskew.model.simulation.backend_adapter import route_to_backend
from writeskew.model.simulation.event_loop import Simulation, simulate_scenario
from writeskew.model.simulation.events import EventLog
from writeskew.model.simulation.run import DONE, END, READ
from writeskew.model.simulation.workload import ScenarioWorkload

DOES_NOT_PROVE = (
    "Trials sample the orders in which overlapping runs can go, so no violation here is evidence "
    "and not proof; writeskew check tries every order. They say nothing of exactly-once delivery, "
    "of failover or a crash, or of effects outside the database, such as an email or a payment."
)

_MAX_PAUSE_MS = 2
_MAX_LOCK_TIMEOUT_MS = 20
_MAX_SCALED_PAUSE_MS = 100
_POLL_INTERVAL_SECONDS = 0.0005
_CANCEL_INTERVAL_SECONDS = 0.01

_TRIALS_PER_SCHEMA = 1_000
"""Autovacuum is off, so the tables are recreated after this many trials."""

# Reseeding would fire the guard's trigger, and recreating the tables is slow.
_RESET_SQL = {
    "credits": "DELETE FROM credits WHERE id > :seeded",
    "customers": "UPDATE customers SET version = 0 WHERE version <> 0",
    "quotas": "UPDATE quotas SET used = :existing WHERE month = :month AND used <> :existing",
    "request_keys": "DELETE FROM request_keys",
    "operations": "UPDATE operations SET state = 'absent', version = :initial_version",
    "effects": "DELETE FROM effects",
}


def run_stress_test(
    scenario: Scenario,
    schema: TemporarySchema,
    trial_count: int,
    on_trial: Callable[[int], None] = lambda done: None,
) -> Json:
    return _StressTest(scenario, schema).run(trial_count, on_trial)


def scale_duration_ms(scenario: Scenario, ms: int) -> float:
    """Return the real duration of `ms`, preserving its ratio to the lock timeout if one is set."""
    if not scenario.lock_timeout_ms:
        return min(ms, _MAX_PAUSE_MS)
    scale = min(1, _MAX_LOCK_TIMEOUT_MS / scenario.lock_timeout_ms)
    return min(ms * scale, _MAX_SCALED_PAUSE_MS)


class _StressTest:
    def __init__(self, scenario: Scenario, schema: TemporarySchema) -> None:
        self.scenario = scenario
        self.schema = schema
        # Only the simulation can say which runs are slow enough to be dispatched again.
        simulation = simulate_scenario(scenario)
        self.workload = simulation.workload
        self.redispatches = [run.number for run in simulation.runs if run.redispatch_of]
        self.connection_count = len(simulation.runs) + scenario.back_office

        self.pool = ThreadPoolExecutor(self.connection_count + 1)
        self.futures: list[Future[None]] = []
        self.barrier = Barrier(self.connection_count)
        self.ready_to_end: set[BlockingBackend] = set()
        self.may_end = Event()
        self.is_stopping = False

    def run(self, trial_count: int, on_trial: Callable[[int], None]) -> Json:
        """Run the trials on a worker thread, so that Ctrl-C never interrupts one midway."""
        driver_futures: list[Future[Json]] = []
        try:
            driver_futures.append(self.pool.submit(self._run_trials, trial_count, on_trial))
            return driver_futures[0].result()
        finally:
            self.is_stopping = True
            self.barrier.abort()
            while wait(driver_futures, 0).not_done or wait(self.futures, 0).not_done:
                self.schema.cancel_statements()
                time.sleep(_CANCEL_INTERVAL_SECONDS)
            self.pool.shutdown()
            self.schema.disconnect()

    def _run_trials(self, trial_count: int, on_trial: Callable[[int], None]) -> Json:
        scenario = self.scenario
        outcomes = Counter(dict.fromkeys(scenario.race.outcomes, 0))
        final_counts: Counter[int] = Counter()
        sqlstates: Counter[str] = Counter()
        violations = requests_served = 0
        evidence = None
        for trial in range(trial_count):
            if self.is_stopping:
                break
            if trial % _TRIALS_PER_SCHEMA == 0:
                self._prepare()
            else:
                self.schema.execute(self._reset_sql)
            workload, backends = self._run_trial()
            ((final_count,),) = self.schema.execute(self._count_sql)
            is_violation = final_count > scenario.max_count
            if not evidence or (is_violation and not violations):
                evidence = {
                    "trial": trial + 1,
                    "invariant_held": not is_violation,
                    scenario.race.count_metric: final_count,
                    **self._build_evidence(workload, backends),
                }
            violations += is_violation
            final_counts[final_count] += 1
            runs = [backend.run for backend in backends if not backend.run.is_back_office]
            outcomes.update(run.outcome for run in runs)
            sqlstates.update(code for backend in backends for code in backend.sqlstates)
            requests_served += len(report.find_served_requests(runs, scenario.race.success))
            on_trial(trial + 1)
        return {
            "server_version": self.schema.server_version,
            "inputs": scenario.to_json(),
            "trials": trial_count,
            "violations": violations,
            "final_counts": {str(count): n for count, n in sorted(final_counts.items())},
            "outcomes": dict(outcomes),
            "sqlstates": dict(sorted(sqlstates.items())),
            "duplicate_grants": outcomes[scenario.race.success] - requests_served,
            "evidence": evidence,
            "does_not_prove": DOES_NOT_PROVE,
        }

    def _prepare(self) -> None:
        scenario, schema, workload = self.scenario, self.schema, self.workload
        self._connections = schema.prepare(workload, self.connection_count)
        timers = {"lock_timeout": scenario.lock_timeout_ms}
        if schema.may_set_deadlock_timeout:
            timers["deadlock_timeout"] = scenario.deadlock_timeout_ms
        self._timers_ms = {
            name: ceil(scale_duration_ms(scenario, ms)) for name, ms in timers.items()
        }
        values = sql.get_scenario_parameters(scenario, schema.lock_space)
        if "credits" in sql.build_table_definitions(workload):
            ((values["seeded"],),) = schema.execute("SELECT max(id) FROM credits")
        reset_statements = [
            _RESET_SQL[table]
            for table in sql.build_table_definitions(workload)
            if table in _RESET_SQL
        ]
        self._reset_sql = sql.bind_parameters(";".join(reset_statements), values)
        self._count_sql = sql.build_final_count_sql(workload)

    def _run_trial(self) -> tuple[ScenarioWorkload, list[BlockingBackend]]:
        workload = ScenarioWorkload(self.scenario, adapt=route_to_backend)
        runs = {run.number: run for run in workload.all_runs}
        for number in self.redispatches:
            redispatch = workload.create_redispatch(runs[number - len(workload.runs)])
            assert redispatch
            runs[number] = redispatch
        binder = StatementBinder(workload, self.schema)
        backends = [
            BlockingBackend(runs[number], connection, binder, self._timers_ms)
            for number, connection in zip(sorted(runs), self._connections, strict=True)
        ]
        self.ready_to_end.clear()
        self.may_end.clear()
        try:
            self.futures = []
            self.futures.extend(
                self.pool.submit(self._execute_run, backend) for backend in backends
            )
            self._wait_for_overlap(backends)
        finally:
            self.may_end.set()
        for future in wait(self.futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return workload, backends

    def _execute_run(self, backend: BlockingBackend) -> None:
        run = backend.run
        with suppress(BrokenBarrierError):
            if run.stage == READ:
                backend.step()
            self.barrier.wait()
            while run.stage != DONE and not self.is_stopping:
                if run.stage == END:
                    self.ready_to_end.add(backend)
                    self.may_end.wait()
                if delay := backend.step():
                    time.sleep(scale_duration_ms(self.scenario, delay) / 1000)

    def _wait_for_overlap(self, backends: list[BlockingBackend]) -> None:
        own_pids = {backend.pid for backend in backends}
        while not self.is_stopping:
            lagging_pids = []
            for backend, future in zip(backends, self.futures, strict=True):
                if future.done():
                    future.result()
                elif backend not in self.ready_to_end:
                    lagging_pids.append(backend.pid)
            if not lagging_pids or self.schema.monitor.get_blockers(
                lagging_pids, own_pids.__contains__
            ):
                return
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _build_evidence(self, workload: ScenarioWorkload, backends: list[BlockingBackend]) -> Json:
        run_backends = [backend for backend in backends if not backend.run.is_back_office]
        runs = [backend.run for backend in run_backends]
        rows = report.build_run_rows(
            Simulation(self.scenario, workload, backends[0].machine, runs, EventLog())
        )
        back_office = workload.back_office
        return {
            "runs": list(map(_build_evidence_row, run_backends, rows, strict=True)),
            "back_office": back_office
            and _build_evidence_row(backends[-1], {"outcome": back_office.outcome}),
            "final_rows": {
                table: self._fetch_last_rows(table)
                for table in sql.build_table_definitions(workload)
            },
        }

    def _fetch_last_rows(self, table: str) -> list[Json]:
        """Fetch the last rows of `table`, without the earlier months' index padding."""
        condition = f"month = {sql.MONTH}" if table in ("credits", "quotas") else "true"
        query = (
            f"SELECT to_json(t) FROM {table} t WHERE {condition} "
            f"ORDER BY t DESC LIMIT {MAX_REPORTED_ROWS}"
        )
        return [row for (row,) in self.schema.execute(query)][::-1]


def _build_evidence_row(backend: BlockingBackend, row: Json) -> Json:
    """Return `row` without its simulated times, and with the server's results."""
    return {
        **{name: value for name, value in row.items() if not name.endswith("_ms")},
        "backend_pid": backend.pid,
        "sqlstates": backend.sqlstates,
        "statements": backend.statements,
    }
