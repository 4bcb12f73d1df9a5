"""The replay emulates 40P01 with a cancel. Here the server's own timer selects the victim."""

import time

import pytest

from tests.scenarios import load_scenario
from writeskew.conformance.replay_backend import ReplayBackend
from writeskew.conformance.trace_matching import match_trace
from writeskew.conformance.verify import verify_scenario
from writeskew.model.engine.state import WAIT
from writeskew.model.simulation.backend_adapter import route_to_backend
from writeskew.model.simulation.event_loop import EventLoop, choose_first
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.trace.sqlstates import DEADLOCK_DETECTED
from writeskew.trace.statement_result import StatementResult

TIMER_SECONDS = 2
SPACING_SECONDS = 0.3

LOCK = "advisory_lock"
PAUSE = {"step": "think", "ms": 10}
ROW_THEN_LOCK = ["lock_row", PAUSE, LOCK, "insert"]
EVERY_STATEMENT = {(run, sent): TIMER_SECONDS * 1000 for run in range(1, 4) for sent in range(1, 9)}


class RealTimerBackend(ReplayBackend):
    def __init__(self, workspace, workload):
        super().__init__(workspace, workload, EVERY_STATEMENT)
        self.victims = []

    def _wait_until_quiescent(self):
        self._real_timers_due.clear()  # Here they may fire at any time.
        super()._wait_until_quiescent()

    def execute(self, statement, run):
        value = super().execute(statement, run)
        if value is WAIT:
            time.sleep(
                SPACING_SECONDS
            )  # So that real timers fire in the order of the virtual ones.
        return value

    def is_deadlocked(self, run):
        deadline = time.monotonic() + TIMER_SECONDS + SPACING_SECONDS
        while run.number in self._in_flight and time.monotonic() < deadline:
            self._wait_until_quiescent()
        if self._finished.get(run.number, StatementResult()).sqlstate != DEADLOCK_DETECTED:
            return False
        self.victims.append(run.number)
        del self._finished[run.number]
        return True


@pytest.mark.parametrize(
    ("runs", "victims"),
    [
        pytest.param(
            [
                {"guard": ROW_THEN_LOCK},
                {"guard": [LOCK, {**PAUSE, "ms": 20}, "lock_row", "insert"]},
            ],
            [1],
            id="the first waiter, when the cycle closes in time",
        ),
        pytest.param(
            [{"guard": ROW_THEN_LOCK}, {"guard": [LOCK, "think", "lock_row", "insert"]}],
            [2],
            id="whoever closes the cycle, after the first waiter has checked",
        ),
    ],
)
def test_model_selects_same_victim_as_server(workspace, runs, victims):
    scenario = load_scenario({"runs": runs, "gap_ms": 0, "retries": 0})
    workload = ScenarioWorkload(scenario, adapt=route_to_backend)
    server = RealTimerBackend(workspace, workload)
    real = EventLoop(workload, server, choose_first).run()
    assert server.victims == victims
    assert match_trace(real)[1] is None


def test_waiter_queued_ahead_of_deadlock_is_also_victim(workspace):
    runs = [
        {"guard": ROW_THEN_LOCK},
        {"guard": [LOCK, {**PAUSE, "ms": 20}, "lock_row", "insert"]},
        {"guard": [LOCK, "insert"]},
    ]
    test_model_selects_same_victim_as_server(workspace, runs, [3, 1])


CYCLE_OF_QUEUE_ORDER = [
    {"guard": ["insert", {**PAUSE, "ms": 20}, LOCK]},
    {"guard": [{"step": "lock_table", "mode": "share"}, "insert"]},
    {"guard": [LOCK, PAUSE, "insert"]},
]


def test_soft_cycle_is_resolved_without_error(workspace):
    result = verify_scenario(load_scenario({"runs": CYCLE_OF_QUEUE_ORDER, "gap_ms": 0}), workspace)
    assert result["agrees"]
    assert result["postgres"]["metrics"]["deadlocks"] == 0
    assert result["postgres"]["runs"][2]["lock_wait_ms"] == 990


def test_queue_reordering_fires_no_other_timer(workspace):
    """Customer 2's runs are deadlocked all the while, and their virtual timers are due later."""
    row = {"step": "lock_row", "row": "quota"}
    runs = [{**run, "customer": 1} for run in CYCLE_OF_QUEUE_ORDER] + [
        {"guard": [first, {**PAUSE, "ms": 500}, second, "insert"], "customer": 2}
        for first, second in [(row, LOCK), (LOCK, row)]
    ]
    late_check = {"runs": runs, "gap_ms": 0, "customers": 2, "retries": 0}
    result = verify_scenario(load_scenario(late_check), workspace)
    assert result["agrees"], result["first_difference"]
    assert result["postgres"]["metrics"]["deadlocks"] == 1


def test_replay_slower_than_real_timer_agrees(workspace, monkeypatch):
    execute = ReplayBackend.execute

    def execute_with_delay(server, statement, run):
        value = execute(server, statement, run)
        if value is WAIT and run.number == 1:  # The cycle is closed, and no check is due yet.
            time.sleep(1.1)
        return value

    monkeypatch.setattr(ReplayBackend, "execute", execute_with_delay)
    concurrent_run = {"guard": [LOCK, "insert"], "start_ms": 500}
    scenario = load_scenario({"runs": [*CYCLE_OF_QUEUE_ORDER, concurrent_run], "gap_ms": 0})
    assert verify_scenario(scenario, workspace)["agrees"]
