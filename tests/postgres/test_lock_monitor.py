from itertools import product

import pytest

from writeskew.postgres import QueryTimeoutError
from writeskew.postgres.lock_monitor import LockMonitor
from writeskew.trace.sqlstates import QUERY_CANCELED

MODES = [
    "ACCESS SHARE",
    "ROW SHARE",
    "ROW EXCLUSIVE",
    "SHARE UPDATE EXCLUSIVE",
    "SHARE",
    "SHARE ROW EXCLUSIVE",
    "EXCLUSIVE",
    "ACCESS EXCLUSIVE",
]


@pytest.fixture
def monitor(connect):
    connection = connect()
    connection.run("CREATE TABLE t (); CREATE TABLE u ()")
    return LockMonitor(connection)


@pytest.fixture
def sessions(connect):
    """Return three open transactions whose deadlock checks never run."""
    connections = [connect() for _ in range(3)]
    for connection in connections:
        connection.run("SET deadlock_timeout = '1h'; BEGIN")
    return connections


def send_and_get_blockers(monitor, connection, sql):
    """Send `sql` on `connection`, and return the pids that block it."""
    connection.send(sql)
    _, blocked = monitor.wait_until_quiescent([connection], lambda pid: True, 30)
    return blocked.get(connection, set())


def get_pids(connections):
    return {connection.pid for connection in connections}


def test_slow_statement_is_not_reported_as_blocked(monitor, sessions):
    holder, waiter, slow = sessions
    holder.run("LOCK t")
    waiter.send("LOCK t")
    slow.send("SELECT 1 FROM pg_sleep(0.1)")
    results, blocked = monitor.wait_until_quiescent([waiter, slow], lambda pid: True, 30)
    assert results[slow].rows == (("1",),)
    assert blocked == {waiter: {holder.pid}}


def test_wait_for_an_unrelated_backend_times_out(monitor, sessions):
    unrelated, waiter, _ = sessions
    unrelated.run("LOCK t")
    waiter.send("LOCK t")
    with pytest.raises(QueryTimeoutError):
        monitor.wait_until_quiescent([waiter], lambda pid: pid != unrelated.pid, 0.05)


def test_a_cycle_of_holders_is_a_deadlock_until_one_is_cancelled(monitor, sessions):
    first, second, other_waiter = sessions
    first.run("LOCK t")
    second.run("LOCK u")
    assert send_and_get_blockers(monitor, first, "LOCK u") == {second.pid}
    assert not monitor.get_wait_graph(get_pids(sessions)).is_deadlocked(first.pid)
    send_and_get_blockers(monitor, second, "LOCK t")
    send_and_get_blockers(monitor, other_waiter, "LOCK t")

    waits = monitor.get_wait_graph(get_pids(sessions))
    assert [waits.is_deadlocked(each.pid) for each in sessions] == [True, True, False]
    assert waits.locks[second.pid] == waits.locks[other_waiter.pid] != waits.locks[first.pid]
    requested = monitor.get_requested_locks(get_pids(sessions))
    assert requested == {pid: f"{lock}AccessExclusiveLock" for pid, lock in waits.locks.items()}

    monitor.cancel([second.pid])
    assert second.wait().sqlstate == QUERY_CANCELED
    assert first.wait().tag == "LOCK TABLE"


def test_cycle_caused_by_queue_order_is_not_a_deadlock(monitor, sessions):
    reader, writer, last_waiter = sessions
    reader.run("LOCK t IN SHARE MODE")
    last_waiter.run("LOCK u")
    assert send_and_get_blockers(monitor, writer, "LOCK t") == {reader.pid}
    assert send_and_get_blockers(monitor, last_waiter, "LOCK t IN SHARE MODE") == {writer.pid}
    assert send_and_get_blockers(monitor, reader, "LOCK u") == {last_waiter.pid}

    waits = monitor.get_wait_graph(get_pids(sessions))
    assert waits.find_cycle_members(reader.pid) == get_pids(sessions)
    assert not any(waits.is_deadlocked(pid) for pid in get_pids(sessions))


def test_lock_conflict_table_matches_the_server(monitor, sessions):
    """The session ahead holds one mode and queues for the strongest, so it always blocks."""
    lock_holder, ahead, waiter = sessions
    for held, requested in product(MODES[:-1], MODES):
        ahead.run(f"LOCK t IN {held} MODE")
        waiter.send(f"LOCK t IN {requested} MODE NOWAIT")
        conflicts = waiter.wait().sqlstate is not None
        waiter.run("ROLLBACK; BEGIN")

        lock_holder.run("LOCK t IN ACCESS SHARE MODE")
        send_and_get_blockers(monitor, ahead, "LOCK t")
        assert ahead.pid in send_and_get_blockers(monitor, waiter, f"LOCK t IN {requested} MODE")
        holders = monitor.get_wait_graph(get_pids(sessions)).holders.get(waiter.pid, ())
        assert (ahead.pid in holders) == conflicts, (held, requested)

        lock_holder.run("ROLLBACK; BEGIN")
        for each in (ahead, waiter):
            each.wait()
            each.run("ROLLBACK; BEGIN")
