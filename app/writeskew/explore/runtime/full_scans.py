"""Recognizes a SERIALIZABLE statement that has visited every row version of its table."""

from collections.abc import Iterator

from writeskew.explore.dependence.activity import SERIALIZABLE
from writeskew.explore.runtime.executor import Executor, TransitionResult
from writeskew.postgres.connection import Connection
from writeskew.sql.parse_tree import EMPTY_STATEMENT, iter_fields, parse_statement, unwrap_node

_SCAN_TAGS = ("SELECT", "UPDATE", "DELETE")
"""A portal that is suspended before its last row has none of these."""
_MAY_END_SCAN = {"limitCount", "SubLink", "withClause", "usingClause", "CurrentOfExpr"}

# An index scan locks the whole table too if it reads many rows, but it keeps a lock on its index.
# The locks of the backend's earlier transactions may outlast them.
_HAS_ONLY_TABLE_LOCK = """
WITH locks AS (SELECT * FROM pg_locks WHERE pid = $1::int)
SELECT bool_or(relation = $2::oid AND locktype = 'relation') AND bool_and(relation = $2::oid)
FROM locks LEFT JOIN pg_index ON indexrelid = relation
WHERE mode = 'SIReadLock' AND $2::oid IN (relation, indrelid)
AND virtualtransaction IN (SELECT virtualtransaction FROM locks WHERE locktype = 'virtualxid')
"""


def iter_full_scans(
    connection: Connection, executor: Executor, result: TransitionResult
) -> Iterator[int]:
    """Yield the relation that the step with `result` has scanned fully, if that is new."""
    activity = result.activity
    if activity.releases or len(result.sessions) != 1 or not activity.segments:
        return
    segment, transaction = activity.segments[-1]
    profile, event = segment.statement, result.events[-1] if result.events else None
    accesses = [each for each in profile.accesses if not each.reference.is_referential]
    if transaction.isolation != SERIALIZABLE or len(accesses) != 1 or profile.calls_routine:
        return
    relation = accesses[0].relation
    if (
        relation.oid in transaction.scanned_relations
        or (relation.kind, len(relation.member_oids)) != ("r", 1)
        or not (event and event.result and event.result.tag.startswith(_SCAN_TAGS))
        or not _reads_to_end(event.sql, relation.name)
    ):
        return
    (backend,) = (
        backend
        for backend in executor.sessions[event.actor].protocol.backends
        if backend.transaction is transaction
    )
    arguments = str(backend.transport.pid), str(relation.oid)
    ((is_scanned,),) = connection.execute_prepared(_HAS_ONLY_TABLE_LOCK, *arguments)
    if is_scanned == "t":
        yield relation.oid


def _reads_to_end(sql: str, table_name: str) -> bool:
    """Return whether `sql` reads only `table_name`, with no join or limit that could stop early."""
    fields = (parse_statement(sql) or EMPTY_STATEMENT).fields
    tables = [unwrap_node(each).fields for each in fields.get("fromClause", ())]
    tables += [fields["relation"]] if "relation" in fields else []
    return [each.get("relname") for each in tables] == [table_name] and _MAY_END_SCAN.isdisjoint(
        key for key, _ in iter_fields(fields)
    )
