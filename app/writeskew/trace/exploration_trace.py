"""An exploration's result as a trace, which is what the drawings, tables and scripts take."""

from writeskew.trace.events import Actor, Event, EventKind, Trace
from writeskew.trace.exploration_result import ExplorationResult, History, RuleKind
from writeskew.trace.exploration_summary import (
    find_violating_step,
    format_execution_count,
    format_explanation,
    format_headline,
    list_conditions,
)
from writeskew.trace.folding import find_folded_seqs

_OUTCOMES = {
    EventKind.COMMIT: "committed",
    EventKind.ROLLBACK: "rolled back",
    EventKind.WAIT: "waiting",
    EventKind.PAUSE: "paused",
    EventKind.CRASH: "disconnected",
}


def build_trace(result: ExplorationResult) -> Trace:
    """Return the trace of the counterexample of `result`, or one with no events if it has none."""
    counterexample = result.counterexample
    history = counterexample.history if counterexample else History((), ())
    steps = history.steps
    violation = counterexample.violation if counterexample else None
    violation_seqs = [find_violating_step(violation.kind, steps).seq] if violation and steps else []
    last_steps = {step.actor: step for step in steps}
    actors = {
        actor: Actor(history.session_names[actor], outcome=_get_outcome(last_steps.get(actor)))
        for step in steps
        for actor in (step.actor, *step.waits_for)
    }
    return Trace(
        actors,
        steps,
        result.verdict,
        format_headline(result),
        format_explanation(result),
        caption=f"{format_execution_count(result)}.",
        notes=list_conditions(result),
        folded_seqs=find_folded_seqs(steps, violation_seqs),
        violation_seqs=violation_seqs,
        is_violation_at_end=violation is not None and violation.kind is not RuleKind.INVARIANT,
        rule_sql=violation.sql if violation and not violation.is_function else "",
    )


def _get_outcome(last_step: Event | None) -> str:
    if last_step is None:
        return ""
    return (last_step.result and last_step.result.sqlstate) or _OUTCOMES.get(last_step.kind, "")
