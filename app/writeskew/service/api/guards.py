from collections import defaultdict

from writeskew.json_object import Json
from writeskew.model.guards import sql_templates
from writeskew.model.guards.catalog import CATALOG, CatalogEntry
from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.psql_text import (
    render_refund,
    render_schema,
    render_transaction,
    terminate_meta_commands,
)
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import STEP_KINDS, TRIGGER_STEPS, RaceName
from writeskew.model.scenario import DEFAULT_SCENARIOS, Scenario, serialize_guard
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.schemas.catalog import Catalogs, ScenarioSql
from writeskew.schemas.fields import Boolean, Choice, Field
from writeskew.schemas.guard import make_option_fields
from writeskew.schemas.scenario import SCENARIO
from writeskew.service.api.operations import Blueprint

blueprint = Blueprint("guards", __name__, description="The guards, their steps and their SQL.")


@blueprint.operation("GET", "/guards", response_schema=Catalogs, cached=True)
def list_guards() -> Json:
    """List the built-in guards and the steps

    For each race: every guard with its SQL and an object to copy and edit, and the closed set of
    steps that guards are made of.
    """
    return {
        race: {
            "guards": [_serialize_catalog_entry(entry, race) for entry in entries.values()],
            "steps": [_serialize_step_kind(kind, race) for kind in STEP_KINDS[race]],
        }
        for race, entries in CATALOG.items()
    }


@blueprint.operation("POST", "/guards/sql", body=SCENARIO, response_schema=ScenarioSql)
def show_sql(scenario: Scenario) -> Json:
    """Show a scenario's SQL

    The schema and the statements that its runs would send, with its own guards, isolation levels
    and idempotency key: as lists, and as text to paste into psql. The service executes none of it.
    """
    workload = ScenarioWorkload(scenario)
    runs_by_program: dict[GuardProgram, list[int]] = defaultdict(list)
    for run in workload.runs:
        runs_by_program[run.program].append(run.number)
    return {
        **_serialize_schema(workload),
        "guards": [
            {**_serialize_program(program, workload), "runs": runs}
            for program, runs in runs_by_program.items()
        ],
    }


def _serialize_catalog_entry(entry: CatalogEntry, race: RaceName) -> Json:
    workload = ScenarioWorkload(DEFAULT_SCENARIOS[race]._replace(guard=entry.guard))
    return {
        **_serialize_program(workload.programs[0], workload),
        "description": entry.description,
        "holds_when": entry.holds_when,
        "lives_in_schema": entry.guard.is_schema_enforced,
        **_serialize_schema(workload),
        "guard": serialize_guard(entry.guard, race),
    }


def _serialize_schema(workload: ScenarioWorkload) -> Json:
    programs, context = workload.programs, workload.context
    return {
        "schema": sql_templates.build_schema_sql(programs, context),
        "schema_text": terminate_meta_commands(render_schema(programs, context)),
    }


def _serialize_program(program: GuardProgram, workload: ScenarioWorkload) -> Json:
    context, lock_timeout_ms = workload.context, workload.scenario.lock_timeout_ms
    refund = render_refund(program, context)
    return {
        "name": program.guard.name,
        "isolation": program.isolation,
        "sql": sql_templates.build_program_sql(program, lock_timeout_ms),
        "sql_text": terminate_meta_commands(render_transaction(program, context, lock_timeout_ms)),
        "refund_text": refund and terminate_meta_commands(refund),
    }


def _serialize_step_kind(kind: str, race: RaceName) -> Json:
    return {
        "step": kind,
        "description": STEP_KINDS[race][kind].description,
        "in_trigger": RACES[race].has_schema_guards and kind in TRIGGER_STEPS,
        "options": [
            _serialize_option(name, field) for name, field in make_option_fields(race, kind).items()
        ],
    }


def _serialize_option(name: str, field: Field) -> Json:
    option = {"name": name, "description": field.metadata["description"]}
    if isinstance(field, Choice):
        return {**option, "type": "choice", "choices": field.names}
    return {**option, "type": "boolean" if isinstance(field, Boolean) else "integer"}
