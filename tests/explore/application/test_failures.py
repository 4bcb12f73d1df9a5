"""Crashes, lost commit replies, external effects and stalls."""

import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import asyncpg
import psycopg
import pytest

from tests.explore.application.refunds import (
    FOR_UPDATE,
    INSERT,
    PAID,
    execute_sql,
    explore_copies,
)

PAYMENTS = "CREATE TABLE payments (request_id text UNIQUE)"
ONE_PAYMENT = "SELECT count(*) = 1 FROM payments"
with_and_without_key = pytest.mark.parametrize(
    ("insert", "verdict"),
    [
        ("INSERT INTO payments VALUES (NULL)", "unsafe"),
        ("INSERT INTO payments VALUES ('request 1') ON CONFLICT DO NOTHING", "safe"),
    ],
    ids=["plain", "idempotent"],
)

DJANGO_PROGRAM = """
import sys, django, psycopg, writeskew
from django.conf import settings
from django.db import connection, transaction
dsn, schema, insert, rule = sys.argv[1:]

def handle_request():
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(insert)

with writeskew.Sandbox(dsn) as sandbox:
    url = psycopg.conninfo.conninfo_to_dict(sandbox.url)
    database = {key.upper(): value for key, value in url.items()} | {"NAME": url["dbname"]}
    database["ENGINE"] = "django.db.backends.postgresql"
    settings.configure(DATABASES={"default": database})
    django.setup()
    connection.cursor().execute(schema)
    result = sandbox.explore(handle_request, finally_=rule, crashes=1)
    print(result.verdict, "lost_reply" in (result.order or ""))
"""


def explore_lost_reply(shop, handle_request, verdict):
    execute_sql(shop, PAYMENTS)
    result = explore_copies(shop, handle_request, verdict, 1, finally_=ONE_PAYMENT, crashes=1)
    assert ("lost_reply" in (result.order or "")) == (verdict == "unsafe")
    return result


@with_and_without_key
def test_lost_commit_reply_with_psycopg(shop, insert, verdict):
    handle_request = partial(execute_sql, shop, insert)
    if order := explore_lost_reply(shop, handle_request, verdict).order:
        explore_copies(
            shop, handle_request, verdict, 1, finally_=ONE_PAYMENT, crashes=1, order=order
        )


@with_and_without_key
def test_lost_commit_reply_with_sqlalchemy(shop, engine, insert, verdict):
    def handle_request():
        with engine.begin() as connection:
            connection.exec_driver_sql(insert)

    explore_lost_reply(shop, handle_request, verdict)


@with_and_without_key
def test_lost_commit_reply_with_asyncpg(shop, insert, verdict):
    async def create_pool():
        return await asyncpg.create_pool(shop.url, min_size=1, max_size=2)

    async def handle_request():
        async with pool.acquire() as connection, connection.transaction():
            await connection.execute(insert)

    pool = shop.run(create_pool())
    explore_lost_reply(shop, handle_request, verdict)
    shop.run(pool.close())


@with_and_without_key
def test_lost_commit_reply_with_django(postgres_dsn, insert, verdict):
    command = [sys.executable, "-c", DJANGO_PROGRAM, postgres_dsn, PAYMENTS, insert, ONE_PAYMENT]
    output = subprocess.check_output(command, text=True, timeout=120)
    assert output.split() == [verdict, str(verdict == "unsafe")]


def test_lost_commit_reply_without_the_explorer(shop):
    """The real form of the counterexample: the client disconnects before it reads the reply."""
    execute_sql(shop, PAYMENTS)
    with closing(psycopg.connect(shop.url)) as connection:
        connection.execute("INSERT INTO payments VALUES (NULL)")
        connection.pgconn.send_query(b"COMMIT")
    execute_sql(shop, "BEGIN; LOCK payments; INSERT INTO payments VALUES (NULL); COMMIT")
    assert execute_sql(shop, "SELECT count(*) FROM payments") == 2


def test_handler_of_the_connection_error_runs(shop):
    def handle_request():
        try:
            execute_sql(shop, INSERT)
        except psycopg.OperationalError:
            return "handled"
        return "committed"

    result = shop.explore(handle_request, observe=lambda values: values[0], crashes=1)
    assert result.observed == [(("'committed'",),), (("'handled'",),)]


