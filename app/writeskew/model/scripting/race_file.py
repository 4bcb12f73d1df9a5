"""A scenario as a race file: the published SQL of its guard, as input for the explorer.

The explorer covers every schedule, so the scenario's times and timers are omitted, and each
possible re-dispatch is a further session. No text from a request reaches the file.
"""

from collections import Counter

from writeskew.limits import MAX_SESSIONS, LimitExceededError
from writeskew.model.guards.psql_text import (
    render_back_office_write,
    render_schema,
    render_transaction,
)
from writeskew.model.scenario import InvalidScenarioError, Scenario
from writeskew.model.simulation.run import Run
from writeskew.model.simulation.sql import MONTH
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.trace import sqlstates

_HEADER = """\
-- A guard's SQL as writeskew hands it out. Try it with: writeskew explore FILE
-- A deadlock counts as a fault, as it does for writeskew check, so it is not retried.
"""
_RETRIED_SQLSTATES = f"{sqlstates.SERIALIZATION_FAILURE},{sqlstates.UNIQUE_VIOLATION}"
_REFUSAL_SQLSTATES = f"{sqlstates.CHECK_VIOLATION},{sqlstates.LOCK_NOT_AVAILABLE}"
_NO_RETRY_OPTIONS = f"allow={_RETRIED_SQLSTATES},{_REFUSAL_SQLSTATES}"


_CREATE_GRANTS = """\
-- Only the rules read this table. It is not part of the guard.
CREATE TABLE grants (request integer NOT NULL);
"""
_NO_DUPLICATE_GRANT_RULE = """\
-- @invariant no request is paid twice
SELECT count(*) = count(DISTINCT request) FROM grants;
"""
_SOME_GRANT_RULE = """\
-- @finally some request is granted
SELECT count(*) > 0 FROM grants;
"""


def validate_race_scenario(scenario: Scenario) -> None:
    """Raise an error if `scenario` cannot be expressed as a race file."""
    if scenario.run_count * scenario.max_dispatches + scenario.back_office > MAX_SESSIONS:
        raise LimitExceededError(
            f"A race file has at most {MAX_SESSIONS} writers, counting re-dispatches. "
            "Reduce runs or max_redispatches."
        )
    if scenario.starts_over_limit:
        raise InvalidScenarioError("existing_credits", "A race file must start within the limit.")
    scenario.validate_seed_row_count()


def build_race_file(scenario: Scenario, requires_grant: bool = False) -> str:
    """Render a valid `scenario`. `requires_grant` adds the rule that some request succeeds."""
    workload = ScenarioWorkload(scenario, single_step=True)
    grant_rules = [_NO_DUPLICATE_GRANT_RULE] if scenario.max_dispatches > 1 else []
    grant_rules += [_SOME_GRANT_RULE] if requires_grant else []
    setup = _render_setup(workload) + (_CREATE_GRANTS if grant_rules else "")
    sessions = _render_sessions(workload, records_grants=bool(grant_rules))
    invariant = scenario.race.invariant_text.format(limit=scenario.limit)
    return "\n".join([_HEADER, setup, *sessions, invariant, *grant_rules])


def _render_setup(workload: ScenarioWorkload) -> str:
    scenario = workload.scenario
    text = f"-- @setup\n{render_schema(workload.programs, workload.context)}"
    if workload.customer_count > 1:
        text += (
            f"INSERT INTO customers (id) SELECT generate_series(2, {workload.customer_count});\n"
        )
    if scenario.initial_count:
        text += (
            f"INSERT INTO credits (customer_id, month, slot)\nSELECT id, {MONTH}, slot "
            f"FROM customers, generate_series(1, {scenario.initial_count}) slot;\n"
        )
    return text


def _render_dispatch(workload: ScenarioWorkload, run: Run, records_grants: bool) -> str:
    key_number = run.request if workload.scenario.idempotency_key == "stable" else run.number
    record_grant = [f"INSERT INTO grants (request) VALUES ({run.request});"]
    return render_transaction(
        run.program,
        workload.context,
        before_commit=record_grant if records_grants else (),
        variables={"customer": run.customer, "key": f"request-{key_number}"},
    )


def _render_sessions(workload: ScenarioWorkload, records_grants: bool) -> list[str]:
    """Render the sessions. Dispatches that send the same SQL are copies of one session."""
    scenario = workload.scenario
    scripts = Counter(
        _render_dispatch(workload, dispatch, records_grants)
        for run in workload.runs
        for dispatch in workload.iter_dispatches(run)
    )
    error_options = (
        f"retry={_RETRIED_SQLSTATES} allow={_REFUSAL_SQLSTATES}"
        if scenario.retries
        else _NO_RETRY_OPTIONS
    )
    sessions = []
    for number, (script, copies) in enumerate(scripts.items(), 1):
        name = f"run_{number}" if len(scripts) > 1 else "run"
        sessions.append(f"-- @session {name} copies={copies} {error_options}\n{script}")
    if workload.back_office:
        script = render_back_office_write(workload.back_office.program)
        sessions.append(f"-- @session back_office {_NO_RETRY_OPTIONS}\n{script}")
    return sessions
