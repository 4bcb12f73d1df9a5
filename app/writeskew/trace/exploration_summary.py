"""The sentences that describe an exploration's result, for every report and the JSON."""

from collections.abc import Iterator, Sequence

from writeskew.text_format import format_count
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import (
    MAX_OBSERVED_RESULTS,
    Anomaly,
    Counterexample,
    ExplorationResult,
    History,
    RuleKind,
    RuleViolation,
    StopReason,
)
from writeskew.trace.sqlstates import DEADLOCK_DETECTED
from writeskew.trace.statement_result import StatementResult
from writeskew.trace.verdict import Verdict

_MAX_LISTED_ROWS = 4


def format_summary(result: ExplorationResult) -> str:
    """Return the headline, explanation, handled errors and assumptions as one paragraph."""
    sentences = [format_headline(result), format_explanation(result), *list_caveats(result)]
    return " ".join(filter(None, sentences))


def format_headline(result: ExplorationResult) -> str:
    """Return one sentence that begins with the verdict of `result`."""
    if counterexample := result.counterexample:
        return _format_counterexample_headline(counterexample)
    faults = "ends in an error"
    if result.has_rules:
        faults = f"breaks a rule or {faults}"
    elif not result.observed:  # An @observe turns the comparison with serial executions off.
        faults = f"differs from every serial order or {faults}"
    if result.verdict is Verdict.INCONCLUSIVE:
        executions = format_count(result.execution_count, "order")
        return f"Inconclusive: no fault in {executions}, but the search did not finish."
    if result.verdict is Verdict.BOUNDED:
        preemptions = _format_preemption_count(result.preemptions_covered or 0)
        return f"Bounded: no order with up to {preemptions} {faults}."
    if result.verdict is Verdict.SAFE and not result.stored_summary:
        return f"Safe: no order of {format_count(result.session_count, 'session')} {faults}."
    return f"{result.verdict.capitalize()}."


def format_explanation(result: ExplorationResult) -> str:
    """Return the sentences that follow the headline: the fault, then what the search covered."""
    if result.stored_summary:
        return result.stored_summary.removeprefix(format_headline(result)).strip()
    counterexample = result.counterexample
    fault = _describe_counterexample(counterexample) if counterexample else ()
    return " ".join(filter(None, [*fault, *_describe_coverage(result)]))


def list_caveats(result: ExplorationResult) -> list[str]:
    """Return a sentence on the handled errors of `result`, if any, and its assumptions."""
    if not result.handled_errors:
        return [*result.assumptions]
    noun = "errors" if len(result.handled_errors) > 1 else "error"
    handled = f"The sessions met and handled the {noun} {', '.join(result.handled_errors)}."
    return [handled, *result.assumptions]


def list_conditions(result: ExplorationResult) -> list[str]:
    """Return the sentences that every report states: the isolation level, then the caveats."""
    level = result.isolation.replace("_", " ").upper()
    return [*([f"The default isolation level is {level}."] if level else []), *list_caveats(result)]


def format_execution_count(result: ExplorationResult) -> str:
    """Return the server's version and the execution count, with no final punctuation."""
    version = result.server_version.strip().partition(" ")[0]
    return f"Orders run on PostgreSQL {version}: {result.execution_count:,}"


def format_rule_name(violation: RuleViolation) -> str:
    """Return a noun phrase for the violated rule: its title, or else its kind and line."""
    if violation.title:
        return f'"{violation.title}"'
    if violation.location and not violation.is_function:
        return f"the @{violation.kind} at line {violation.location.line}"
    return "the invariant" if violation.kind is RuleKind.INVARIANT else "the rule for the end"


def format_rule_value(result: StatementResult) -> str:
    """Return the value of a rule's query that is not true, such as `false` or `no row`."""
    if result.sqlstate:
        return f"the error {result.sqlstate}, {result.message}"
    if not result.rows:
        return "no row"
    return "NULL" if result.rows[0][:1] == (None,) else "false"


def find_violating_step(kind: RuleKind, steps: Sequence[Event]) -> Event:
    """Return the step after which a rule of `kind` was evaluated last.

    An invariant is evaluated after each commit and effect, and any other rule after all `steps`.
    """
    candidates = [step for step in steps if step.kind in (EventKind.COMMIT, EventKind.EFFECT)]
    return candidates[-1] if candidates and kind is RuleKind.INVARIANT else steps[-1]