def test_callable_that_cannot_reconnect_is_inconclusive(shop):
    with closing(psycopg.connect(shop.url, autocommit=True)) as connection:
        handle_request = partial(connection.execute, INSERT)
        result = explore_copies(
            shop, handle_request, "inconclusive", 1, finally_="SELECT true", crashes=1
        )
    assert result.stop_reason == "connection_lost"


@pytest.mark.parametrize(
    ("key", "crashes", "verdict"), [(None, 0, "safe"), (None, 1, "unsafe"), ("order 1", 1, "safe")]
)
def test_effect_is_repeated_after_a_crash(shop, engine, key, crashes, verdict):
    def charge_card():
        with engine.begin() as connection:
            if connection.exec_driver_sql(PAID + FOR_UPDATE).scalar() == 100:
                shop.record_effect("charge", key)
                connection.exec_driver_sql("UPDATE orders SET paid = 200")

    rules = {
        "invariant": "SELECT count(*) <= 1 FROM writeskew.effects",
        "finally_": lambda: [effect[:2] for effect in shop.effects] == [("charge", key)],
    }
    explore_copies(shop, charge_card, verdict, 2 - crashes, crashes=crashes, **rules)
    assert shop.effects == []


def test_effect_of_a_coroutine_is_a_step(shop):
    async def send_email(name):
        shop.record_effect(name)

    first_effect = "SELECT name FROM writeskew.effects ORDER BY id LIMIT 1"
    result = shop.explore(partial(send_email, "a"), partial(send_email, "b"), observe=first_effect)
    assert result.observed == [(("a",),), (("b",),)]


def test_callable_that_reads_the_effects_races(shop):
    def send_email_once():
        if not shop.effects:
            shop.record_effect("email")

    explore_copies(shop, send_email_once, "unsafe", invariant=lambda: len(shop.effects) <= 1)


@pytest.mark.parametrize("clock", ["sql", "python"])
@pytest.mark.parametrize(("is_fenced", "verdict"), [(False, "unsafe"), (True, "bounded")])
def test_lease_expires_during_a_stall(shop, engine, clock, is_fenced, verdict):
    columns = (
        "'2000-01-01'::timestamptz AS expires_at, 0 AS token, false AS is_done, 0 AS run_count"
    )
    execute_sql(shop, f"CREATE TABLE jobs AS SELECT {columns}")
    claim_template = (
        "UPDATE jobs SET token = token + 1, expires_at = {} "
        "WHERE NOT is_done AND expires_at < {} RETURNING token"
    )

    def run_job():
        now = datetime.now(UTC)
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            if clock == "sql":
                claim = claim_template.format("now() + interval '1 hour'", "now()"), ()
            else:
                claim = claim_template.format("%s", "%s"), (now + timedelta(hours=1), now)
            if token := connection.exec_driver_sql(*claim).scalar():
                finish = "UPDATE jobs SET is_done = true, run_count = run_count + 1"
                connection.exec_driver_sql(finish + f" WHERE token = {token}" * is_fenced)

    options = {"max_switches": 1, "max_stall": 3601 if clock == "python" else None}
    start_time = datetime.now(UTC)
    explore_copies(shop, run_job, verdict, invariant="SELECT run_count <= 1 FROM jobs", **options)
    assert datetime.now(UTC) - start_time < timedelta(minutes=30)


def test_prepared_statement_has_the_stall_of_its_bound_interval(shop):
    execute_sql(shop, "CREATE TABLE jobs AS SELECT now() AS expires_at")

    def renew_lease():
        with psycopg.connect(shop.url) as connection:
            sql = "UPDATE jobs SET expires_at = now() + %s::interval"
            connection.execute(sql, [timedelta(seconds=30)], prepare=True)

    result = shop.explore(renew_lease, finally_="SELECT count(expires_at) = 1 FROM jobs")
    assert "At most one session stalls, for 31 s." in result.assumptions


def test_lease_that_python_computes_is_named_in_the_assumptions(shop):
    execute_sql(shop, "CREATE TABLE jobs AS SELECT now() AS expires_at")

    def renew_lease():
        now = datetime.now(UTC)
        with psycopg.connect(shop.url) as connection:
            sql = "UPDATE jobs SET expires_at = %s WHERE expires_at < %s"
            connection.execute(sql, [now + timedelta(minutes=1), now])

    result = shop.explore(renew_lease, finally_="SELECT count(expires_at) = 1 FROM jobs")
    assert "No session stalls. To let time pass, set max_stall." in result.assumptions
