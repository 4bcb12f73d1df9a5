"""An exploration's result as JSON, and the inverse. docs/explore.md describes each key.

The keys that version 2.0.0 did not write are optional in `deserialize_result`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from writeskew.json_object import Json
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import (
    Anomaly,
    Counterexample,
    ExplorationResult,
    History,
    RuleKind,
    RuleViolation,
    SearchStop,
    StopReason,
    UnexecutedStatement,
)
from writeskew.trace.exploration_summary import format_headline, format_summary
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.statement_json import (
    deserialize_rows,
    deserialize_statement_result,
    deserialize_step,
    serialize_rows,
    serialize_statement_result,
    serialize_step,
)
from writeskew.trace.statement_result import Row
from writeskew.trace.verdict import Verdict


def serialize_result(result: ExplorationResult) -> Json:
    """Return `result` as the object that `writeskew explore --json` prints."""
    observed = sort_observed(result.observed)
    counterexample, stop = result.counterexample, result.stop
    return {
        "verdict": result.verdict.value,
        "headline": format_headline(result),
        "summary": format_summary(result),
        "server_version": result.server_version,
        "isolation": result.isolation,
        "session_count": result.session_count,
        "has_rules": result.has_rules,
        "orders": result.execution_count,
        "seconds": round(result.seconds, 3),
        "complete": stop is None,
        "stop_reason": stop.reason.value if stop else None,
        "stop_message": stop.message if stop else None,
        "switches_covered": result.preemptions_covered,
        "errors": list(result.errors),
        "handled_errors": list(result.handled_errors),
        "assumptions": list(result.assumptions),
        "observed": [serialize_rows(rows) for rows in observed],
        "observed_orders": [_serialize_segments(result.observed[rows]) for rows in observed],
        "never_ran": [
            {**statement.location._asdict(), "sql": statement.sql}
            for statement in result.unexecuted_statements
        ],
        "order": counterexample.schedule if counterexample else None,
        "counterexample": _serialize_counterexample(counterexample) if counterexample else None,
    }


def deserialize_result(data: Mapping[str, Any]) -> ExplorationResult:
    """Return the result that `data` was serialized from, without its injected statements.

    `data` has the shape that `schemas.exploration` validates, and all steps of its counterexample.
    Raise ValueError if its parts contradict each other.
    """
    stop = None
    if data.get("stop_reason"):
        stop = SearchStop(StopReason(data["stop_reason"]), data.get("stop_message") or "")
    if len(data["observed"]) != len(data["observed_orders"]):
        raise ValueError("observed and observed_orders differ in length")
    observed = zip(data["observed"], data["observed_orders"], strict=True)
    return ExplorationResult(
        Verdict(data["verdict"]),
        data["server_version"],
        isolation=data.get("isolation", ""),
        session_count=data.get("session_count", 0),
        has_rules=data.get("has_rules", True),
        execution_count=data["orders"],
        seconds=data["seconds"],
        stop=stop,
        preemptions_covered=data["switches_covered"],
        errors=data["errors"],
        handled_errors=data.get("handled_errors", ()),
        assumptions=data.get("assumptions", ()),
        observed={deserialize_rows(rows): _deserialize_segments(each) for rows, each in observed},
        unexecuted_statements=[
            UnexecutedStatement(SourceLocation(each["file"], each["line"]), each["sql"])
            for each in data["never_ran"]
        ],
        counterexample=_deserialize_counterexample(data) if data["counterexample"] else None,
        stored_summary="" if "headline" in data else data["summary"],
    )


def sort_observed(observed: Iterable[tuple[Row, ...]]) -> list[tuple[Row, ...]]:
    """Return the `observed` results in the order in which every report lists them."""
    return sorted(observed, key=json.dumps)


def _serialize_counterexample(counterexample: Counterexample) -> Json:
    names, steps = counterexample.history.session_names, counterexample.history.steps
    violation, failure = counterexample.violation, counterexample.failure
    actors = dict.fromkeys(actor for step in steps for actor in (step.actor, *step.waits_for))
    return {
        "sessions": [names[actor] for actor in actors],
        "switches": counterexample.preemption_count,
        "is_serial": counterexample.is_serial,
        "anomaly": counterexample.anomaly.value if counterexample.anomaly else None,
        "conflicting_rows": list(counterexample.conflicting_rows),
        "advice": counterexample.advice or None,
        "steps": [serialize_step(step, names) for step in steps],
        "rule": _serialize_violation(violation) if violation else None,
        "failure": _serialize_failure(failure, names) if failure else None,
        "tables": [
            {"name": name, **serialize_statement_result(rows)}
            for name, rows in counterexample.tables.items()
        ],
    }


def _deserialize_counterexample(result_data: Mapping[str, Any]) -> Counterexample:
    data = result_data["counterexample"]
    actors = {name: actor for actor, name in enumerate(data["sessions"])}
    steps = [deserialize_step(step, actors) for step in data["steps"]]
    names, failure = [*data["sessions"]], None
    if failure_data := data.get("failure"):
        names.append(failure_data["session"])
        error = deserialize_statement_result(failure_data)
        failure = Event(0, len(names) - 1, EventKind.ERROR, line=failure_data["line"], result=error)
    elif "failure" not in data:
        unhandled = (s for s in steps if s.result and s.result.sqlstate in result_data["errors"])
        failure = next(unhandled, None)
    return Counterexample(
        History(names, steps),
        schedule=result_data.get("order") or "",
        preemption_count=data["switches"],
        violation=_deserialize_violation(data["rule"]) if data["rule"] else None,
        failure=failure,
        tables={table["name"]: deserialize_statement_result(table) for table in data["tables"]},
        anomaly=Anomaly(data["anomaly"]) if data.get("anomaly") else None,
        conflicting_rows=data.get("conflicting_rows", ()),
        is_serial=data.get("is_serial", False),
        advice=data.get("advice") or "",
    )


def _serialize_failure(failure: Event, session_names: Sequence[str]) -> Json:
    return {
        "session": session_names[failure.actor],
        "line": failure.line,
        **serialize_statement_result(failure.result),
    }


def _serialize_violation(violation: RuleViolation) -> Json:
    return {
        "kind": violation.kind.value,
        "title": violation.title or None,
        "file": violation.location.file if violation.location else None,
        "line": violation.location.line if violation.location else None,
        "sql": violation.sql,
        "is_function": violation.is_function,
        **serialize_statement_result(violation.result),
        "serial_results": [serialize_rows(rows) for rows in violation.serial_results],
    }


def _deserialize_violation(data: Mapping[str, Any]) -> RuleViolation:
    return RuleViolation(
        RuleKind(data["kind"]),
        data["sql"],
        deserialize_statement_result(data),
        title=data["title"] or "",
        location=SourceLocation(data.get("file") or "", data["line"]) if data["line"] else None,
        is_function=data.get("is_function", False),
        serial_results=[deserialize_rows(rows, data["columns"]) for rows in data["serial_results"]],
    )


def _serialize_segments(history: History) -> list[Json]:
    return [
        {"session": history.session_names[steps[0].actor], "lines": [step.line for step in steps]}
        for steps in history.segments
    ]


def _deserialize_segments(segments: Sequence[Mapping[str, Any]]) -> History:
    events = [
        Event(0, actor, EventKind.STATEMENT, line=line)
        for actor, segment in enumerate(segments)
        for line in segment["lines"]
    ]
    return History([segment["session"] for segment in segments], events)
