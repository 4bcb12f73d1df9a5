-- One JSON document for catalog.py. The arrays hold the fields of its classes, in their order.
WITH schemas AS (
    SELECT oid, nspname FROM pg_namespace
    WHERE nspname NOT IN ('pg_catalog', 'pg_toast', 'information_schema', 'writeskew_changes')
), routines AS (
    SELECT p.oid, proname, lanname, provolatile, proconfig, prokind, proretset, proargdefaults,
        (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = proargtypes[0]) AS takes_row
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang JOIN schemas s ON s.oid = pronamespace
    WHERE p.oid >= 16384 AND nspname <> 'writeskew'
)
SELECT json_build_object(
'relations', ARRAY(SELECT json_build_object(
    'oid', c.oid::int8,
    'schema', nspname,
    'name', relname,
    'kind', CASE
        WHEN relkind = 'f' OR relpersistence = 't' OR (relhasrules AND relkind IN ('r', 'p')) THEN '?'
        WHEN relkind IN ('p', 'm') THEN 'r' ELSE relkind END,
    'parents', ARRAY(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid),
    'columns', ARRAY(
        SELECT json_build_array(
            attname,
            CASE WHEN atttypid IN (20, 21, 23) THEN 'int'
                 WHEN atttypid = 2950 THEN 'uuid'
                 WHEN atttypid = 16 THEN 'bool'
                 WHEN atttypid IN (25, 1043) AND (attcollation = 100 OR
                     (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation))
                     OR typtype = 'e' THEN 'text'
                 ELSE '' END,
            CASE WHEN attgenerated = '' THEN 'SELECT ' || coalesce(
                pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)) END,
            CASE WHEN attidentity <> '' THEN
                pg_get_serial_sequence(c.oid::regclass::text, attname)::regclass::oid::int8 END,
            attgenerated <> '',
            typcategory IN ('N', 'T'), NOT attnotnull)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'expressions', CASE WHEN relkind = 'v' THEN ARRAY[pg_get_viewdef(c.oid)] ELSE ARRAY(
        SELECT 'SELECT ' || pg_get_expr(expression, polrelid)
        FROM pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) AS each (expression)
        WHERE polrelid = c.oid AND expression IS NOT NULL) END || ARRAY(
        SELECT pg_get_ruledef(oid) FROM pg_rewrite
        WHERE ev_class = c.oid AND rulename <> '_RETURN'),
    'checks', ARRAY(
        SELECT 'SELECT ' || pg_get_expr(conbin, conrelid) FROM pg_constraint
        WHERE conrelid = c.oid AND contype = 'c'
        UNION ALL SELECT 'SELECT ' || pg_get_expr(adbin, adrelid)
        FROM pg_attrdef JOIN pg_attribute ON (adrelid, adnum) = (attrelid, attnum)
        WHERE adrelid = c.oid AND attgenerated <> ''
        UNION ALL SELECT 'SELECT ' || pg_get_expr(conbin, 0)
        FROM pg_constraint JOIN pg_attribute ON atttypid = contypid
        WHERE attrelid = c.oid AND contype = 'c' AND contypid >= 16384
        UNION ALL SELECT 'SELECT ' || pg_get_expr(indexprs, indrelid) FROM pg_index
        WHERE indrelid = c.oid AND indexprs IS NOT NULL),
    'unique_keys', ARRAY(
        SELECT json_build_array(
            ARRAY(SELECT attname FROM generate_series(0, indnkeyatts - 1) position
                  JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[position])
                  WHERE indcollation[position] IN (attcollation, 0) AND (NOT indisexclusion OR (
                      SELECT oprname = '=' AND o.oid < 16384 FROM pg_constraint
                      JOIN pg_operator o ON o.oid = conexclop[position + 1]
                      WHERE conindid = indexrelid))
                  ORDER BY position),
            NOT indisexclusion AND indexprs IS NULL AND indpred IS NULL AND indisvalid
                AND NOT EXISTS (SELECT FROM generate_series(0, indnkeyatts - 1) position
                    JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[position])
                    WHERE indcollation[position] NOT IN (attcollation, 0))
                -- The index of an inherited table does not cover the rows of its children.
                AND NOT (relkind = 'r' AND relhassubclass),
            indisexclusion, NOT indimmediate, NOT indnullsnotdistinct,
            ARRAY(SELECT attname FROM pg_attribute
                  WHERE attrelid = indrelid AND attnum = ANY (indkey) ORDER BY attnum),
            pg_get_expr(indexprs, indrelid), pg_get_expr(indpred, indrelid),
            (SELECT relname FROM pg_class WHERE oid = indexrelid))
        FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)
        ORDER BY indisprimary DESC, indexrelid),
    'triggers', ARRAY(
        SELECT json_build_array(tgfoid::int8, tgtype, tgdeferrable,
            CASE WHEN tgqual::text ~ 'FUNCEXPR|SQLVALUEFUNCTION' THEN pg_get_triggerdef(oid) END,
            ARRAY(SELECT attname FROM pg_depend
                  JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
                  WHERE (classid, objid) = ('pg_trigger'::regclass, pg_trigger.oid)
                  AND tgqual IS NOT NULL))
        FROM pg_trigger
        WHERE tgrelid = c.oid AND NOT tgisinternal))
    FROM pg_class c JOIN schemas s ON s.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'S', 'f')),
