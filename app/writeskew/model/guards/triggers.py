"""A guard's trigger steps as PL/pgSQL.

Locks and counts run before a credit is written. The quota is incremented afterwards, because a
BEFORE trigger also fires for a row that ON CONFLICT DO NOTHING then discards. A credit that an
UPDATE moves to another customer or month passes the same steps as a new one.
"""

from collections.abc import Sequence
from textwrap import indent

from writeskew.model.guards import credit_limit
from writeskew.model.guards.statement import CompileContext, GuardStatement

GUARD_CREDIT, KEEP_QUOTA = FUNCTION_NAMES = ("guard_credit", "keep_quota")

_ARGUMENTS = {":limit": "credit_limit", ":lock_space": "lock_space"}
"""psql does not interpolate variables in a function body, so these are trigger arguments."""

_INSERT_QUOTA_ROW = credit_limit.build_quota_insert_sql(used_sql="0") + ";"

_RETURN_IF_KEY_UNCHANGED = """\
IF TG_OP = 'UPDATE' AND (NEW.customer_id, NEW.month) = (OLD.customer_id, OLD.month) THEN
  RETURN NEW;
END IF;"""

_MAINTAIN_QUOTA = f"""\
IF TG_OP = 'TRUNCATE' THEN
  DELETE FROM quotas;
  RETURN NULL;
END IF;
{_RETURN_IF_KEY_UNCHANGED}
IF TG_OP <> 'DELETE' THEN
{indent(_INSERT_QUOTA_ROW, "  ")}
END IF;
IF TG_OP = 'UPDATE' THEN
  -- Lock both rows in one order, so that two opposite moves cannot deadlock.
  PERFORM FROM quotas
  WHERE (customer_id, month) IN ((OLD.customer_id, OLD.month), (NEW.customer_id, NEW.month))
  ORDER BY customer_id, month FOR NO KEY UPDATE;
END IF;
IF TG_OP <> 'INSERT' THEN
  UPDATE quotas SET used = used - 1 WHERE customer_id = OLD.customer_id AND month = OLD.month;
END IF;
IF TG_OP = 'DELETE' THEN
  RETURN NULL;
END IF;"""

_BACKFILL_QUOTAS = """\
INSERT INTO quotas (customer_id, month, used)
SELECT customer_id, month, count(*) FROM credits GROUP BY customer_id, month
ON CONFLICT (customer_id, month) DO UPDATE SET used = excluded.used"""

_RAISE_LIMIT_REACHED = """\
  RAISE check_violation USING MESSAGE =
    format('Customer %s has reached the limit for %s.', :customer, :month);"""


def build_triggers_sql(context: CompileContext) -> list[str]:
    before, after = credit_limit.build_trigger_statements(context)
    lines = []
    if before:
        setup = (
            [_INSERT_QUOTA_ROW]
            if any(statement.step.row == "quota" for statement in before)
            else []
        )
        body = [_RETURN_IF_KEY_UNCHANGED, *setup, *map(_render_plpgsql, before)]
        lines += _build_trigger_function_sql(
            GUARD_CREDIT, body, trigger_events="BEFORE INSERT OR UPDATE"
        )
    if after:
        body = [_MAINTAIN_QUOTA, *map(_render_plpgsql, after)]
        lines += _build_trigger_function_sql(
            KEEP_QUOTA, body, trigger_events="AFTER INSERT OR UPDATE OR DELETE"
        )
        lines += [
            f"CREATE TRIGGER {KEEP_QUOTA}_on_truncate AFTER TRUNCATE ON credits\n"
            f"EXECUTE FUNCTION {KEEP_QUOTA}()",
            _BACKFILL_QUOTAS,
        ]
    return lines


def _render_plpgsql(statement: GuardStatement) -> str:
    kind = statement.step.step
    if kind == "update_quota":
        update = credit_limit.INCREMENT_QUOTA_SQL
        return f"{update};\nIF NOT FOUND THEN\n{_RAISE_LIMIT_REACHED}\nEND IF;"
    if kind == "count":
        return (
            f"IF NOT ({statement.sql}) {statement.comparison} THEN\n{_RAISE_LIMIT_REACHED}\nEND IF;"
        )
    lock = statement.sql.replace("SELECT", "PERFORM", 1) + ";"
    if statement.can_refuse:
        return f"{lock}\nIF NOT FOUND THEN\n  RAISE foreign_key_violation;\nEND IF;"
    return lock


def _build_trigger_function_sql(name: str, parts: Sequence[str], trigger_events: str) -> list[str]:
    """Build the function `name` and its row trigger on `trigger_events`.

    The function is SECURITY DEFINER, so a writer needs no privilege on the quotas. No other role
    may attach it to a table, and a writer's search_path or temporary tables cannot redirect its
    names.
    """
    body = "\n".join([*parts, "RETURN NEW;"])
    body = body.replace(":customer", "NEW.customer_id").replace(":month", "NEW.month")
    arguments = [placeholder for placeholder in _ARGUMENTS if placeholder in body]
    declarations = ""
    for index, placeholder in enumerate(arguments):
        body = body.replace(placeholder, _ARGUMENTS[placeholder])
        declarations += f"DECLARE {_ARGUMENTS[placeholder]} integer := TG_ARGV[{index}];\n"
    return [
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$\n"
        f"{declarations}BEGIN\n{indent(body, '  ')}\nEND $$",
        f"REVOKE EXECUTE ON FUNCTION {name}() FROM PUBLIC",
        "DO $$ BEGIN\n"
        f"  EXECUTE format('ALTER FUNCTION {name}() SET search_path = %s, pg_temp',\n"
        "    (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'credits'::regclass));\n"
        "END $$",
        f"CREATE TRIGGER {name}_on_write {trigger_events} ON credits\n"
        f"FOR EACH ROW EXECUTE FUNCTION {name}({', '.join(arguments)})",
    ]
