"""During a search, a client receives the messages that the server would send it directly."""

import os
import resource
import threading
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.explore.application.raw_client import (
    FLUSH,
    SYNC,
    RawClient,
    build_bind,
    build_describe,
    build_execute,
    build_extended,
    build_parse,
    build_query,
)
from tests.explore.application.refunds import (
    CONDITIONAL_INSERT,
    INSERT,
    PAID,
    TOTAL,
    execute_sql,
    explore_copies,
    request_refund,
    with_and_without_lock,
)

pytestmark = pytest.mark.all_versions

NPGSQL_RESET = (
    "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;CLOSE ALL;UNLISTEN *;"
    "SELECT pg_advisory_unlock_all();DISCARD SEQUENCES;DISCARD TEMP"
)


def build_cursor_exchanges(sql):
    """Return what pg-cursor sends: it fetches from a portal without a Sync in between."""
    opening = [build_parse(sql), build_bind(portal=b"C_1"), build_describe(b"P", b"C_1"), FLUSH]
    fetch = [build_execute(b"C_1", max_rows=1), FLUSH]
    return [(opening, b"T"), (fetch, b"s"), (fetch, b"s"), ([SYNC], b"Z")]


def build_query_exchanges(*queries):
    return [([build_query(sql)], b"Z") for sql in queries]


def build_pipeline_exchanges(*statements):
    return [([*(each for sql in statements for each in build_extended(sql)), SYNC], b"Z")]


EXCHANGES = {
    "cursor on a catalog": build_cursor_exchanges("SELECT oid FROM pg_type ORDER BY oid"),
    "cursor on a table": build_cursor_exchanges("SELECT n FROM orders, generate_series(1, 3) n"),
    "reset of Npgsql": build_query_exchanges(NPGSQL_RESET, "DISCARD SEQUENCES;DISCARD TEMP"),
    "discard all": build_query_exchanges("DISCARD ALL") + build_pipeline_exchanges("DISCARD ALL"),
    "nested comment": build_query_exchanges("/* a /* b */ c */ BEGIN", INSERT, "ROLLBACK", TOTAL),
    "empty query": build_query_exchanges("", ";", "-- nothing") + build_pipeline_exchanges(""),
    "begin in a batch": build_query_exchanges(f"BEGIN; {INSERT}", f"ROLLBACK; {TOTAL}"),
    "failed batch": build_pipeline_exchanges(INSERT, "SELECT 1 / 0", INSERT)
    + build_query_exchanges(TOTAL),
    "lock in a query": build_query_exchanges(f"LOCK orders; {PAID}", "LOCK orders"),
    "lock in a pipeline": build_pipeline_exchanges("LOCK orders"),
    **{
        f"{sql} outside a block": build_query_exchanges(sql, f"{INSERT}; {sql}", f"{sql}; {PAID}")
        + build_pipeline_exchanges(sql)
        + build_query_exchanges(TOTAL)
        for sql in ("SAVEPOINT a", "RELEASE a", "ROLLBACK TO a", "COMMIT AND CHAIN")
    },
}


def record_transcript(url, exchanges):
    with closing(RawClient(url)) as client:
        for messages, last_types in exchanges:
            client.exchange(messages, last_types)
        transcript = [*client.transcript]
        client.exchange([build_query("UPDATE orders SET paid = paid")])
    return transcript


@pytest.mark.parametrize("name", EXCHANGES)
def test_held_requests_get_the_responses_of_relayed_ones(shop, name):
    transcripts = []
    result = shop.explore(lambda: transcripts.append(record_transcript(shop.url, EXCHANGES[name])))
    assert result.verdict == "safe", result
    expected = record_transcript(shop.url, EXCHANGES[name])
    assert transcripts == [expected] * len(transcripts)
    assert ("25P01" in expected) == ("outside" in name or "lock" in name)


@with_and_without_lock
def test_pgjdbc_autosave_with_a_describe_on_first_use(shop, lock, verdict):
    """The driver's sequence for autosave=always and prepareThreshold=-1, on pooled connections."""
    pool = [(RawClient(shop.url), set()) for _ in range(3)]
    savepoint = build_query("SAVEPOINT PGJDBC_AUTOSAVE")

    def handle_request():
        client, prepared = pool.pop(0)
        opening = build_extended("BEGIN")
        for index, sql in enumerate([PAID + lock, CONDITIONAL_INSERT]):
            name = f"S_{index}".encode()
            if name not in prepared:
                prepare = [build_parse(sql, name), build_describe(b"S", name)]
                client.exchange([*opening, savepoint, *prepare, SYNC], b"ZZ")
                prepared.add(name)
                opening = []
            client.exchange([*opening, savepoint, build_bind(name), build_execute(), SYNC], b"ZZ")
            opening = []
        client.exchange([*build_extended("COMMIT"), SYNC])
        pool.append((client, prepared))

    explore_copies(shop, handle_request, verdict)
    for client, _ in pool:
        client.close()


def test_terminate_closes_the_connection(shop):
    def handle_request():
        with closing(RawClient(shop.url)) as client:
            client.exchange([build_query(CONDITIONAL_INSERT)])

    explore_copies(shop, handle_request, "unsafe")


def test_cancel_request_reaches_a_running_step(shop):
    def handle_request():
        with psycopg.connect(shop.url, autocommit=True) as connection:
            timer = threading.Timer(0.3, connection.cancel_safe)
            timer.start()
            with pytest.raises(psycopg.errors.QueryCanceled):
                connection.execute("SELECT pg_sleep(60)")
            timer.join()
            connection.execute(INSERT)

    result = explore_copies(shop, handle_request, "safe", copies=1)
    assert result.handled_errors == ["57014"]


def test_descriptors_above_1024(shop):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 2048), hard_limit))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
        for _ in range(1100):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        explore_copies(shop, lambda: request_refund(shop), "unsafe")


def test_values_that_python_cannot_decode(shop):
    execute_sql(shop, "CREATE TABLE documents AS SELECT '[1e5000]'::jsonb AS body, 'é' AS title")

    def handle_request():
        with psycopg.connect(shop.url, client_encoding="LATIN1") as connection:
            connection.execute(
                "SELECT body, ARRAY[body], title, ARRAY[title] FROM documents", binary=True
            )
            connection.execute("UPDATE documents SET title = %b", ["ü"])

    explore_copies(shop, handle_request, "safe", finally_="SELECT title = 'ü' FROM documents")
