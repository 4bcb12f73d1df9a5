"""A scenario as a script in its own schema. User-supplied labels appear only in comments."""

from hashlib import sha256

import orjson

from writeskew.model.scenario import Scenario
from writeskew.model.scripting.recorder import CREATE_FIRST_READS, RecordedStatement
from writeskew.model.scripting.schedule import build_script_schedule
from writeskew.model.simulation import report, sql
from writeskew.model.simulation.event_format import format_run_name
from writeskew.model.simulation.summary import classify_metrics, summarize_simulation
from writeskew.trace.events import Actor, Event, EventKind, Trace
from writeskew.trace.script import ClosingQuery, Script
from writeskew.trace.statement_result import StatementResult

_DEFERRED_STATEMENTS_NOTE = (
    "PostgreSQL may serve some of these waiters in any order, so a few statements are sent "
    "later than in the simulation. That fixes the order, and changes no answer."
)
_POOLER_NOTE = (
    "This guard takes a session lock. Connect straight to the server: behind a transaction pooler "
    "the lock would stay with a connection that other clients use."
)
_MIN_LOCK_SPACE = 1 << 30
"""Far above the keys that applications choose, and still an int4 after adding 7 hex digits."""


def build_script(scenario: Scenario) -> Script:
    # The names derive from a hash, because the same request must produce the same bytes.
    digest = sha256(orjson.dumps(scenario.to_json())).hexdigest()
    schema, lock_space = f"writeskew_{digest[:12]}", _MIN_LOCK_SPACE + int(digest[:7], 16)
    simulation, recording, defers_statements = build_script_schedule(scenario, lock_space)
    workload, metrics = simulation.workload, report.compute_metrics(simulation)

    actors = {
        number: Actor(
            format_run_name(run).capitalize(),
            run.channel,
        )
        for number, run in sorted(simulation.machine.runs.items())
    }
    statements = enumerate(recording.statements, 1)
    events = [
        _build_event(seq, recorded, actors[recorded.run], schema) for seq, recorded in statements
    ]
    headline, explanation, _ = summarize_simulation(simulation, metrics)
    count_metric = scenario.race.count_metric
    final = StatementResult(columns=(count_metric,), rows=((str(metrics[count_metric]),),))
    setup = [f"CREATE SCHEMA {schema}", *sql.build_setup_sql(workload, lock_space)]
    if any("check_versions" in program.step_kinds for program in workload.programs):
        setup.append(CREATE_FIRST_READS)
    notes = [_DEFERRED_STATEMENTS_NOTE] if defers_statements else []
    if any(program.has_session_lock for program in workload.programs):
        notes.append(_POOLER_NOTE)
    return Script(
        Trace(actors, events, classify_metrics(metrics), headline, explanation),
        notes=notes,
        setup=[sql.qualify_names(statement, schema) for statement in setup],
        final_queries=[
            ClosingQuery(
                "The result.", sql.qualify_names(sql.build_final_count_sql(workload), schema), final
            )
        ],
        cleanup=[f"DROP SCHEMA {schema} CASCADE"],
        has_cycle=recording.has_cycle,
        leaves_no_setting=True,
    )


def _build_event(seq: int, recorded: RecordedStatement, actor: Actor, schema: str) -> Event:
    kind = EventKind.WAIT
    if recorded.result is not None:
        kind = EventKind.ERROR if recorded.result.sqlstate else EventKind.STATEMENT
    return Event(
        seq,
        recorded.run,
        kind,
        message=f"{actor.name} {recorded.message}",
        sql=sql.qualify_names(recorded.sql, schema),
        result=recorded.result,
        timed_out=recorded.ended_by_timer,
    )
