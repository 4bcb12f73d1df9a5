"""Replay of a scenario on a real server, and comparison of the result with the model's."""

from writeskew.conformance.replay_backend import RealTimerRequiredError, ReplayBackend, StatementId
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.conformance.tolerances import TIMER_ERRORS
from writeskew.conformance.trace_matching import match_trace
from writeskew.json_object import Json
from writeskew.model.scenario import Scenario
from writeskew.model.simulation import event_format, report
from writeskew.model.simulation.backend_adapter import route_to_backend
from writeskew.model.simulation.event_loop import (
    EventLoop,
    Simulation,
    choose_first,
    simulate_scenario,
)
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.postgres import OperationalError

_MIN_REAL_TIMER_MS = 250
_MAX_REAL_TIMER_MS = 16_000


def verify_scenario(scenario: Scenario, schema: TemporarySchema) -> Json:
    in_arrival_order = _build_comparison_side(simulate_scenario(scenario))
    real = replay_scenario(scenario, schema)
    model, mismatch_index = match_trace(real)
    timers_copied = False
    errors = {*real.machine.errors, *model.machine.errors}
    if mismatch_index is not None and not errors.isdisjoint(TIMER_ERRORS):
        lenient, lenient_mismatch_index = match_trace(real, copies_timers=True)
        if timers_copied := lenient_mismatch_index is None:
            model, mismatch_index = lenient, None
    sides = {"model": _build_comparison_side(model), "postgres": _build_comparison_side(real)}
    difference = None
    if mismatch_index is not None:
        difference = {
            "seq": mismatch_index + 1,
            "model": _format_event(model, mismatch_index),
            "postgres": _format_event(real, mismatch_index),
        }
    return {
        "agrees": mismatch_index is None and sides["model"] == sides["postgres"],
        "server_version": schema.server_version,
        "inputs": scenario.to_json(),
        "steps_compared": len(real.events),
        "same_waiter_order": sides["model"] == in_arrival_order,
        "timers_copied": timers_copied,
        "first_difference": difference,
        **sides,
    }


def replay_scenario(scenario: Scenario, schema: TemporarySchema) -> Simulation:
    """Replay `scenario`, restarting whenever a statement needs a real timer or a longer one."""
    real_timers_ms: dict[StatementId, int] = {}
    while max(real_timers_ms.values(), default=0) <= _MAX_REAL_TIMER_MS:
        workload = ScenarioWorkload(scenario, adapt=route_to_backend)
        try:
            return EventLoop(
                workload, ReplayBackend(schema, workload, real_timers_ms), choose_first
            ).run()
        except RealTimerRequiredError as error:
            too_short_ms = real_timers_ms.get(error.statement, 0)
            real_timers_ms[error.statement] = max(_MIN_REAL_TIMER_MS, 2 * too_short_ms)
    raise OperationalError(
        "The server's own deadlock check must reorder a lock queue in this scenario, and the "
        "replay is too slow to be ready for it. Reduce runs, or use a server that is less busy."
    )


def _build_comparison_side(simulation: Simulation) -> Json:
    return {
        "metrics": report.compute_metrics(simulation),
        "runs": report.build_run_rows(simulation),
        "back_office": report.build_back_office_row(simulation),
    }


def _format_event(simulation: Simulation, index: int) -> Json | None:
    return next(iter(event_format.format_events(simulation, index, index + 1)), None)
