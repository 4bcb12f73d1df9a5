import pytest

from writeskew.model.guards.catalog import CATALOG
from writeskew.model.presets import PRESETS

GUARDS = [(race, name) for race in CATALOG for name in CATALOG[race]]


def get_catalog_entry(client, race, name):
    return next(g for g in client.get("/guards").json[race]["guards"] if g["name"] == name)


@pytest.mark.parametrize(("race", "name"), GUARDS)
def test_a_listed_guard_behaves_the_same_when_copied(client, race, name):
    def simulate_guard(guard):
        body = {"scenario": race, "guard": guard, "runs": 3, "gap_ms": 0}
        result = client.post("/simulate", json=body).json
        return result["metrics"], result["runs"], result["trace"]

    assert simulate_guard(get_catalog_entry(client, race, name)["guard"]) == simulate_guard(name)


@pytest.mark.parametrize(("race", "name"), GUARDS)
def test_a_scenario_shows_the_sql_that_its_guard_is_listed_with(client, race, name):
    entry = get_catalog_entry(client, race, name)
    response = client.post("/guards/sql", json={"scenario": race, "guard": name}).json
    guard = {key: entry[key] for key in ("name", "isolation", "sql", "sql_text", "refund_text")}
    schema = {key: entry[key] for key in ("schema", "schema_text")}
    assert response == {**schema, "guards": [{**guard, "runs": [1, 2]}]}


def test_the_sql_follows_each_runs_guard_and_level_and_the_key(client):
    custom_run = {"guard": ["lock_table", "count", "insert"], "isolation": "serializable"}
    response = client.post(
        "/guards/sql", json={"runs": [{}, custom_run, {}], "idempotency_key": "stable"}
    )
    default_guard, locking_guard = response.json["guards"]
    assert (default_guard["runs"], locking_guard["runs"]) == ([1, 3], [2])
    assert locking_guard["sql"][1] == "BEGIN ISOLATION LEVEL SERIALIZABLE"
    assert locking_guard["sql"][2].startswith("LOCK TABLE")
    assert "ON CONFLICT" in default_guard["sql"][2]


def test_a_step_is_listed_with_its_options_and_their_choices(client):
    steps = {step["step"]: step for step in client.get("/guards").json["credit_limit"]["steps"]}
    options = [(o["name"], o["type"], o.get("choices")) for o in steps["lock_row"]["options"]]
    assert options == [
        ("row", "choice", ["customer", "quota", "missing"]),
        ("mode", "choice", ["update", "no_key_update", "share"]),
        ("nowait", "boolean", None),
    ]
    assert (steps["count"]["in_trigger"], steps["insert"]["in_trigger"]) == (True, False)


def test_every_preset_is_served_as_a_request_that_runs(client):
    presets = client.get("/presets").json["presets"]
    assert [preset["id"] for preset in presets] == [preset.id for preset in PRESETS]
    for preset in presets:
        for body in (preset["request"], preset["fixed"] or {}):
            assert client.post("/simulate", json=body).status_code == 200, preset["id"]
