from datetime import timedelta
from pathlib import Path

import pytest

from writeskew.explore.instrumentation.clock import advance_clock
from writeskew.sql.rewrite import instrument_statement

JUMP = timedelta(days=10)
CLOCK_READINGS = [
    "now()",
    "pg_catalog.transaction_timestamp()",
    "statement_timestamp()",
    "clock_timestamp()",
    "CURRENT_TIMESTAMP",
    "CURRENT_TIMESTAMP(3)",
    "CURRENT_DATE + LOCALTIME",
    "CURRENT_DATE + CURRENT_TIME(2)",
    "LOCALTIMESTAMP",
    "timeofday()",
    "'now'::timestamptz",
    "read_stable()",
    "read_default()",
    "read_dynamic()",
]
CLOCK_FUNCTIONS = """
CREATE FUNCTION read_stable() RETURNS timestamptz STABLE RETURN now();
CREATE FUNCTION read_default(at timestamptz = now()) RETURNS timestamptz RETURN at;
CREATE FUNCTION read_dynamic(OUT at timestamptz) LANGUAGE plpgsql
AS $$ BEGIN EXECUTE 'SELECT ' || 'now()' INTO at; END $$;
"""


def fetch_row(backend, sql):
    return backend.connection.execute(instrument_statement(sql, shifts_clock=True)).fetchone()


def get_offset_days(backend, reading):
    (time,) = fetch_row(backend, f"SELECT ({reading})::timestamptz")
    (real_time,) = backend.connection.execute("SELECT clock_timestamp()").fetchone()
    return round((time - real_time) / timedelta(days=1))


@pytest.mark.all_versions
def test_every_reading_follows_the_latest_jump(harness):
    harness.install(CLOCK_FUNCTIONS)
    backend = harness.connect()
    advance_clock(harness.connection, JUMP.total_seconds())
    for reading in CLOCK_READINGS:
        assert get_offset_days(backend, reading) == JUMP.days, reading
    advance_clock(harness.connection, 0)
    for reading in CLOCK_READINGS:
        assert get_offset_days(backend, reading) == 0, reading


def test_open_transaction_keeps_its_now(harness):
    harness.install(CLOCK_FUNCTIONS)
    backend = harness.connect()
    backend.connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY")
    expected = fetch_row(backend, "SELECT now()")
    advance_clock(harness.connection, JUMP.total_seconds())
    assert fetch_row(backend, "SELECT now()") == expected
    assert get_offset_days(backend, "statement_timestamp()") == JUMP.days


def test_defaults_views_and_constraints_follow_the_jump(harness):
    harness.install(Path(__file__).with_name("routines.sql").read_text())
    backend = harness.connect()
    backend.connection.execute("INSERT INTO leases VALUES (1)")
    advance_clock(harness.connection, JUMP.total_seconds())
    backend.connection.execute("INSERT INTO leases VALUES (2)")
    assert fetch_row(backend, "SELECT array_agg(id) FROM live_leases") == ([2],)
    assert get_offset_days(backend, "SELECT max(renewed_at) FROM leases") == JUMP.days

    # The second row violates the constraint on the real clock.
    harness.instrumentation.uninstall()
    query = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'is_past'"
    assert harness.connection.run(query) == (("CHECK ((granted_at <= now())) NOT VALID",),)
