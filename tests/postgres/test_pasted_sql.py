"""The text that the service hands out, run by real psql on an empty database."""

import re
import secrets
import time
from random import Random

import psycopg
import pytest

from tests import psql
from tests.scenarios import generate_guard, load_scenario
from writeskew.conformance.verify import verify_scenario
from writeskew.model.guards.catalog import CATALOG
from writeskew.model.scenario import serialize_guard

GUARDS = list(CATALOG["credit_limit"])
SCHEMA_GUARDS = ["quota_trigger", "unique_slot"]
SAFE_GUARDS = [*SCHEMA_GUARDS, "quota_row", "advisory_lock", "lock_customer_row", "serializable"]
SAFE_GUARDS += ["customer_version"]
LOCKING_TRIGGERS = [
    {"steps": ["insert"], "trigger": [lock, "count"]}
    for lock in ("advisory_lock", "lock_row", {"step": "lock_row", "row": "quota"})
]

JANUARY, FEBRUARY = "2027-01-01", "2027-02-01"
BIG_ID = 2**40 + 7
REFUSED = ["limit_reached"]
VIOLATION = ["ERROR:", "23514"]


def set_variables(text, **values):
    """Replace the assigned value of each psql variable in `values`."""
    for name, value in values.items():
        text, found = re.subn(rf"(?m)^(\\set {name}) \S+", rf"\1 {value}", text)
        assert found == 1
    return text


