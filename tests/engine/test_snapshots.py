"""What a statement sees, and when SERIALIZABLE aborts a transaction."""

from tests.engine.transcript import assert_transcript


def test_only_read_committed_sees_phantom():
    assert_transcript("""
        B: repeatable read
        C: insert -> 1
        A: count -> 0
        C: commit -> 1
        A: count -> 1
        B: count -> 0
    """)


def test_own_writes_are_visible_until_rollback():
    assert_transcript("""
        A: insert -> 1
        A: count -> 1
        A: rollback
        A: count -> 0
    """)


def test_repeatable_read_allows_write_skew():
    assert_transcript("""
        A: repeatable read
        B: repeatable read
        A: count -> 0
        B: count -> 0
        A: insert -> 1
        B: insert -> 1
        A: commit -> 1
        B: commit -> 2
    """)


def test_serializable_aborts_write_skew_at_second_commit():
    assert_transcript("""
        A: serializable
        B: serializable
        A: count -> 0
        B: count -> 0
        A: insert -> 1
        B: insert -> 1
        A: commit -> 1
        B: commit -> 40001
    """)


def test_insert_after_first_commit_fails_immediately():
    assert_transcript("""
        A: serializable
        B: serializable
        A: count -> 0
        B: count -> 0
        A: insert -> 1
        A: commit -> 1
        B: insert -> 40001
    """)


def test_rollback_removes_rw_conflict():
    assert_transcript("""
        A: serializable
        B: serializable
        A: count -> 0
        B: count -> 0
        A: insert -> 1
        B: insert -> 1
        A: rollback
        B: commit -> 1
    """)


def test_read_committed_writer_bypasses_ssi():
    assert_transcript("""
        B: serializable
        A: count -> 0
        B: count -> 0
        A: insert -> 1
        B: insert -> 1
        A: commit -> 1
        B: commit -> 2
    """)


def test_doomed_transaction_holds_locks_until_next_statement():
    assert_transcript("""
        A: serializable
        B: serializable
        B: lock x -> 1
        A: count -> 0
        B: count -> 0
        A: insert -> 1
        B: insert -> 1
        A: commit -> 1
        C: lock x -> waits
        B: count -> 40001
        C: resume -> 1
    """)
