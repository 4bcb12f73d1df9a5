"""The user's tables, routines and stored expressions, as DDL that recreates each of them."""

import json
from typing import NamedTuple

from writeskew.explore.instrumentation.hooks import HOOK_NAME_PREFIX
from writeskew.postgres.connection import Connection

CATALOG_SETTINGS = """
SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL standard_conforming_strings = on;
SET LOCAL check_function_bodies = off; SET LOCAL jit = off;
"""
"""Under these, a definition is printed with qualified names, and is read back unchanged."""


class Table(NamedTuple):
    oid: int
    name: str
    kind: str
    """Its `relkind`."""
    column_names: list[str]
    """The columns whose values are equal only if their text is equal."""
    skipping_events: list[str]
    """UPDATE and DELETE, if they have a BEFORE ROW trigger that may return NULL."""


class StoredRoutine(NamedTuple):
    oid: int
    name: str
    definition: str
    is_volatile: bool
    is_parallel: bool
    pauses_on_return: bool
    """A lock or a commit may follow at once: it is a volatile function or a deferrable trigger."""


class StoredExpression(NamedTuple):
    """A default, a view, a policy or a constraint. Its three texts form the DDL that sets it."""

    key: str
    prefix: str
    expression: str
    suffix: str


class StoredDefinitions(NamedTuple):
    tables: list[Table]
    routines: list[StoredRoutine]
    expressions: list[StoredExpression]


