"""A short summary of a simulation's result and its cause."""

from typing import NamedTuple

from writeskew.json_object import Json
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.root_cause import explain_violation
from writeskew.text_format import format_count, format_sentence
from writeskew.trace.verdict import Verdict

_OUTCOME_DESCRIPTIONS = {
    "serialization_error": "failed with a serialization error",
    "unique_violation": "failed on the unique key",
    "deadlock": "failed in a deadlock",
    "lock_unavailable": "found the lock taken and gave up",
    "lock_timeout": "timed out waiting for a lock",
    "duplicate_request": "stopped at an idempotency key that was already used",
}


class SimulationSummary(NamedTuple):
    headline: str
    """One short sentence, which reports any failure."""
    explanation: str
    went_well: bool
    """The invariant held, with no duplicate grant, lost request or deadlock."""

    @property
    def summary(self) -> str:
        return f"{self.headline} {self.explanation}"


def summarize_simulation(simulation: Simulation, metrics: Json) -> SimulationSummary:
    scenario, race, failures = (
        simulation.scenario,
        simulation.scenario.race,
        _describe_failures(metrics),
    )
    final_count = metrics[race.count_metric]
    result = race.describe_result(final_count, scenario.limit, simulation.workload.customer_count)
    if metrics["invariant_held"]:
        sentences = [
            format_sentence(failures),
            result,
            _explain_invariant_held(simulation, metrics),
        ]
    else:
        sentences = [result, explain_violation(simulation), format_sentence(failures)]
    headline, *rest = filter(None, sentences)
    if metrics["duplicate_grants"]:
        rest.append("A run that had timed out was still at work when it was dispatched again.")
    return SimulationSummary(headline, " ".join(rest), metrics["invariant_held"] and not failures)


def classify_metrics(metrics: Json) -> Verdict:
    """Return the verdict for the one timing that produced `metrics`."""
    if not metrics["invariant_held"]:
        return Verdict.UNSAFE
    return Verdict.FAILS if _describe_failures(metrics) else Verdict.SAFE


def _describe_failures(metrics: Json) -> list[str]:
    """List the failures in `metrics` other than a violation of the invariant."""
    failures = []
    if (duplicates := metrics["duplicate_grants"]) == 1:
        failures.append("a request was paid twice")
    elif duplicates:
        failures.append(f"{duplicates:,} grants paid a request again")
    if lost_count := metrics["valid_requests_lost"]:
        failures.append(f"{format_count(lost_count, 'valid request')} got nothing")
    if deadlocks := metrics["deadlocks"]:
        failures.append(f"{format_count(deadlocks, 'deadlock')} had to be broken")
    return failures


def _explain_invariant_held(simulation: Simulation, metrics: Json) -> str:
    outcomes = metrics["outcomes"]
    clauses = []
    if abort_count := metrics["serialization_failures"]:
        clauses.append(f"PostgreSQL aborted {format_count(abort_count, 'attempt')} with 40001")
    if refusal_count := outcomes.get("limit_reached"):
        clauses.append(f"the guard refused {format_count(refusal_count, 'run')} at write time")
    if stale_count := outcomes["precondition_failed"]:
        stale_runs = format_count(stale_count, "stale run")
        clauses.append(f"{stale_runs} found the row changed, rolled back and reread")
    for outcome, description in _OUTCOME_DESCRIPTIONS.items():
        if outcomes.get(outcome):
            clauses.append(f"{format_count(outcomes[outcome], 'run')} {description}")
    back_office = simulation.workload.back_office
    if back_office and back_office.outcome != "granted":
        clauses.append(f"the back office's insert failed with {back_office.outcome}")
    if not clauses:
        is_untested = not (metrics["deadlocks"] or metrics["duplicate_grants"])
        return _explain_no_contention(simulation, outcomes["skipped"]) if is_untested else ""
    if metrics["max_connections"] == 1 and len(simulation.workload.all_runs) > 1:
        clauses[-1] += "; no two transactions overlapped at this timing"
    elif metrics["max_lock_wait_ms"]:
        clauses[-1] += f"; the longest wait for locks was {metrics['max_lock_wait_ms']:,} ms"
    return format_sentence(clauses)


def _explain_no_contention(simulation: Simulation, skipped_count: int) -> str:
    scenario = simulation.scenario
    if scenario.initial_count >= scenario.max_count:
        return "There was no room from the start, and every run saw so when it read."
    if skipped_count:
        skipped_runs = format_count(skipped_count, "run")
        return f"{skipped_runs} read late enough to see that there was nothing to do."
    return scenario.race.no_contention_message
