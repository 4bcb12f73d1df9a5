"""The search visits one state per fingerprint, so such states must reach the same final states."""

from contextlib import suppress
from operator import attrgetter

import pytest

from tests.scenarios import generate_scenario, load_scenario
from writeskew.model.analysis import fingerprint
from writeskew.model.analysis.fingerprint import Fingerprinter
from writeskew.model.engine import deadlock
from writeskew.model.simulation.explicit_schedule import execute_transition
from writeskew.model.simulation.run import DONE, WAITING
from writeskew.model.simulation.state_machine import StateMachine
from writeskew.model.simulation.workload import ScenarioWorkload

MAX_STATES = 800


class StateLimitError(Exception):
    pass


class StatelessSearch:
    """Enumerates every schedule of a scenario without a visited set."""

    def __init__(self, scenario):
        workload = ScenarioWorkload(
            scenario._replace(order=None, run_timeout_ms=0), single_step=True
        )
        self.fingerprinter = Fingerprinter(workload, counts_attempts=True, reduce=True)
        self.final_states_by_key = {}
        self.state_count = 0
        db = workload.create_database(10**9)
        self.machine = StateMachine(scenario, db, lambda event: None)
        self.machine.register_runs({run.number: run for run in workload.all_runs})
        with suppress(StateLimitError):
            self.find_final_states(db)

    @property
    def has_collision(self):
        return any(len(final_states) > 1 for final_states in self.final_states_by_key.values())

    def find_final_states(self, db):
        """Return each (data, outcomes of the unfinished runs) that is reachable from `db`."""
        self.state_count += 1
        if self.state_count > MAX_STATES:
            raise StateLimitError
        final_states = set() if db.sessions else {(tuple(db.data.values()), ())}
        for number, action in self.list_transitions(db):
            after = self.machine.db = db.copy()
            run = after.sessions[number]
            if action != "wake":
                execute_transition(self.machine, run, action)
            elif (result := self.machine.continue_statement(run)) is not None:
                self.machine.resume(run, result)
            after.iter_woken_waiters()
            ended = [after.sessions.pop(number).outcome] if run.stage == DONE else []
            final_states |= {
                (data, (*sorted([*rest, *ended]),)) for data, rest in self.find_final_states(after)
            }
        key, _, _ = self.fingerprinter.compute_key(db, db.sessions, frozenset())
        self.final_states_by_key.setdefault(key, set()).add(frozenset(final_states))
        return final_states

    def list_transitions(self, db):
        if db.has_woken_waiters:
            return [(number, "wake") for number in db.iter_woken_waiters()]
        return [
            (number, "deadlock" if run.stage == WAITING else "step")
            for number, run in db.sessions.items()
            if run.stage != WAITING or deadlock.can_reach_cycle(db, number)
        ]


def test_equal_fingerprints_have_equal_final_states():
    merged_count = 0
    for seed in range(120):
        search = StatelessSearch(
            generate_scenario(seed, max_runs=2 + seed % 2)._replace(retries=seed % 2)
        )
        assert not search.has_collision, seed
        merged_count += search.state_count - len(search.final_states_by_key)
    assert merged_count > 10_000


@pytest.mark.parametrize("omitted_field", ["refusal", "next_statement"])
def test_fingerprint_without_live_field_collides(monkeypatch, omitted_field):
    guard = (
        ["count", "count", "insert"] if omitted_field == "next_statement" else ["insert", "count"]
    )
    scenario = load_scenario({"guard": guard})
    assert not StatelessSearch(scenario).has_collision
    fields = {"program", "stage", "next_statement", "refusal", "writes"} - {omitted_field}
    monkeypatch.setattr(fingerprint, "_get_live_fields", attrgetter(*sorted(fields)))
    assert StatelessSearch(scenario).has_collision
