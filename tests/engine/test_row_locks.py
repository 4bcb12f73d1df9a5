"""Waiting for a row or a unique key."""

from tests.engine.transcript import assert_transcript


def test_read_committed_loses_no_update():
    assert_transcript("""
        A: update -> 1
        B: update -> waits
        A: commit -> 0
        B: resume -> 1
        B: read row -> 2
    """)


def test_failed_recheck_keeps_row_locked():
    assert_transcript("""
        A: update if 0 -> 1
        B: update if 0 -> waits
        A: commit -> 0
        B: resume -> 0
        C: for update nowait -> 55P03
    """)


def test_repeatable_read_fails_on_concurrent_update():
    assert_transcript("""
        B: repeatable read
        A: update -> 1
        B: update -> waits
        A: commit -> 0
        B: resume -> 40001
    """)


def test_lock_without_update_does_not_detect_stale_snapshot():
    assert_transcript("""
        B: repeatable read
        A: for update -> 1
        B: for update -> waits
        A: insert -> 1
        A: commit -> 1
        B: resume -> 1
        B: count -> 0
    """)


def test_waiters_stay_fifo_after_rollback():
    assert_transcript("""
        A: update -> 1
        B: update -> waits
        C: update -> waits
        A: rollback
        C: is woken -> no
        B: resume -> 1
    """)


def test_any_waiter_may_run_first_after_committed_update():
    assert_transcript("""
        A: update -> 1
        B: update -> waits
        C: update -> waits
        A: commit -> 0
        C: resume -> 1
        B: resume -> waits
    """)


def test_foreign_key_lock_conflicts_only_with_for_update():
    assert_transcript("""
        A: update -> 1
        B: foreign key -> 1
        B: rollback
        A: for update -> 1
        B: foreign key -> waits
    """)


def test_duplicate_key_waits_and_fails_after_commit():
    assert_transcript("""
        A: insert key -> 1
        B: insert key -> waits
        A: commit -> 1
        B: resume -> 23505
    """)


def test_duplicate_key_succeeds_after_rollback():
    assert_transcript("""
        A: insert key -> 1
        B: insert key -> waits
        A: rollback
        B: resume -> 1
    """)


def test_do_nothing_fails_on_key_outside_snapshot():
    assert_transcript("""
        B: repeatable read
        A: insert key -> 1
        A: commit -> 1
        C: insert key on conflict do nothing -> 0
        B: insert key on conflict do nothing -> 40001
    """)


def test_serialization_failure_waits_for_foreign_key_locks_on_old_version():
    assert_transcript("""
        B: repeatable read
        B: foreign key -> 1
        C: foreign key -> 1
        A: update -> 1
        A: commit -> 0
        D: foreign key -> 1
        B: for update -> waits
        C: commit -> 0
        B: resume -> 40001
    """)
