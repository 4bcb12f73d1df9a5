"""With each real library, a broken form is found and its fix is proved."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.request import urlopen

import asyncpg
import flask
import psycopg
import psycopg2
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import create_async_engine
from werkzeug.serving import make_server

from tests.explore.application.refunds import (
    CONDITIONAL_INSERT,
    INSERT,
    PAID,
    TOTAL,
    WITHIN_PAYMENT,
    explore_copies,
    issue_refund,
    with_and_without_lock,
)
from writeskew.postgres.binaries import find_binaries


@with_and_without_lock
@pytest.mark.parametrize("driver", [psycopg, psycopg2])
def test_connection_for_each_call(shop, driver, lock, verdict):
    def handle_request():
        with closing(driver.connect(shop.url)) as connection:
            issue_refund(connection, lock)

    explore_copies(shop, handle_request, verdict)


@with_and_without_lock
def test_pool_with_pings_and_prepared_statements(shop, lock, verdict):
    engine = create_engine(shop.url, pool_pre_ping=True, connect_args={"prepare_threshold": 2})

    def handle_request():
        with closing(engine.raw_connection()) as connection:
            issue_refund(connection, lock)

    explore_copies(shop, handle_request, verdict, copies=3)


@with_and_without_lock
@pytest.mark.parametrize("cache", [0, 100])
def test_asyncpg_pool(shop, cache, lock, verdict):
    pool = shop.run(create_pool(shop.url, statement_cache_size=cache))

    async def handle_request():
        async with pool.acquire() as connection, connection.transaction():
            if await connection.fetchval(PAID + lock) >= await connection.fetchval(TOTAL) + 60:
                # An array makes asyncpg look up the type, once for each connection.
                insert = "INSERT INTO refunds (order_id, amount) SELECT 1, unnest($1::int8[])"
                await connection.execute(insert, [60])

    result = explore_copies(shop, handle_request, verdict)
    if verdict == "unsafe":
        assert "$1 = '[60]'" in str(result)
        assert "await connection.execute(insert, [60])" in str(result)


async def create_pool(url, **options):
    return await asyncpg.create_pool(url, min_size=1, max_size=3, **options)


@with_and_without_lock
@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
def test_async_engine_in_the_event_loop_of_the_test(shop, driver, lock, verdict):
    async def run_test():
        engine = create_async_engine(shop.url.replace("postgresql", f"postgresql+{driver}"))

        async def handle_request():
            async with engine.begin() as connection:
                if (
                    await connection.scalar(text(PAID + lock))
                    >= await connection.scalar(text(TOTAL)) + 60
                ):
                    await connection.execute(text(INSERT))

        result = await shop.explore_async(handle_request, handle_request, invariant=WITHIN_PAYMENT)
        await engine.dispose()
        return result

    with ThreadPoolExecutor() as pool:  # The browser's tests may have left a loop in this thread.
        result = pool.submit(asyncio.run, run_test()).result()
    assert result.verdict == verdict, result


@with_and_without_lock
def test_psql_subprocess(shop, lock, verdict):
    command = [find_binaries() / "psql", "-X", shop.url]
    script = f"BEGIN; {PAID}{lock}; {CONDITIONAL_INSERT}; COMMIT"
    explore_copies(shop, lambda: subprocess.run([*command, "-c", script], check=True), verdict)


@with_and_without_lock
def test_web_application_over_http(shop, lock, verdict):
    app = flask.Flask(__name__)

    @app.post("/refunds")
    def post_refund():
        with psycopg.connect(shop.url) as connection:
            return {"refunded": issue_refund(connection, lock)}

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        url = f"http://127.0.0.1:{server.port}/refunds"
        result = explore_copies(shop, lambda: urlopen(url, b"").read(), verdict)
        assert verdict == "safe" or "cursor.execute(TOTAL)" in str(result)
    finally:
        server.shutdown()


@pytest.mark.parametrize(
    ("level", "first", "verdict"),
    [
        ("READ COMMITTED", PAID, "unsafe"),
        ("READ COMMITTED", f"{PAID} FOR UPDATE", "safe"),
        ("READ COMMITTED", "SELECT pg_advisory_xact_lock(1)", "safe"),
        ("REPEATABLE READ", f"{PAID} FOR UPDATE", "unsafe"),
        ("AUTOCOMMIT", None, "unsafe"),
        ("SERIALIZABLE", PAID, "safe"),
    ],
)
def test_isolation_levels_and_locks(shop, level, first, verdict):
    engine = create_engine(shop.url.replace(":", "+psycopg2:", 1), isolation_level=level)

    def handle_request():
        try:
            with engine.begin() as connection:
                if first is None:
                    connection.execute(text(CONDITIONAL_INSERT))
                    return
                connection.execute(text(first))
                if connection.scalar(text(TOTAL)) + 60 <= 100:
                    connection.execute(text(INSERT))
        except OperationalError as error:
            if error.orig.pgcode != "40001":
                raise

    explore_copies(shop, handle_request, verdict, copies=2 if level == "SERIALIZABLE" else 3)
