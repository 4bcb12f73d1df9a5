"""The functions that instrumented routines, queries and tables call, and the hooks on a table."""

from collections.abc import Sequence

from writeskew.explore.instrumentation.gate import format_pause_expression
from writeskew.explore.instrumentation.notices import NOTICE_SETTINGS, ROW_SQLSTATE, PauseKind
from writeskew.sql.query_rewrite import ADVISORY_LOCK_FUNCTIONS
from writeskew.sql.tokens import quote_literal

HOOK_NAME_PREFIX = "writeskew_hook_"
"""The prefix of the triggers and the constraint that instrument a table."""
_LOOP_STATE = "$1 || writeskew.count_advisory_locks()"


def _format_pause(kind: PauseKind, *fields: str, is_parallel: str = "false") -> str:
    notice = f"pg_catalog.json_build_array({', '.join([repr(kind.value), *fields])})"
    return format_pause_expression(notice, is_parallel)


def _format_advisory_lock_functions(name: str) -> str:
    # The planner inlines these, so an error in the built-in function has the same context.
    result_type = "bool" if "try" in name or "unlock" in name else "void"
    return f"""
CREATE FUNCTION writeskew.{name}(int8) RETURNS {result_type} LANGUAGE sql COST 1
AS 'SELECT pg_catalog.{name}(writeskew.pause_before_lock($1))';
CREATE FUNCTION writeskew.{name}(int4, int4) RETURNS {result_type} LANGUAGE sql COST 1
AS 'SELECT pg_catalog.{name}($1, writeskew.pause_before_lock($1, $2))';
"""


# The planner orders conditions by cost, so a pause within a condition must not add to it.
HOOK_FUNCTIONS = f"""
CREATE FUNCTION writeskew.pause_in_routine(int8, int4, is_parallel bool, text[] DEFAULT NULL)
RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.ROUTINE_STATEMENT, "$1", "$2", "$4", is_parallel="$3")};
END $$;

CREATE FUNCTION writeskew.count_advisory_locks() RETURNS text LANGUAGE sql AS $$
    SELECT pg_catalog.count(*)::text FROM pg_catalog.pg_locks
    WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid()
$$;

CREATE FUNCTION writeskew.pause_in_loop(variables text, is_parallel bool) RETURNS bool
LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.LOOP_ITERATION, _LOOP_STATE, is_parallel="$2")};
END $$;

CREATE FUNCTION writeskew.pause_before_raise(is_parallel bool) RETURNS bool
LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.BEFORE_RAISE, is_parallel="$1")};
END $$;

CREATE FUNCTION writeskew.pause_before_return(is_parallel bool) RETURNS bool
LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.BEFORE_RETURN, is_parallel="$1")};
END $$;

CREATE FUNCTION writeskew.get_first(anyelement, bool) RETURNS anyelement
LANGUAGE plpgsql PARALLEL SAFE COST 1e-30 AS $$ BEGIN RETURN $1; END $$;

CREATE FUNCTION writeskew.pause_before_scan() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.BEFORE_SCAN)};
END $$;

CREATE FUNCTION writeskew.pause_at_snapshot() RETURNS bool LANGUAGE plpgsql COST 1e-30 AS $$ BEGIN
    RETURN {_format_pause(PauseKind.SNAPSHOT, "0", "NULL", "NULL")};
END $$;

CREATE FUNCTION writeskew.pause_in_trigger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF {_format_pause(PauseKind.SNAPSHOT, "TG_RELID", "NULL", "NULL")} THEN END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION writeskew.pause_before_write(oid, names text[], contents text[]) RETURNS bool
LANGUAGE plpgsql AS $$ BEGIN
    RETURN NOT
    {_format_pause(PauseKind.BEFORE_ROW_WRITE, "$1", "$2", "pg_catalog.json_object($2, $3)")};
END $$;

CREATE FUNCTION writeskew.pause_after_lock(json, oid DEFAULT 0, names text[] DEFAULT NULL)
RETURNS bool LANGUAGE plpgsql COST 1e-30 AS $$ BEGIN
    RETURN {_format_pause(PauseKind.AFTER_ROW_LOCK, "$2", "$3", "$1")};
END $$;

CREATE FUNCTION writeskew.pause_before_lock(int8) RETURNS int8
LANGUAGE plpgsql STRICT COST 1e-30 AS $$ BEGIN
    IF {_format_pause(PauseKind.BEFORE_ADVISORY_LOCK, "$1")} THEN END IF;
    RETURN $1;
END $$;

CREATE FUNCTION writeskew.pause_before_lock(int4, int4) RETURNS int4
LANGUAGE plpgsql STRICT COST 1e-30 AS $$ BEGIN
    IF {_format_pause(PauseKind.BEFORE_ADVISORY_LOCK, "$1", "$2")} THEN END IF;
    RETURN $2;
END $$;

CREATE FUNCTION writeskew.pause_before_triggers() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.BEFORE_ROW_TRIGGERS)};
END $$;

CREATE FUNCTION writeskew.pause_after_update() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    RETURN {_format_pause(PauseKind.AFTER_ROW_UPDATE)};
END $$;

CREATE FUNCTION writeskew.pause_before_nextval(regclass) RETURNS regclass
LANGUAGE plpgsql STRICT COST 1e-30 AS $$ BEGIN
    IF {_format_pause(PauseKind.BEFORE_NEXTVAL)} THEN END IF;
    RETURN $1;
END $$;

CREATE FUNCTION writeskew.pause_before_setval(int8) RETURNS int8
LANGUAGE plpgsql STRICT COST 1e-30 AS $$ BEGIN
    IF {_format_pause(PauseKind.BEFORE_SETVAL)} THEN END IF;
    RETURN $1;
END $$;

CREATE FUNCTION writeskew.pause_at_draw() RETURNS bool
LANGUAGE plpgsql PARALLEL SAFE COST 1e-30 AS $$ BEGIN
    RETURN {_format_pause(PauseKind.AT_DRAW, is_parallel="true")};
END $$;

CREATE FUNCTION writeskew.nextval(regclass) RETURNS int8 LANGUAGE sql COST 1
AS 'SELECT writeskew.get_first(
    pg_catalog.nextval(writeskew.pause_before_nextval($1)), writeskew.pause_at_draw())';
CREATE FUNCTION writeskew.setval(regclass, int8, bool DEFAULT true) RETURNS int8 LANGUAGE sql COST 1
AS 'SELECT pg_catalog.setval($1, writeskew.pause_before_setval($2), $3)';

CREATE FUNCTION writeskew.report_row(oid, names text[], old_row json, new_row json) RETURNS bool
LANGUAGE plpgsql {NOTICE_SETTINGS} AS $$ BEGIN
    RAISE INFO USING ERRCODE = '{ROW_SQLSTATE}', MESSAGE = json_build_array($1, $2, $3, $4);
    RETURN false;
END $$;
{"".join(map(_format_advisory_lock_functions, ADVISORY_LOCK_FUNCTIONS))}
"""


