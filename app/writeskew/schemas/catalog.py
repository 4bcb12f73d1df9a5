"""Response schemas of /guards and /guards/sql, used only for the OpenAPI document."""

from collections.abc import Mapping

from writeskew.limits import MAX_RUNS
from writeskew.model.guards.scenario_types import RACES
from writeskew.model.guards.steps import OPTION_DESCRIPTIONS, STEP_KINDS, RaceName
from writeskew.schemas.fields import (
    Boolean,
    Choice,
    Field,
    Integer,
    List,
    Nested,
    Object,
    Text,
    make_object_schema,
)
from writeskew.schemas.guard import ISOLATIONS, make_component_name, make_guard_schema

_GUARD_FIELDS: Mapping[str, Field] = {
    "name": Text("The guard's name.", "lock first"),
    "isolation": Choice(ISOLATIONS, "The level that it runs at.", "read_committed"),
    "sql": List(
        Text(),
        "The first read, the INSERT of a missing quota row if the guard needs one, and then one "
        "attempt from BEGIN to COMMIT, with :name placeholders. `sql_text` adds the refusals.",
        ["BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT"],
    ),
    "sql_text": Text(
        "The same as text to paste into psql, with its variables set and its refusals written out.",
        "BEGIN ISOLATION LEVEL READ COMMITTED;\nCOMMIT;\n",
    ),
    "refund_text": Text(
        "Text for psql that takes a credit back and frees its place. Null for an operation.",
        "DELETE FROM credits WHERE id = :credit;\n",
        nullable=True,
    ),
}
_RUNS_FIELD = List(Integer(low=1, high=MAX_RUNS), "The runs that use it.", [1, 2], low=1)
_SCHEMA_FIELD = List(
    Text(),
    "The statements that create the tables, index, constraints and triggers.",
    ["CREATE TABLE customers (id bigint PRIMARY KEY)"],
)
_SCHEMA_TEXT_FIELD = Text(
    "The same as text to paste into psql on an empty database, with a first row to try it on.",
    "CREATE TABLE customers (id bigint PRIMARY KEY);\n",
)


GuardInUse = make_object_schema("GuardInUse", {**_GUARD_FIELDS, "runs": _RUNS_FIELD})


class ScenarioSql(Object):
    schema = _SCHEMA_FIELD
    schema_text = _SCHEMA_TEXT_FIELD
    guards = List(Nested(GuardInUse), "Each guard and level in use, run 1's first.", low=1)


class StepOption(Object):
    name = Choice(OPTION_DESCRIPTIONS, "Its key in a step object.", "mode")
    description = Text("What it does.", OPTION_DESCRIPTIONS["mode"])
    type = Choice(
        ["boolean", "integer", "choice"],
        "The kind of value. Left out, a boolean is false and an integer null.",
        "choice",
    )
    choices = List(Text(), "A choice's values, the default first.", ["update"], optional=True)


def _make_catalog_schema(race: RaceName) -> type[Object]:
    entry = {
        **_GUARD_FIELDS,
        "description": Text("What it does.", "Lock the customer, count again, then insert."),
        "holds_when": Text("When it keeps the invariant.", "If every writer takes the lock."),
        "lives_in_schema": Boolean(
            "Whether it binds every writer, so no run can choose it.", False
        ),
        "schema": _SCHEMA_FIELD,
        "schema_text": _SCHEMA_TEXT_FIELD,
        "guard": Nested(
            make_guard_schema(race), "The guard as an object, to edit and send as `guard`."
        ),
    }
    step_kind = {
        "step": Choice(STEP_KINDS[race], "The step's name.", "insert"),
        "description": Text("What it does.", STEP_KINDS[race]["insert"].description),
        "in_trigger": Boolean("Whether a guard's trigger may use it.", False),
        "options": List(Nested(StepOption), "The options that it takes.", []),
    }
    fields = {
        "guards": List(
            Nested(make_object_schema(make_component_name(race, "entry"), entry)),
            "The built-in guards.",
        ),
        "steps": List(
            Nested(make_object_schema(make_component_name(race, "step_kind"), step_kind)),
            "The kinds of step.",
        ),
    }
    return make_object_schema(make_component_name(race, "catalog"), fields)


Catalogs = make_object_schema(
    "Catalogs",
    {
        race: Nested(_make_catalog_schema(race), f"The guards and steps of {race}.")
        for race in RACES
    },
)
