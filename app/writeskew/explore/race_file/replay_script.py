"""A race file's counterexample as a script that takes the same steps on any server."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from writeskew.render.isolationtester import format_isolationtester_spec
from writeskew.render.psql import format_psql_script
from writeskew.render.script_steps import UnscriptableError
from writeskew.sql.tokens import quote_literal
from writeskew.trace.events import Event, EventKind
from writeskew.trace.exploration_result import Counterexample, ExplorationResult
from writeskew.trace.exploration_summary import format_headline, format_rule_name
from writeskew.trace.exploration_trace import build_trace
from writeskew.trace.script import ClosingQuery, Script

_FORMATTERS = {"sql": format_psql_script, "isolationtester": format_isolationtester_spec}

_EMPTY_DATABASE_NOTE = (
    "The set-up is the race file's own, and nothing removes it. Run this in an empty database "
    "(createdb race), and drop that afterwards (dropdb race)."
)
_UNSCRIPTABLE_CAUSES = {
    EventKind.PAUSE: "it pauses a statement halfway",
    EventKind.STALL: "it moves the server's clock",
}
_EFFECTS_NOTE = (
    "Here record_effect does nothing. The control session records each effect, so that no "
    "rollback undoes it."
)
_EFFECTS_SETUP = (
    "CREATE SCHEMA writeskew",
    "CREATE TABLE writeskew.effects (id bigint, name text, key text, session text, "
    "UNIQUE (name, key))",
    "CREATE FUNCTION writeskew.record_effect(name text, key text DEFAULT NULL) RETURNS void "
    "LANGUAGE plpgsql AS 'BEGIN END'",
)
_USES_EFFECTS = re.compile(r'\bwriteskew"?\s*\.\s*"?(?:effects|record_effect)\b', re.IGNORECASE)
"""It also matches inside strings, since a function's body is one."""


def format_replay_script(
    result: ExplorationResult, setup: Sequence[str], script_format: str
) -> str:
    """Return the counterexample of `result` in `script_format`, after the `setup` statements.

    Raise UnscriptableError if there is no counterexample, or if no script can reproduce it.
    """
    counterexample = result.counterexample
    if counterexample is None:
        raise UnscriptableError(
            f"{format_headline(result)} There is no order to write a script of."
        )
    counterexample = _complete_final_pause(counterexample)
    if cause := next(_iter_unscriptable_causes(counterexample), None):
        raise UnscriptableError(
            f"A script cannot reproduce this counterexample, because {cause}. "
            f"Replay it with: writeskew explore --order '{counterexample.schedule}'"
        )
    return _FORMATTERS[script_format](_build_script(result, counterexample, setup))


def _complete_final_pause(counterexample: Counterexample) -> Counterexample:
    """Let the survivor of a two-session deadlock finish, since its pause comes after the fault."""
    history = counterexample.history
    *earlier_events, last_event = history.events
    actor_count = len({event.actor for event in history.events})
    if not (counterexample.failure and actor_count == 2 and last_event.kind is EventKind.PAUSE):
        return counterexample
    events = [*earlier_events, replace(last_event, kind=EventKind.STATEMENT)]
    return replace(counterexample, history=history._replace(events=events))


def _iter_unscriptable_causes(counterexample: Counterexample) -> Iterator[str]:
    if counterexample.is_inferred:
        yield "it needs an error inside a function or inside one row's insert"
    for event in counterexample.history.events:
        if event.kind in _UNSCRIPTABLE_CAUSES:
            yield _UNSCRIPTABLE_CAUSES[event.kind]


def _add_effect_statement(event: Event, session_names: Sequence[str]) -> Event:
    """Return `event` with the INSERT by which the control session records its effect, if any."""
    if event.effect is None:
        return event
    values = (*event.effect, session_names[event.actor])
    literals = ", ".join("NULL" if value is None else quote_literal(value) for value in values)
    sql = (
        f"INSERT INTO writeskew.effects SELECT count(*) + 1, {literals} FROM writeskew.effects "
        "ON CONFLICT DO NOTHING"
    )
    return replace(event, sql=sql, result=None)


def _build_script(
    result: ExplorationResult, counterexample: Counterexample, setup: Sequence[str]
) -> Script:
    # A script needs the injected statements too, such as the BEGIN before an autocommit statement.
    session_names, history_events = counterexample.history
    events = [
        replace(_add_effect_statement(event, session_names), seq=seq)
        for seq, event in enumerate(history_events, 1)
    ]
    trace = replace(build_trace(result), events=events, violation_seqs=(), folded_seqs=frozenset())
    final_queries = []
    violation = counterexample.violation
    if violation and not violation.is_implicit:
        description = f"This breaks {format_rule_name(violation)}."
        final_queries.append(ClosingQuery(description, violation.sql, violation.result))
    statements = [*setup, *(event.sql for event in events), *(query.sql for query in final_queries)]
    uses_effects = any(map(_USES_EFFECTS.search, statements))
    level = result.isolation.replace("_", " ")
    return Script(
        trace,
        notes=[_EMPTY_DATABASE_NOTE, *([_EFFECTS_NOTE] if uses_effects else [])],
        setup=[*(_EFFECTS_SETUP if uses_effects else ()), *setup, "ANALYZE"],
        actor_setup=dict.fromkeys(
            trace.actors, (f"SET default_transaction_isolation = '{level}'",)
        ),
        final_queries=final_queries,
    )
