"""Execution of a transcript on the engine alone, with no guard and no event loop.

Each line is `session: statement -> result`. The result is a number, a SQLSTATE, `ok` or `waits`.
After a wait, `session: resume -> result` asserts that the session was woken, and continues it.
"""

from functools import partial

from writeskew.model.engine import locks, operations
from writeskew.model.engine.database import ModelDatabase
from writeskew.model.engine.state import COUNTERS_PER_TABLE, LEDGER, WAIT, ModelSession, SqlError

ROW = LEDGER + COUNTERS_PER_TABLE
"""A second table, with one row whose value starts at 0."""


def make_lock_statement(tag, mode):
    return lambda db, session: locks.acquire_lock(db, session, db.tags[tag], mode)


def make_select_for_statement(mode, nowait=False):
    return partial(operations.select_row_with_lock, table=ROW, mode=mode, nowait=nowait)


TABLE = ("table", LEDGER, 0)
STATEMENTS = {
    "repeatable read": partial(operations.take_snapshot, serializable=False),
    "serializable": partial(operations.take_snapshot, serializable=True),
    "count": operations.scan_table,
    "insert": operations.insert_row,
    "insert key": partial(operations.insert_unique, table=LEDGER, key=1),
    "insert key on conflict do nothing": partial(
        operations.insert_on_conflict_do_nothing, table=LEDGER, key=1
    ),
    "read row": partial(operations.scan_table, table=ROW),
    "update": partial(operations.update_row, table=ROW, where=range(100)),
    "update if 0": partial(operations.update_row, table=ROW, where=range(1)),
    "for update": make_select_for_statement(locks.FOR_UPDATE),
    "for update nowait": make_select_for_statement(locks.FOR_UPDATE, nowait=True),
    "for share": make_select_for_statement(locks.FOR_SHARE),
    "foreign key": partial(operations.lock_parent, table=ROW),
    "lock x": make_lock_statement(("advisory", LEDGER, 1), locks.ADVISORY),
    "lock y": make_lock_statement(("advisory", LEDGER, 2), locks.ADVISORY),
    "table share": make_lock_statement(TABLE, locks.SHARE),
    "table row exclusive": make_lock_statement(TABLE, locks.ROW_EXCLUSIVE),
    "commit": ModelDatabase.commit,
    "rollback": ModelDatabase.rollback,
    "is victim": lambda db, session: int(db.is_deadlocked(session)),
}
"""A commit returns the row count of the first table."""


def assert_transcript(transcript):
    db = ModelDatabase({1: (0,) * 2 * COUNTERS_PER_TABLE}, work=10**6)
    blocked = {}
    for line in transcript.strip().splitlines():
        session_name, _, rest = line.strip().partition(": ")
        command, _, expected = rest.partition(" -> ")
        session = db.sessions.setdefault(ord(session_name), ModelSession(ord(session_name), 1))
        is_woken = session.number in list(db.iter_woken_waiters())
        if command == "is woken":
            assert ("yes" if is_woken else "no") == expected, line
            continue
        if command == "resume":
            assert is_woken, line
            db.dequeue_waiter(session)
        statement = blocked.pop(session_name) if command == "resume" else STATEMENTS[command]
        try:
            result = statement(db, session)
        except SqlError as error:
            result = error.sqlstate
        if isinstance(result, str):
            db.rollback(session)
        if result is WAIT:
            blocked[session_name] = statement
        elif command == "resume":
            session.wait_sequence = 0
        assert {WAIT: "waits", None: "ok"}.get(result, str(result)) == (expected or "ok"), line