def _format_counterexample_headline(counterexample: Counterexample) -> str:
    if counterexample.violation:
        return f"Unsafe: an order breaks {format_rule_name(counterexample.violation)}."
    if not (counterexample.failure and counterexample.failure.result):
        return "Fails: in one order, a session waits without end."
    sqlstate = counterexample.failure.result.sqlstate
    fault = "a deadlock" if sqlstate == DEADLOCK_DETECTED else f"the unhandled error {sqlstate}"
    return f"Fails: an order ends in {fault}."


def _describe_counterexample(counterexample: Counterexample) -> Iterator[str]:
    history, failure = counterexample.history, counterexample.failure
    if counterexample.violation:
        yield _describe_violation(counterexample, counterexample.violation)
    elif failure and failure.result:
        location = f" at line {failure.line}" if failure.line else ""
        session_name = history.session_names[failure.actor]
        yield f"The session {session_name} gets it{location}: {failure.result.message}."
    yield counterexample.advice
    yield from _describe_faults(history)
    yield _describe_conflict(counterexample)
    if counterexample.is_serial:
        serial_description = (
            "in one session alone" if len(history.segments) == 1 else "one after another"
        )
        yield f"This needs no overlap: it happens when the statements run {serial_description}."


def _describe_violation(counterexample: Counterexample, violation: RuleViolation) -> str:
    steps, value = counterexample.history.steps, format_rule_value(violation.result)
    if violation.is_implicit:
        return "There is no rule, and running the sessions one after another never ends this way."
    if violation.kind is RuleKind.SERIAL:
        return "Running the sessions one after another never gives these final rows."
    if violation.kind is not RuleKind.INVARIANT or not steps:
        return f"It gives {value} when all sessions have ended."
    step = find_violating_step(violation.kind, steps)
    action = "has caused an effect" if step.kind is EventKind.EFFECT else "has committed"
    session_name = counterexample.history.session_names[step.actor]
    return f"It gives {value} once {session_name} {action}, at step {step.seq}."


def _describe_faults(history: History) -> Iterator[str]:
    for step in history.steps:
        session_name = history.session_names[step.actor]
        if step.kind is EventKind.CRASH:
            yield f"The session {session_name} loses its connection at step {step.seq}."
        elif step.kind is EventKind.STALL:
            yield f"The session {session_name} stalls at step {step.seq}: {step.message}"


def _describe_conflict(counterexample: Counterexample) -> str:
    rows = [*counterexample.conflicting_rows[:_MAX_LISTED_ROWS]]
    if omitted_count := len(counterexample.conflicting_rows) - len(rows):
        rows.append(format_count(omitted_count, "more row"))
    row_list = " and ".join(filter(None, [", ".join(rows[:-1]), *rows[-1:]]))
    if counterexample.anomaly not in (None, Anomaly.DEADLOCK):  # The headline names a deadlock.
        return f"The anomaly is a {counterexample.anomaly}{row_list and f' on {row_list}'}."
    return row_list and f"The sessions conflict on {row_list}."


def _describe_coverage(result: ExplorationResult) -> Iterator[str]:
    if result.verdict in (Verdict.SAFE, Verdict.BOUNDED) and not result.has_rules:
        if result.observed:
            yield "There is no rule, so only errors and deadlocks were looked for."
        else:
            yield "There is no rule, so each order had to end as some serial order does."
    if result.verdict is Verdict.SAFE and result.unexecuted_statements:
        lines = [str(statement.location.line) for statement in result.unexecuted_statements]
        subject = "statements at lines" if len(lines) > 1 else "statement at line"
        yield f"The {subject} {', '.join(lines)} never ran."
    is_stop_relevant = result.verdict is not Verdict.UNSAFE or result.observed
    if result.stop and result.stop.reason is not StopReason.VIOLATION_FOUND and is_stop_relevant:
        yield result.stop.message
        if result.verdict is Verdict.FAILS and result.has_rules:
            yield "An order that was not run may also break a rule."
    if result.verdict is Verdict.INCONCLUSIVE and result.preemptions_covered == 0:
        yield "Every order in which the sessions run one after another was covered."
    elif result.verdict is Verdict.INCONCLUSIVE and result.preemptions_covered:
        preemptions = _format_preemption_count(result.preemptions_covered)
        yield f"Every order with up to {preemptions} was covered."
    if len(result.observed) >= MAX_OBSERVED_RESULTS:
        yield f"Only the first {MAX_OBSERVED_RESULTS:,} observed results are listed."


def _format_preemption_count(count: int) -> str:
    return format_count(count, "switch", "switches")
