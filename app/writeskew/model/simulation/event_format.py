"""Formatting of events as messages. Only the requested page of the event log is formatted."""

from collections.abc import Callable
from typing import Any

from writeskew.json_object import Json
from writeskew.model.guards.statement import GuardStatement
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.run import Run

_ISOLATION_DESCRIPTIONS = {
    "read_committed": "READ COMMITTED: each statement sees what is committed when it starts.",
    "repeatable_read": "REPEATABLE READ: every statement sees one snapshot, "
    "taken as the first query starts and before it waits for any lock.",
    "serializable": "SERIALIZABLE: it sees one snapshot, "
    "and PostgreSQL watches it for conflicts with other SERIALIZABLE transactions.",
}

_ERROR_MESSAGES = {
    "serialization_error": "is aborted with 40001, a serialization failure: "
    "an overlapping transaction changed what it had read or was about to write.",
    "unique_violation": "is aborted with 23505: another transaction has committed the same slot.",
    "deadlock": "is aborted with 40P01: it waits for a transaction that waits for it in turn, "
    "and whoever finds such a deadlock is its victim.",
    "limit_reached": "is aborted with 23514: the schema itself refuses a credit past the limit.",
    "lock_unavailable": "is aborted with 55P03: the lock is taken, and it asked not to wait.",
    "lock_timeout": "is aborted with 55P03: it has waited as long as lock_timeout allows.",
}

_LOCK_DESCRIPTIONS = {
    "advisory": "the advisory lock",
    "table": "the table lock",
    "key": "the same key",
}


def format_run_name(run: Run) -> str:
    return "the back office" if run.is_back_office else f"run {run.number}"


def format_events(simulation: Simulation, start: int, stop: int) -> list[Json]:
    runs = simulation.machine.runs
    back_office = simulation.workload.back_office
    back_office_number = back_office.number if back_office else 0
    page, events = [], simulation.events.iter_range(start, stop)
    for seq, (at_ms, run_number, action, value) in enumerate(events, start + 1):
        if isinstance(action, str):
            kind, text = action, _FORMATTERS[action](simulation, runs[run_number], value)
        elif value in action.passing_results:
            kind, text = action.kind, action.message
            if kind == "count":
                text = text.replace("{value}", str(value))
        else:
            kind, text = action.kind, _format_refusal(action, value)
        if run_number == back_office_number:
            reported_number, message = None, f"The back office {text}"
        else:
            reported_number, message = run_number, f"Run {run_number} {text}"
        page.append(
            {"seq": seq, "at_ms": at_ms, "run": reported_number, "kind": kind, "message": message}
        )
    return page


def _format_refusal(statement: GuardStatement, value: int) -> str:
    text = statement.refusal_message.replace("{value}", str(value))
    return f"{text} It ignores that and carries on." if statement.step.ignore_result else text


def _format_read(simulation: Simulation, run: Run, count: int) -> str:
    scenario = simulation.scenario
    verb = "reads"
    if run.redispatch_of:
        verb = f"repeats run {run.redispatch_of}'s timed-out request, and reads"
    customer_label = (
        "the customer" if simulation.workload.customer_count == 1 else f"customer {run.customer}"
    )
    return f"{verb} {scenario.race.describe_read(run.read_result, scenario.limit, customer_label)}"


def _format_begin(simulation: Simulation, run: Run, attempt: int) -> str:
    if run.is_back_office:
        return "begins a transaction of its own, with no read and none of the guard's steps."
    if attempt > 1:
        return f"begins attempt {attempt}, in a new transaction that sees what was committed since."
    return f"begins a transaction at {_ISOLATION_DESCRIPTIONS[run.program.isolation]}"


def _format_wait(simulation: Simulation, run: Run, value: tuple[int | None, str | None]) -> str:
    blocker, lock_kind = value
    if blocker is None or lock_kind is None:
        return "has to wait for a lock."
    holder = simulation.machine.runs[blocker]
    lock_description = _LOCK_DESCRIPTIONS.get(lock_kind, "a lock on the row")
    return f"has to wait, because {format_run_name(holder)} holds {lock_description}."


def _format_commit(simulation: Simulation, run: Run, row_count: int) -> str:
    return simulation.scenario.race.describe_commit(row_count, simulation.scenario.limit)


def _format_rollback(simulation: Simulation, run: Run, refusal: str) -> str:
    reason = refusal.replace("_", " ")
    text = f"rolls back ({reason}). Only now are this transaction's locks released."
    if run.program.commits_early:
        return f"{text} Whatever an earlier transaction committed stays."
    return text


def _format_reconcile(simulation: Simulation, run: Run, read_result: tuple[int, int]) -> str:
    return f"rereads {simulation.scenario.race.describe_reread(read_result)}"


_FORMATTERS: dict[str, Callable[[Simulation, Run, Any], str]] = {
    "read": _format_read,
    "begin": _format_begin,
    "snapshot": lambda simulation, run, _: (
        "starts a statement, which takes its snapshot. It will try its lock an instant later."
    ),
    "wait": _format_wait,
    "resume": lambda simulation, run, ms: f"stops waiting after {ms:,} ms.",
    "early_commit": lambda simulation, run, row_count: (
        "commits before it has inserted, which releases its transaction's locks."
    ),
    "commit": _format_commit,
    "rollback": _format_rollback,
    "error": lambda simulation, run, outcome: _ERROR_MESSAGES[outcome],
    "reconcile": _format_reconcile,
    "retry": lambda simulation, run, attempt: (
        f"will try its whole transaction again, without thinking again: attempt {attempt}."
    ),
}