def format_table_hooks(
    oid: int,
    table_name: str,
    column_names: Sequence[str],
    skipping_events: Sequence[str],
    *,
    is_partitioned: bool,
) -> str:
    """Return the DDL that instruments `table_name`. Its notices contain `column_names`.

    The server evaluates the WHEN condition of an AFTER trigger as soon as the row is written. These
    conditions do the work and are false, so they queue no trigger event. They refer to whole rows,
    because a reference to a column would forbid ALTER TABLE to drop or retype it.

    At each of `skipping_events`, a BEFORE trigger may skip a row that is locked by then. The hook
    for that has a name that sorts first, because triggers fire in the order of their names.
    """

    def format_trigger(name: str, event: str, level: str, first: str = "") -> str:
        return (
            f'CREATE OR REPLACE TRIGGER "{first}{HOOK_NAME_PREFIX}{name}" {event} ON {table_name}'
            f" FOR EACH {level} EXECUTE FUNCTION writeskew.pause_in_trigger();"
        )

    snapshot_hook = format_trigger("snapshot", "BEFORE INSERT OR UPDATE OR DELETE", "STATEMENT")
    if is_partitioned:
        return snapshot_hook
    names = f"ARRAY[{', '.join(map(quote_literal, column_names))}]::text[]"
    identifiers = ('"{}"::text'.format(name.replace('"', '""')) for name in column_names)
    report, old, new = f"writeskew.report_row({oid}, {names}", "to_json(OLD.*)", "to_json(NEW.*)"
    after_lock = f"writeskew.pause_after_lock({old}, {oid}, {names})"
    after_update = f"{report}, {old}, {new}) OR writeskew.pause_after_update()"
    skip_hook = format_trigger(
        "lock",
        f"BEFORE {' OR '.join(skipping_events)}",
        "ROW WHEN (writeskew.pause_before_triggers())",
        first="!",
    )
    return f"""
{snapshot_hook}
{skip_hook if skipping_events else ""}
{format_trigger("insert", "AFTER INSERT", f"ROW WHEN ({report}, NULL, {new}))")}
{format_trigger("update", "AFTER UPDATE", f"ROW WHEN ({after_update})")}
{format_trigger("delete", "AFTER DELETE", f"ROW WHEN ({report}, {old}, NULL) OR {after_lock})")}
-- COPY writes one row at a time only if the table has a BEFORE ROW trigger.
{format_trigger("copy", "BEFORE INSERT", "ROW WHEN (false)")}
ALTER TABLE ONLY {table_name} DROP CONSTRAINT IF EXISTS {HOOK_NAME_PREFIX}write,
ADD CONSTRAINT {HOOK_NAME_PREFIX}write
CHECK (writeskew.pause_before_write(tableoid, {names}, ARRAY[{", ".join(identifiers)}]::text[]))
NO INHERIT NOT VALID
"""
