"""Conversion of a finished simulation to the API's response."""

from collections import Counter
from functools import partial

from writeskew.json_object import Json
from writeskew.model.simulation import event_format
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.run import Run
from writeskew.model.simulation.summary import summarize_simulation
from writeskew.trace import pagination


def build_response(simulation: Simulation, page: int, page_size: int) -> Json:
    indexes = pagination.get_page_slice(page, page_size)
    body = build_overview(simulation)
    body["trace"] = {
        "events": event_format.format_events(simulation, indexes.start, indexes.stop),
        **pagination.describe_page(page, page_size, len(simulation.events)),
    }
    return body


def build_overview(simulation: Simulation) -> Json:
    metrics = compute_metrics(simulation)
    conclusion = summarize_simulation(simulation, metrics)
    return {
        "inputs": simulation.scenario.to_json(),
        "summary": conclusion.summary,
        **conclusion._asdict(),
        "metrics": metrics,
        "runs": build_run_rows(simulation),
        "back_office": build_back_office_row(simulation),
    }


def compute_metrics(simulation: Simulation) -> Json:
    scenario, workload, machine, runs, events = simulation
    outcomes = dict.fromkeys(scenario.race.outcomes, 0)
    for run in runs:
        outcomes[run.outcome] += 1
    waits = [run.lock_wait_ms for run in runs]
    initial_count = scenario.initial_count
    final_counts = [
        machine.committed_counts.get(customer, initial_count)
        for customer in range(1, workload.customer_count + 1)
    ]
    read = partial(runs[0].program.read.effect, machine.db, runs[0])
    served = find_served_requests(runs, machine.success_outcome)
    return {
        "invariant_held": max(final_counts) <= scenario.max_count,
        **scenario.race.compute_metrics(
            final_counts, scenario.limit, _count_version_checks(simulation), read
        ),
        "outcomes": outcomes,
        "retries": machine.retry_count,
        "serialization_failures": machine.errors.count("serialization_error"),
        "deadlocks": machine.errors.count("deadlock"),
        "lock_timeouts": machine.errors.count("lock_timeout"),
        "redispatches": len(runs) - len(workload.runs),
        "duplicate_grants": outcomes[machine.success_outcome] - len(served),
        "valid_requests_lost": _count_lost_requests(simulation, served),
        "max_lock_wait_ms": max(waits),
        "total_lock_wait_ms": sum(waits),
        "total_transaction_ms": machine.transaction_ms,
        "max_connections": machine.max_connections,
        "duration_ms": events[-1][0],
    }


def build_run_rows(simulation: Simulation) -> list[Json]:
    race, has_customers = simulation.scenario.race, simulation.workload.customer_count > 1
    rows = []
    for run in simulation.runs:
        row = {
            "run": run.number,
            "channel": run.channel,
            "read_at_ms": run.start_ms,
            "saw": race.serialize_read(run.read_result),
            "write_at_ms": run.write_at_ms,
            "finished_at_ms": run.finished_at_ms,
            "lock_wait_ms": run.lock_wait_ms,
            "attempts": run.attempts,
            "outcome": run.outcome,
        }
        if has_customers:
            row["customer"] = run.customer
        if run.request != run.number:
            row["redispatch_of"] = run.request
        if run.reread_result:
            row["reconciled"] = race.serialize_reread(run.reread_result)
        rows.append(row)
    return rows


def build_back_office_row(simulation: Simulation) -> Json | None:
    run = simulation.workload.back_office
    if run is None:
        return None
    return {
        "write_at_ms": run.write_at_ms,
        "finished_at_ms": run.finished_at_ms,
        "lock_wait_ms": run.lock_wait_ms,
        "outcome": run.outcome,
    }


def find_served_requests(runs: list[Run], success_outcome: str) -> dict[int, int]:
    """Map each served request to its customer. Any additional success is a duplicate grant."""
    return {run.request: run.customer for run in runs if run.outcome == success_outcome}


def _count_version_checks(simulation: Simulation) -> tuple[int, int]:
    checks = {
        statement
        for program in simulation.workload.programs
        for statement in program.statements
        if statement.step.step in ("check_versions", "update_version")
    }
    results = (
        [value for _, _, action, value in simulation.events if action in checks] if checks else []
    )
    return len(results) - results.count(0), results.count(0)


def _count_lost_requests(simulation: Simulation, served: dict[int, int]) -> int:
    """Count the requests that were not served although the limit allowed them."""
    scenario, workload, machine, _, _ = simulation
    if len(served) == len(workload.runs):
        return 0
    granted_counts = Counter(served.values())
    unserved = Counter([run.customer for run in workload.runs if run.number not in served])
    back_office = workload.back_office
    lost_count = 0
    for customer, unserved_count in unserved.items():
        capacity = scenario.max_count - scenario.initial_count - granted_counts[customer]
        if customer == 1 and back_office and back_office.outcome == machine.success_outcome:
            capacity -= 1
        lost_count += max(0, min(unserved_count, capacity))
    return lost_count