class Installation:
    """A scenario's schema text, applied to an empty database."""

    def __init__(self, client, dsn, connection, request):
        self.dsn = dsn
        self.execute = connection.execute
        response = client.post("/guards/sql", json=request).json
        (self.texts,) = response["guards"]
        assert self.run(response["schema_text"]) == []

    def run(self, text):
        return psql.run_script(self.dsn, text)

    def grant(self, **values):
        return self.run(set_variables(self.texts["sql_text"], **values))

    def delete_credit(self, credit):
        return self.run(set_variables(self.texts["refund_text"], credit=credit))

    def insert(self, customer=1, month=JANUARY):
        """Insert a credit without the guard."""
        return self.run(f"INSERT INTO credits (customer_id, month) VALUES ({customer}, '{month}')")

    def count(self, table="credits"):
        return self.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    def fetch_quotas(self):
        return self.execute("SELECT used FROM quotas ORDER BY customer_id, month").fetchall()

    def wait_until_blocked(self, blocked_count):
        blocked = (
            "SELECT FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        deadline = time.monotonic() + 60
        while self.execute(blocked).rowcount < blocked_count:
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def run_concurrently(self, texts, barrier_sql="LOCK TABLE credits IN SHARE MODE"):
        """Start `texts`, and release the lock of `barrier_sql` once all of them are blocked."""
        with psycopg.connect(self.dsn) as barrier_connection:
            barrier_connection.execute(barrier_sql)
            processes = []
            for text in texts:
                processes.append(psql.start_process(self.dsn, text))
                self.wait_until_blocked(len(processes))
        return [word for process in processes for word in psql.read_output(process)]


@pytest.fixture
def install(client, database):
    with psycopg.connect(database, autocommit=True) as connection:
        yield lambda guard, **more: Installation(
            client, database, connection, {"guard": guard, **more}
        )


@pytest.mark.parametrize("guard", GUARDS)
def test_sequential_grants_reach_limit_per_customer_and_month(install, guard):
    installation = install(guard)
    installation.execute("INSERT INTO customers (id) VALUES (%s)", [BIG_ID])
    for values in ({}, {"month": FEBRUARY}, {"customer": BIG_ID}):
        assert [installation.grant(**values) for _ in range(3)] == [[], [], REFUSED]
    assert installation.count() == 6

    assert installation.delete_credit(credit=1) == []
    assert [installation.grant(), installation.grant()] == [[], REFUSED]
    assert installation.count() == 6


@pytest.mark.parametrize("guard", GUARDS)
def test_sql_text_works_as_terminal_paste(client, database, guard):
    entries = client.get("/guards").json["credit_limit"]["guards"]
    (entry,) = (entry for entry in entries if entry["name"] == guard)
    assert psql.paste_text(database, entry["schema_text"]) == []
    assert [psql.paste_text(database, entry["sql_text"]) for _ in range(3)] == [[], [], REFUSED]
    assert psql.paste_text(database, entry["refund_text"]) == []
    assert psql.run_script(database, "SELECT id FROM credits") == ["2"]


@pytest.mark.parametrize("guard", [*SAFE_GUARDS, *LOCKING_TRIGGERS], ids=str)
def test_safe_guard_holds_for_concurrent_grants_in_new_month(install, guard):
    installation = install(guard)
    output = installation.run_concurrently([installation.texts["sql_text"]] * 5)
    errors = {output[i + 1] for i, word in enumerate(output) if word == "ERROR:"}
    assert errors <= {"23514", "23505", "40001"}
    assert 1 <= installation.count() <= 2
    installation.grant()  # Retry for a session that failed with a retryable error.
    assert installation.count() == 2


@pytest.mark.parametrize("guard", ["none", "recheck", ["advisory_lock", "insert"]], ids=str)
def test_unsafe_guard_exceeds_limit_for_concurrent_grants(install, guard):
    installation = install(guard)
    installation.run_concurrently([installation.texts["sql_text"]] * 5)
    assert installation.count() == 5


@pytest.mark.parametrize(("guard", "effects"), [("none", 3), ("conditional_update", 1)])
def test_only_conditional_update_produces_one_effect(install, guard, effects):
    installation = install(guard, scenario="single_operation")
    output = installation.run_concurrently(
        [installation.texts["sql_text"]] * 3, barrier_sql="LOCK TABLE effects IN SHARE MODE"
    )
    assert output == ["precondition_failed"] * (3 - effects)
    assert installation.grant() == ["precondition_failed"]
    assert installation.count("effects") == effects


def test_ignored_result_has_no_refusal_branch(install):
    installation = install([{"step": "update_quota", "ignore_result": True}, "insert"])
    assert "limit_reached" not in installation.run_concurrently(
        [installation.texts["sql_text"]] * 3
    )
    assert installation.count() == 3


@pytest.mark.parametrize("guard", ["quota_row", ["check_key", "insert"]], ids=str)
def test_repeated_key_is_refused(install, guard):
    installation = install(guard, idempotency_key="stable", limit=5)
    assert [installation.grant(), installation.grant(), installation.grant(key="other")] == [
        [],
        ["duplicate_request"],
        [],
    ]
    assert installation.count() == 2


def test_lock_on_missing_customer_is_refused(install):
    assert install("lock_customer_row").grant(customer=2) == ["row_not_found"]


def test_only_guard_session_lock_is_released(install):
    installation = install([{"step": "advisory_lock", "session": True}, "count", "insert"])
    held = "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();"
    assert installation.run(
        f"SELECT pg_advisory_lock(77);\n{installation.texts['sql_text']}{held}"
    ) == ["t", "77"]


@pytest.mark.parametrize("seed", range(25))
def test_random_guard_sql_matches_model(client, install, seed):
    guard = serialize_guard(generate_guard(Random(seed), "credit_limit", True), "credit_limit")
    request = {"limit": 5, "existing_credits": 0, "runs": 1}
    installation = install(guard, **request)
    assert "ERROR:" not in installation.grant()
    simulated = client.post("/simulate", json={"guard": guard, **request}).json
    assert installation.count() == simulated["metrics"]["final_credits"]


def test_new_quota_row_counts_existing_credits(install):
    installation = install("quota_row")
    installation.insert()
    assert installation.run_concurrently([installation.texts["sql_text"]] * 2) == REFUSED


@pytest.mark.parametrize("guard", ["quota_trigger", *LOCKING_TRIGGERS], ids=str)
def test_trigger_enforces_limit_on_insert_update_and_delete(install, guard):
    installation = install(guard)
    installation.execute("INSERT INTO customers (id) VALUES (%s)", [BIG_ID])
    for location in ({}, {"month": FEBRUARY}, {"customer": BIG_ID}):
        assert [installation.insert(**location) for _ in range(3)] == [[], [], VIOLATION]
    assert installation.insert(month="2027-01-02") == VIOLATION

    assert installation.run("UPDATE credits SET request_key = 'noted', month = month") == []
    for change in (f"month = '{FEBRUARY}'", f"customer_id = {BIG_ID}"):
        assert installation.run(f"UPDATE credits SET {change} WHERE id = 1") == VIOLATION
    assert installation.run("UPDATE credits SET month = '2027-03-01' WHERE id = 1") == []
    assert [installation.insert(), installation.insert()] == [[], VIOLATION]
    assert [installation.insert(month="2027-03-01") for _ in range(2)] == [[], VIOLATION]

    for removal in ("DELETE FROM credits", "TRUNCATE credits"):
        assert installation.run(removal) == []
        assert [installation.insert() for _ in range(3)] == [[], [], VIOLATION]


def test_multi_row_insert_respects_quota(install):
    installation = install("quota_trigger")
    many = f"INSERT INTO credits (customer_id, month) SELECT 1, '{JANUARY}' FROM generate_series"
    assert [installation.run(f"{many}(1, 3)"), installation.run(f"{many}(1, 2)")] == [VIOLATION, []]
    assert installation.fetch_quotas() == [(2,)]


def test_discarded_duplicate_does_not_consume_quota(install):
    installation = install("quota_trigger")
    installation.execute("CREATE UNIQUE INDEX ON credits (request_key)")
    for key in "aabb":
        row = f"(customer_id, month, request_key) VALUES (1, '{JANUARY}', '{key}')"
        assert installation.run(f"INSERT INTO credits {row} ON CONFLICT DO NOTHING") == []
    assert (installation.count(), installation.fetch_quotas()) == (2, [(2,)])


def test_opposite_updates_do_not_deadlock(install):
    installation = install("quota_trigger")
    installation.insert(month=JANUARY)
    installation.insert(month=FEBRUARY)
    moves = [
        f"UPDATE credits SET month = '{FEBRUARY}' WHERE id = 1",
        f"UPDATE credits SET month = '{JANUARY}' WHERE id = 2",
    ]
    assert (
        installation.run_concurrently(
            moves, barrier_sql=f"SELECT FROM quotas WHERE month = '{JANUARY}' FOR UPDATE"
        )
        == []
    )
    assert installation.fetch_quotas() == [(1,), (1,)]


def test_writer_needs_no_quota_privilege_and_cannot_shadow_table(install):
    installation = install("quota_trigger")
    writer = f"writer_{secrets.token_hex(4)}"
    installation.execute(f"CREATE ROLE {writer}; GRANT INSERT ON credits TO {writer}")
    insert = f"INSERT INTO public.credits (customer_id, month) VALUES (1, '{JANUARY}');"
    own_quotas = "CREATE TEMP TABLE quotas (customer_id bigint, month date, used integer);"
    session = f"SET ROLE {writer}; SET search_path = ''; {own_quotas} {insert}"
    assert [installation.run(session) for _ in range(3)] == [[], [], VIOLATION]


@pytest.mark.parametrize(
    ("slot", "sqlstate"), [("DEFAULT", "23502"), (0, "23514"), (3, "23514"), (1, "23505")]
)
def test_insert_requires_free_slot(install, slot, sqlstate):
    installation = install("unique_slot")
    installation.grant()
    row = f"(customer_id, month, slot) VALUES (1, '{JANUARY}', {slot})"
    assert installation.run(f"INSERT INTO credits {row}") == ["ERROR:", sqlstate]


def test_update_into_full_month_is_rejected(install):
    installation = install("unique_slot")
    for month in (FEBRUARY, JANUARY, JANUARY):
        installation.grant(month=month)
    assert installation.run(f"UPDATE credits SET month = '{JANUARY}' WHERE id = 1") == [
        "ERROR:",
        "23505",
    ]


@pytest.mark.parametrize(
    ("guard", "holds"),
    [("advisory_lock", False), ("lock_customer_row", False), ("quota_row", True)],
)
def test_mixed_isolation_result_matches_catalog(workspace, guard, holds):
    runs = [{"isolation": "read_committed"}, {"isolation": "serializable"}]
    result = verify_scenario(load_scenario({"guard": guard, "runs": runs, "gap_ms": 0}), workspace)
    assert result["postgres"]["metrics"]["invariant_held"] == holds
    warns = "one writer at each" in CATALOG["credit_limit"][guard].holds_when
    assert warns != holds


@pytest.mark.parametrize("steps", [[], ["count", "commit"]], ids=str)
def test_lock_timeout_ends_wait_in_every_transaction(install, steps):
    installation = install([*steps, "advisory_lock", "count", "insert"], lock_timeout_ms=20)
    statements = installation.texts["sql"]
    assert statements.count("SET LOCAL lock_timeout = '20ms'") == statements.count("COMMIT")
    installation.execute("SELECT pg_advisory_lock(1001, 1)")
    assert installation.grant()[:2] == ["ERROR:", "55P03"]
    installation.execute("SELECT pg_advisory_unlock_all()")
    assert (installation.grant(), installation.count()) == ([], 1)
