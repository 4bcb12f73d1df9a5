"""Instruments the command of an EXECUTE at run time, once its text is known.

The routine reports the text and waits at the gate. The explorer answers by defining a function that
returns the rewritten text. Unlike a new row, a new function is visible under any snapshot.
"""

from hashlib import sha224

from writeskew.explore.instrumentation.gate import format_pause_expression
from writeskew.explore.instrumentation.notices import COMMAND_KIND, CommandNotice
from writeskew.sql.tokens import quote_literal

_NOTICE = f"json_build_array('{COMMAND_KIND}', routine_oid, is_cursor, command)"

COMMAND_FUNCTIONS = f"""
CREATE FUNCTION writeskew.instrument_command(
    command text, routine_oid int8, is_cursor bool, is_parallel bool
) RETURNS text LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key bytea := convert_to(concat(routine_oid, ' ', is_cursor::int, ' ', command), 'UTF8');
    replacement text := format('writeskew.c_%s()', encode(sha224(key), 'hex'));
BEGIN
    IF {format_pause_expression(_NOTICE, "is_parallel")} THEN END IF;
    IF to_regprocedure(replacement) IS NOT NULL THEN
        EXECUTE 'SELECT ' || replacement INTO command;
    END IF;
    RETURN command;
END $$;
"""


def get_replacement_signature(notice: CommandNotice) -> str:
    """Return the function that `writeskew.instrument_command` looks for after `notice`."""
    key = f"{notice.routine_oid} {notice.is_cursor:d} {notice.text}"
    return f"writeskew.c_{sha224(key.encode()).hexdigest()}()"


def format_replacement(signature: str, text: str) -> str:
    """Return the DDL for the function with `signature`, which returns `text`."""
    return (
        f"CREATE FUNCTION {signature} RETURNS text RETURN {quote_literal(text)};"
        f" GRANT EXECUTE ON FUNCTION {signature} TO PUBLIC"
    )