'foreign_keys', ARRAY(
    SELECT json_build_array(
        conrelid::int8,
        ARRAY(SELECT attname FROM unnest(conkey) WITH ORDINALITY AS key (number, position)
              JOIN pg_attribute ON (attrelid, attnum) = (conrelid, number) ORDER BY position),
        confrelid::int8,
        ARRAY(SELECT attname FROM unnest(confkey) WITH ORDINALITY AS key (number, position)
              JOIN pg_attribute ON (attrelid, attnum) = (confrelid, number) ORDER BY position),
        confupdtype, confdeltype, condeferrable)
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0),
'sequence_probes', ARRAY(
    SELECT json_build_array(attrelid::int8, attname, seqrelid::int8, format(
        'SELECT %L OR last_value > %s OR last_value - (NOT is_called)::int < (%s) FROM %s',
        seqcycle OR seqincrement < 0, seqmax - 1000::numeric * seqincrement,
        CASE WHEN atttypid IN (20, 21, 23) AND EXISTS (
            SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND attnum = ANY (indkey)
        ) THEN format('SELECT max(%I) FROM %s', attname, attrelid::regclass) ELSE 'NULL' END,
        seqrelid::regclass))
    FROM (
        SELECT adrelid, adnum, refobjid FROM pg_attrdef
        JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid)
        UNION SELECT refobjid, refobjsubid, objid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND deptype = 'i'
    ) AS defaults (attrelid, attnum, seqrelid)
    JOIN pg_sequence USING (seqrelid) JOIN pg_attribute USING (attrelid, attnum)),
'transition_tables', ARRAY(
    SELECT name FROM pg_trigger, unnest(ARRAY[tgoldtable, tgnewtable]) name WHERE name IS NOT NULL),
'has_cached_sequences', EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1),
'routines', ARRAY(
    SELECT json_build_array(
        oid::int8, proname, lanname, provolatile, coalesce(proconfig, '{}'),
        CASE WHEN lanname IN ('sql', 'plpgsql') AND prokind <> 'a' THEN pg_get_functiondef(oid) END,
        'SELECT ' || pg_get_expr(proargdefaults, 0), proretset, takes_row IS TRUE)
    FROM routines),
'implicit_routines', ARRAY(
    SELECT DISTINCT r.oid::int8 FROM routines r
    JOIN pg_depend ON (refclassid, refobjid) = ('pg_proc'::regclass, r.oid)
    WHERE lanname NOT IN ('c', 'internal') AND (
        classid IN ('pg_operator'::regclass, 'pg_cast'::regclass)
        OR classid = 'pg_proc'::regclass AND objid IN (SELECT aggfnoid FROM pg_aggregate)
        OR classid = 'pg_constraint'::regclass
            AND objid IN (SELECT oid FROM pg_constraint WHERE contypid <> 0)))
)