# Objects that initdb creates have an oid below 16384.
_RELATIONS = """
WITH schemas AS (
    SELECT oid FROM pg_namespace
    WHERE nspname !~ '^(pg_|(information_schema|writeskew|writeskew_changes)$)'
), relations AS (
    SELECT oid, oid::regclass AS name, relkind, reloptions FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f', 'v') AND relnamespace IN (TABLE schemas)
)
"""
_TABLES = """
SELECT json_agg(json_build_array(oid::int8, name, relkind, ARRAY(
    SELECT attname FROM pg_attribute
    WHERE attrelid = relations.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'
    AND (atttypid = ANY ('{bool,int2,int4,int8,text,varchar,uuid}'::regtype[])
        OR (SELECT typtype = 'e' FROM pg_type WHERE oid = atttypid))
    AND (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation) IS NOT FALSE
    ORDER BY attnum
), ARRAY(
    SELECT DISTINCT event FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid,
        (VALUES (8, 'DELETE'), (16, 'UPDATE')) events (flag, event)
    WHERE tgrelid = relations.oid AND tgtype & (3 + flag) = 3 + flag
    AND (prosrc !~* 'return' OR prosrc ~* 'return(?![[:space:]]+(new|old)[[:space:]]*;)')
)) ORDER BY oid)
FROM relations WHERE relkind <> 'v'
"""
# Dropping a column drops the constraint. No table is opened, so a session's lock blocks nothing.
_READ_TABLES_WITHOUT_HOOKS = f"""
{_RELATIONS} {_TABLES} AND relkind <> 'f' AND NOT (
    EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relations.oid AND tgname ^@ '{HOOK_NAME_PREFIX}')
    AND (relkind = 'p' OR EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = relations.oid AND conname ^@ '{HOOK_NAME_PREFIX}'
    ))
)
"""
_READ_CATALOG = f"""
{_RELATIONS}, sequence_columns (relation_oid, number) AS (
    SELECT adrelid, adnum FROM pg_attrdef WHERE pg_get_expr(adbin, adrelid) ~ 'nextval'
    UNION ALL SELECT attrelid, attnum FROM pg_attribute WHERE attidentity <> ''
), sequence_defaults AS (
    -- Another session may draw between two sequences of one row.
    SELECT format('default %s %s', relation_oid, unnest(array_agg(number))) FROM sequence_columns
    GROUP BY relation_oid HAVING count(*) > 1
), expressions (key, prefix, expression, suffix) AS (
    SELECT format('default %s %s', adrelid, adnum),
        format('ALTER TABLE ONLY %s ALTER %I SET DEFAULT ', name,
            (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (adrelid, adnum))),
        pg_get_expr(adbin, adrelid), ''
    FROM pg_attrdef JOIN relations ON relations.oid = adrelid
    UNION ALL
    SELECT 'view ' || oid,
        format('CREATE OR REPLACE VIEW %s %s AS ', name,
            'WITH (' || array_to_string(reloptions, ', ') || ')'),
        pg_get_viewdef(oid), ''
    FROM relations WHERE relkind = 'v'
    UNION ALL
    SELECT 'domain ' || oid, format('ALTER DOMAIN %s SET DEFAULT ', oid::regtype),
        pg_get_expr(typdefaultbin, 0), ''
    FROM pg_type WHERE oid >= 16384 AND typdefaultbin IS NOT NULL
    UNION ALL
    SELECT 'policy ' || oid, format('ALTER POLICY %I ON %s ', polname, polrelid::regclass),
        concat('USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'), ''
    FROM pg_policy
    UNION ALL
    SELECT 'rule ' || oid, 'CREATE OR REPLACE', substr(pg_get_ruledef(oid), length('CREATE ')), ''
    FROM pg_rewrite WHERE oid >= 16384 AND rulename <> '_RETURN'
    UNION ALL
    SELECT format('check %s %s', conrelid::int8 + contypid::int8, conname),
        format('ALTER %1$s DROP CONSTRAINT %2$I; ALTER %1$s ADD CONSTRAINT %2$I ', owner, conname),
        pg_get_constraintdef(oid),
        -- A row that satisfied a check on the clock may no longer do so.
        format(' NOT VALID; COMMENT ON CONSTRAINT %I ON %s IS %L; DO %L',
            conname, regexp_replace(owner, '^TABLE ', ''),
            (SELECT description FROM pg_description
             WHERE objoid = pg_constraint.oid AND classoid = pg_constraint.tableoid),
            format('BEGIN IF %L THEN ALTER %s VALIDATE CONSTRAINT %I; END IF; '
                'EXCEPTION WHEN check_violation THEN END',
                convalidated, owner, conname))
    FROM pg_constraint, concat(
        'TABLE ' || nullif(conrelid, 0)::regclass, 'DOMAIN ' || nullif(contypid, 0)::regtype
    ) owner
    WHERE oid >= 16384 AND contype = 'c' AND coninhcount = 0 AND conname !~ '^writeskew_'
)
SELECT (
    {_TABLES}
), (
    SELECT json_agg(json_build_array(oid::int8, proname, pg_get_functiondef(oid),
        provolatile = 'v', proparallel <> 'u',
        provolatile = 'v' AND prokind = 'f' AND prorettype <> 'trigger'::regtype
            OR oid IN (SELECT tgfoid FROM pg_trigger WHERE tgdeferrable)) ORDER BY oid)
    FROM pg_proc WHERE oid >= 16384 AND pronamespace IN (TABLE schemas) AND prokind <> 'a'
    AND prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('plpgsql', 'sql'))
), (
    SELECT json_agg(json_build_array(key, prefix, expression, suffix)) FROM expressions
    WHERE expression ~* 'now|time|current_date|advisory|xact_id|txid|for (update|share|no key|key)'
    OR expression ~* 'pg_locks|current_query' OR key IN (TABLE sequence_defaults)
)
"""


def read_definitions(connection: Connection) -> StoredDefinitions:
    """Read the definitions in the database of `connection`, in one round trip."""
    (columns,) = connection.run(CATALOG_SETTINGS + _READ_CATALOG)
    tables, routines, expressions = (json.loads(column or "[]") for column in columns)
    return StoredDefinitions(
        [Table(*fields) for fields in tables],
        [StoredRoutine(*fields) for fields in routines],
        [StoredExpression(*fields) for fields in expressions],
    )


def read_tables_without_hooks(connection: Connection) -> list[Table]:
    """Return the tables whose instrumentation is missing or incomplete."""
    ((tables,),) = connection.run(CATALOG_SETTINGS + _READ_TABLES_WITHOUT_HOOKS)
    return [Table(*fields) for fields in json.loads(tables or "[]")]
