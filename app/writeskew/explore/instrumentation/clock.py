"""A clock that can jump forward once in an execution.

Its state is in sequences, which every snapshot sees at once and SERIALIZABLE does not track.
"""

from writeskew.postgres.connection import Connection
from writeskew.sql.query_rewrite import CLOCK_KEYWORD_TYPES

_SHIFTED_NOW = "writeskew.shift_time(pg_catalog.now())"
_VOLATILE = "VOLATILE PARALLEL SAFE"


def _format_running_clock(name: str) -> str:
    """Pause on both sides of the call of `name`, as a sequence may be called before or after it."""
    pause = "writeskew.pause_at_draw()"
    return f"writeskew.get_first(CASE WHEN NOT {pause} THEN pg_catalog.{name}() END, {pause})"


def _format_function(
    name: str, result_type: str, expression: str, attributes: str = "STABLE PARALLEL SAFE"
) -> str:
    return (
        f'CREATE FUNCTION writeskew."{name}"() RETURNS pg_catalog.{result_type} LANGUAGE sql'
        f" {attributes} AS $$ SELECT ({expression})::pg_catalog.{result_type} $$;"
    )


CLOCK_OBJECTS = "".join(
    [
        """
CREATE SEQUENCE writeskew.jump_epoch_microseconds;
CREATE SEQUENCE writeskew.jump_microseconds MINVALUE 0;
GRANT SELECT ON writeskew.jump_epoch_microseconds, writeskew.jump_microseconds TO PUBLIC;

CREATE FUNCTION writeskew.shift_time(reading timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1e-30 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF extract(epoch FROM reading) * 1000000
        >= pg_sequence_last_value('writeskew.jump_epoch_microseconds')
    THEN
        RETURN reading
            + pg_sequence_last_value('writeskew.jump_microseconds') * interval '1 microsecond';
    END IF;
    RETURN reading;
END $$;
""",
        _format_function("now", "timestamptz", _SHIFTED_NOW),
        _format_function("transaction_timestamp", "timestamptz", _SHIFTED_NOW),
        *(_format_function(*entry, _SHIFTED_NOW) for entry in CLOCK_KEYWORD_TYPES.items()),
        _format_function(
            "statement_timestamp",
            "timestamptz",
            "writeskew.shift_time(writeskew.get_arrival_time())",
        ),
        _format_function(
            "clock_timestamp",
            "timestamptz",
            f"writeskew.shift_time({_format_running_clock('clock_timestamp')})",
            _VOLATILE,
        ),
        _format_function(
            "timeofday",
            "text",
            "pg_catalog.to_char(writeskew.clock_timestamp(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ')",
            _VOLATILE,
        ),
        *(
            _format_function(name, result_type, _format_running_clock(name), "VOLATILE")
            for name, result_type in (("pg_current_xact_id", "xid8"), ("txid_current", "int8"))
        ),
    ]
)

CLOCK_SEQUENCES = "writeskew.jump_epoch_microseconds, writeskew.jump_microseconds"


def advance_clock(connection: Connection, seconds: float) -> None:
    """Add `seconds` to every time from this moment on, in place of any earlier jump."""
    connection.run(
        f"SELECT setval('writeskew.jump_microseconds', {round(seconds * 1_000_000)}),"
        " setval('writeskew.jump_epoch_microseconds',"
        " (extract(epoch FROM clock_timestamp()) * 1000000)::int8)"
    )


def read_clock(connection: Connection) -> str:
    """Return the server's time, without any jump, in ISO 8601."""
    ((time,),) = connection.execute_prepared("SELECT to_json(clock_timestamp()) #>> '{}'")
    return str(time)
