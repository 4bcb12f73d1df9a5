"""Lock queues and deadlocks."""

from tests.engine.transcript import assert_transcript


def test_lock_is_granted_in_arrival_order():
    assert_transcript("""
        A: lock x -> 1
        C: lock x -> waits
        B: lock x -> waits
        A: commit -> 0
        B: is woken -> no
        C: resume -> 1
    """)


def test_request_waits_behind_conflicting_waiter():
    assert_transcript("""
        A: table share -> 1
        B: table row exclusive -> waits
        C: table share -> waits
    """)


def test_holder_is_queued_ahead_of_waiters_it_blocks():
    assert_transcript("""
        A: table share -> 1
        B: table row exclusive -> waits
        A: table row exclusive -> 1
    """)


def test_second_table_lock_upgrade_deadlocks_immediately():
    assert_transcript("""
        A: table share -> 1
        B: table share -> 1
        A: table row exclusive -> waits
        B: table row exclusive -> 40P01
        A: resume -> 1
    """)


def test_second_row_lock_upgrade_waits_for_deadlock_timer():
    assert_transcript("""
        A: for share -> 1
        B: for share -> 1
        A: update -> waits
        B: update -> waits
        B: is victim -> 1
    """)


def test_only_cycle_member_is_victim():
    assert_transcript("""
        A: lock x -> 1
        B: lock y -> 1
        A: lock y -> waits
        A: is victim -> 0
        B: lock x -> waits
        C: lock x -> waits
        C: is victim -> 0
        A: is victim -> 1
    """)


def test_soft_cycle_is_resolved_without_victim():
    assert_transcript("""
        A: table share -> 1
        C: lock x -> 1
        B: table row exclusive -> waits
        C: table share -> waits
        A: lock x -> waits
        A: is victim -> 0
        C: resume -> 1
    """)
