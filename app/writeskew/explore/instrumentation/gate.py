"""The advisory locks by which the explorer holds a backend at its pauses.

Each backend has two keys, and the explorer holds one of them while its pauses are enabled. A pause
waits for the key that is held. Resuming takes the other key before it releases that one, so the
next pause waits again, however soon it follows.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from writeskew.explore.instrumentation.notices import NOTICE_SETTINGS, PAUSE_SQLSTATE
from writeskew.postgres.connection import Connection
from writeskew.sql.tokens import quote_literal
from writeskew.trace.sqlstates import DEADLOCK_DETECTED, LOCK_NOT_AVAILABLE, UNIQUE_VIOLATION

RESERVED_CLASS_IDS = range(0x57534B30, 0x57534B40)
"""The first halves of all advisory keys that the explorer takes in the temporary database."""
GATE_CLASS_IDS = RESERVED_CLASS_IDS[:2]
"""The `classid` of the two keys in pg_locks. Their `objid` is the backend's pid."""

INJECTED_ERRORS = {
    DEADLOCK_DETECTED: "deadlock detected",
    LOCK_NOT_AVAILABLE: "canceling statement due to lock timeout",
    UNIQUE_VIOLATION: 'duplicate key value violates unique constraint "%s"',
}
"""The message of each error for which a cancel can stand in. `%s` is the constraint's name."""
_ERROR_CLASS_IDS = dict(zip(INJECTED_ERRORS, RESERVED_CLASS_IDS[2:], strict=False))
"""While the explorer holds such a key, a cancel of that backend stands for the SQLSTATE."""
_CONSTRAINT_CLASS_ID = RESERVED_CLASS_IDS[-1]
"""The `objid` of this key is then the violated index."""


def _format_is_locked(class_id: int) -> str:
    # The server processes no cancel request between two calls in one expression.
    key = f"{class_id}, pg_catalog.pg_backend_pid()"
    return (
        f"NOT (pg_catalog.pg_try_advisory_lock_shared({key})"
        f" AND pg_catalog.pg_advisory_unlock_shared({key}))"
    )


def format_pause_expression(notice: str, is_parallel: str) -> str:
    """Return an SQL expression that is false, and pauses with the JSON `notice` if enabled.

    `is_parallel` is an SQL expression that says whether the backend may be in parallel mode.
    """
    branches = (
        f"WHEN {_format_is_locked(class_id)}"
        f" THEN writeskew.wait_at_gate({class_id}, {notice}, {is_parallel})"
        for class_id in GATE_CLASS_IDS
    )
    return f"(CASE {' '.join(branches)} ELSE false END)"


_RAISE_STATEMENTS = "".join(
    f"IF {_format_is_locked(class_id)} THEN"
    f" RAISE SQLSTATE '{sqlstate}'"
    f" USING MESSAGE = format('{INJECTED_ERRORS[sqlstate]}', name), CONSTRAINT = name; END IF; "
    for sqlstate, class_id in _ERROR_CLASS_IDS.items()
)

GATE_FUNCTIONS = f"""
CREATE FUNCTION writeskew.raise_injected_error() RETURNS bool
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE name text := concat((
    SELECT max(relname) FROM pg_class JOIN pg_locks ON objid = oid
    WHERE locktype = 'advisory' AND classid = {_CONSTRAINT_CLASS_ID}
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
));
BEGIN {_RAISE_STATEMENTS} RETURN false; END $$;

CREATE FUNCTION writeskew.wait_at_gate(class_id int, notice json, is_parallel bool) RETURNS bool
LANGUAGE plpgsql {NOTICE_SETTINGS} SET lock_timeout = 0 AS $$
BEGIN
    RAISE INFO USING ERRCODE = '{PAUSE_SQLSTATE}', MESSAGE = notice;
    IF is_parallel THEN  -- Parallel mode allows no subtransaction before PostgreSQL 17.
        RETURN pg_advisory_lock_shared(class_id, pg_backend_pid()) IS NULL
            OR NOT pg_advisory_unlock_shared(class_id, pg_backend_pid());
    END IF;
    -- The rollback releases the lock, even if it is granted together with a cancel request.
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(class_id, pg_backend_pid());
        RAISE SQLSTATE '{PAUSE_SQLSTATE}';
    EXCEPTION WHEN SQLSTATE '{PAUSE_SQLSTATE}' THEN
        RETURN false;
    END;
END $$;
"""


class PauseGate:
    """Controls the pauses of backends, through a `connection` to their database."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._enabled_pids: set[int] = set()
        self._key_indexes: dict[int, int] = {}
        """The index in GATE_CLASS_IDS of the key that was locked last, by pid."""

    def enable(self, pid: int) -> None:
        """Make the backend `pid` report each pause and wait there."""
        if pid not in self._enabled_pids:
            # A backend that `disable` released may not have requested the previous key yet.
            self._toggle_key_index(pid)
            self._connection.run(f"SELECT pg_catalog.pg_advisory_lock({self._format_key(pid)})")
            self._enabled_pids.add(pid)

    def resume(self, pid: int) -> None:
        """Let the backend `pid`, which has reported a pause, run until its next pause."""
        if pid in self._enabled_pids:
            previous_key = self._format_key(pid)
            self._toggle_key_index(pid)
            self._connection.run(
                f"SELECT pg_catalog.pg_advisory_lock({self._format_key(pid)}),"
                f" pg_catalog.pg_advisory_unlock({previous_key})"
            )

    def disable(self, pid: int) -> None:
        """Make the backend `pid` skip its pauses, and release it if it is paused."""
        self._unlock_keys(self._enabled_pids & {pid})

    def disable_all(self) -> None:
        """Disable the pauses of every backend."""
        self._unlock_keys(self._enabled_pids.copy())

    @contextmanager
    def announce_error(self, pid: int, sqlstate: str, constraint: str = "") -> Iterator[None]:
        """Make the exception handlers in the backend `pid` receive a cancel as `sqlstate`."""
        if sqlstate not in _ERROR_CLASS_IDS:
            yield
            return
        keys = (
            f"(SELECT {_ERROR_CLASS_IDS[sqlstate]}, {pid} UNION ALL"
            f" SELECT {_CONSTRAINT_CLASS_ID}, oid::int4 FROM pg_catalog.pg_class"
            f" WHERE relname = {quote_literal(constraint)}) keys (class_id, object_id)"
        )
        self._connection.run(f"SELECT pg_catalog.pg_advisory_lock(class_id, object_id) FROM {keys}")
        try:
            yield
        finally:
            self._connection.run(
                f"SELECT pg_catalog.pg_advisory_unlock(class_id, object_id) FROM {keys}"
            )

    def _unlock_keys(self, pids: set[int]) -> None:
        if pids:
            calls = (f"pg_catalog.pg_advisory_unlock({self._format_key(pid)})" for pid in pids)
            self._connection.run(f"SELECT {', '.join(calls)}")
            self._enabled_pids -= pids

    def _toggle_key_index(self, pid: int) -> None:
        self._key_indexes[pid] = 1 - self._key_indexes.get(pid, 1)

    def _format_key(self, pid: int) -> str:
        return f"{GATE_CLASS_IDS[self._key_indexes[pid]]}, {pid}"
