"""Preset requests: a tour that changes one setting at a time, and bugs seen in production."""

from typing import Literal, NamedTuple

from writeskew.json_object import Json


class PresetEntry(NamedTuple):
    id: str
    group: Literal["tour", "field"]
    title: str
    lesson: str
    request: Json
    fixed: Json | None = None
    fix: str | None = None


def _make_tour_preset(id: str, title: str, lesson: str, **request: object) -> PresetEntry:
    return PresetEntry(id, "tour", title, lesson, request)


def _make_field_preset(
    id: str, title: str, lesson: str, broken_fields: Json, fix: str, fixed_fields: Json
) -> PresetEntry:
    request = {"gap_ms": 0, **broken_fields}
    return PresetEntry(id, "field", title, lesson, request, {**request, **fixed_fields}, fix)


_TOUR_PRESETS = (
    _make_tour_preset(
        "no_guard",
        "No guard",
        "Both runs read one credit, think for three seconds, and insert. Each decision was right "
        "when it was made, and together they break the limit. This is write skew.",
    ),
    _make_tour_preset(
        "version_check",
        "Check row versions",
        "Optimistic checks notice a row that changed. The other run added a new row and changed "
        "none, so both checks pass and the limit breaks all the same.",
        guard="version_check",
    ),
    _make_tour_preset(
        "quota_row",
        "Keep a quota row",
        "The limit now lives in one row that every run must update, so the second run finds it "
        "full and is refused.",
        guard="quota_row",
    ),
    _make_tour_preset(
        "conditional_insert",
        "Count inside the INSERT",
        "The limit holds, but only by luck: the first transaction had committed 580 ms before "
        "the second one counted.",
        guard="conditional_insert",
    ),
    _make_tour_preset(
        "conditional_insert_together",
        "The same, started together",
        "With no gap the two transactions overlap. Neither count can see the other's uncommitted "
        "row, and one statement turns out to be no safer than two.",
        guard="conditional_insert",
        gap_ms=0,
    ),
    _make_tour_preset(
        "serializable",
        "SERIALIZABLE, with retries",
        "PostgreSQL sees that each run read what the other wrote, and aborts one with 40001. "
        "Its retry counts two credits and refuses.",
        guard="serializable",
        gap_ms=0,
    ),
    _make_tour_preset(
        "serializable_no_retries",
        "SERIALIZABLE, without retries",
        "The limit still holds, but the caller gets an error where it should have had an answer. "
        "The retry loop is part of the guard.",
        guard="serializable",
        gap_ms=0,
        retries=0,
    ),
    _make_tour_preset(
        "six_runs",
        "Six runs, no guard",
        "Every run that reads before the limit is reached goes on to write, so the overshoot "
        "grows with the number of runs that think at once.",
        runs=6,
        existing_credits=0,
    ),
    _make_tour_preset(
        "quota_row_queue",
        "What a lock costs",
        "Four runs queue for one quota row. Even a refused run holds the row until it ends, so "
        "the last waits for three transactions: 60 ms.",
        guard="quota_row",
        runs=4,
        gap_ms=0,
    ),
    _make_tour_preset(
        "quota_row_back_office",
        "A writer that skips the quota",
        "The back office inserts a credit and leaves the quota row alone. A guard in the "
        "application binds only the code that calls it.",
        guard="quota_row",
        back_office=True,
    ),
    _make_tour_preset(
        "advisory_lock_back_office",
        "A writer that skips the lock",
        "An advisory lock stops only those who ask for it. To bind every writer, put the limit "
        "in the schema: numbered slots, or a trigger on a quota row.",
        guard="advisory_lock",
        back_office=True,
    ),
    _make_tour_preset(
        "repeated_effect",
        "One operation, made twice",
        "Both nodes read 'absent, version 100' and write unconditionally. The row lock only makes "
        "them take turns, and the effect happens twice.",
        scenario="single_operation",
    ),
    _make_tour_preset(
        "conditional_update",
        "Bind the update to the version",
        "Only one UPDATE can match version 100. The other node gets no row, rolls back, and "
        "rereads to learn that the work is done.",
        scenario="single_operation",
        guard="conditional_update",
    ),
)

_INSERT = {"step": "insert"}
_COUNT = {"step": "count"}
_LOCK = {"step": "advisory_lock"}
_LOCK_CUSTOMER = {"step": "lock_row", "row": "customer", "mode": "update"}
_SESSION_LOCK = {**_LOCK, "session": True}
_QUOTA = {"step": "update_quota"}
_REDISPATCH_REQUEST = {
    "runs": 1,
    "existing_credits": 0,
    "run_timeout_ms": 2000,
    "guard": "quota_row",
}

_FIELD_PRESETS = (
    _make_field_preset(
        "count_in_transaction",
        "Count and insert in one transaction",
        "A transaction makes its writes atomic. It does not make anyone wait, so an ORM's atomic "
        "block is no guard, at READ COMMITTED or at REPEATABLE READ.",
        {"guard": "recheck"},
        "Take a lock first, so that the second run counts after the first has committed.",
        {"guard": "advisory_lock"},
    ),
    _make_field_preset(
        "count_in_insert",
        "The count inside the INSERT",
        "The statement's count comes from a snapshot, which leaves out uncommitted rows.",
        {"guard": "conditional_insert"},
        "At SERIALIZABLE, PostgreSQL aborts one of the two, and its retry is refused.",
        {"isolation": "serializable"},
    ),
    _make_field_preset(
        "counting_trigger",
        "A trigger that counts",
        "A trigger runs in the inserting transaction and sees no more than that does.",
        {"guard": {"steps": [_INSERT], "trigger": [_COUNT]}},
        "Lock in the trigger first. Its count is a new statement, with a new snapshot.",
        {"guard": {"steps": [_INSERT], "trigger": [_LOCK, _COUNT]}},
    ),
    _make_field_preset(
        "lock_existing_rows",
        "FOR UPDATE on the existing credits",
        "The second run does wait, so it looks right. But it then counts the rows that it had "
        "found before the wait, and the new one is not among them.",
        {"guard": "lock_existing_rows"},
        "Lock one row that always exists, and count in a later statement.",
        {"guard": "lock_customer_row"},
    ),
    _make_field_preset(
        "lock_missing_row",
        "FOR UPDATE on a row that does not exist yet",
        "The month's guard row has not been created, so there is nothing to lock and no error.",
        {"guard": [{"step": "lock_row", "row": "missing"}, _COUNT, _INSERT]},
        "Lock the customer's row, which is always there.",
        {"guard": [_LOCK_CUSTOMER, _COUNT, _INSERT]},
    ),
    _make_field_preset(
        "advisory_lock_repeatable_read",
        "An advisory lock at REPEATABLE READ",
        "The snapshot is taken as the locking statement starts, before it waits. The count is "
        "stale, and no error says so.",
        {"guard": "advisory_lock", "isolation": "repeatable_read"},
        "At READ COMMITTED the count takes a new snapshot after the wait.",
        {"isolation": "read_committed"},
    ),
    _make_field_preset(
        "row_lock_repeatable_read",
        "A row lock at REPEATABLE READ",
        "The first run only locked the customer's row and did not change it, so the second gets "
        "no 40001 and counts from its old snapshot.",
        {"guard": "lock_customer_row", "isolation": "repeatable_read"},
        "At READ COMMITTED the count takes a new snapshot after the wait.",
        {"isolation": "read_committed"},
    ),
    _make_field_preset(
        "lock_and_count",
        "Lock and count in one statement",
        "One statement has one snapshot, taken before it waits for the lock.",
        {"guard": [{"step": "lock_and_count"}, _INSERT]},
        "Spend the extra round trip: lock in one statement, and count in the next.",
        {"guard": [_LOCK, _COUNT, _INSERT]},
    ),
    _make_field_preset(
        "ignored_quota",
        "A quota row whose answer is ignored",
        "An UPDATE that matches no row is not an error. The code has to look.",
        {"guard": [{**_QUOTA, "ignore_result": True}, _INSERT]},
        "Refuse when no row comes back.",
        {"guard": [_QUOTA, _INSERT]},
    ),
    _make_field_preset(
        "mixed_isolation",
        "SERIALIZABLE beside one READ COMMITTED writer",
        "PostgreSQL tracks conflicts among SERIALIZABLE transactions only. One writer at a lower "
        "level defeats it without an error.",
        {"guard": "serializable", "runs": [{"isolation": "read_committed"}, {}]},
        "Run every writer at SERIALIZABLE.",
        {"runs": 2},
    ),
    _make_field_preset(
        "slots_without_retry",
        "Numbered slots under a unique key",
        "The limit holds for every writer, but the loser gets 23505 and not an answer.",
        {"guard": "unique_slot", "retries": 0},
        "Retry on 23505. The second attempt counts again, and takes the next slot or refuses.",
        {"retries": 3},
    ),
    _make_field_preset(
        "insert_then_lock",
        "Insert, then FOR UPDATE on the customer",
        "Each insert takes the foreign key's share lock on the customer, and then each run waits "
        "for the other's. The limit holds, after a deadlock and a second's wait.",
        {"guard": [_INSERT, _LOCK_CUSTOMER, _COUNT], "statement_ms": 1},
        "Lock first, then count, then insert.",
        {"guard": [_LOCK_CUSTOMER, _COUNT, _INSERT]},
    ),
    _make_field_preset(
        "false_positive",
        "SERIALIZABLE aborts a request that had room",
        "There is room for all three requests, but PostgreSQL does not know the limit. The first "
        "customer's two runs each counted what the other changed, so one is aborted. The index "
        "keeps the second customer out of it.",
        {"guard": "serializable", "runs": 3, "customers": 2, "limit": 3, "retries": 0},
        "A lock for each customer makes the second run wait, and then it is granted too.",
        {"guard": "advisory_lock"},
    ),
    _make_field_preset(
        "early_unlock",
        "The lock is released before the insert",
        "The next run gets the lock and counts while the first one's credit is still to come.",
        {"guard": [_SESSION_LOCK, _COUNT, {"step": "unlock"}, _INSERT]},
        "Hold the lock until after the commit.",
        {"guard": [_SESSION_LOCK, _COUNT, _INSERT, {"step": "commit"}, {"step": "unlock"}]},
    ),
    _make_field_preset(
        "early_commit",
        "The lock's transaction commits before the insert",
        "A helper that checks in a transaction of its own lets go of the lock as it returns.",
        {"guard": [_LOCK, _COUNT, {"step": "commit"}, _INSERT]},
        "Lock, count and insert in one transaction.",
        {"guard": [_LOCK, _COUNT, _INSERT]},
    ),
    _make_field_preset(
        "timeout_redispatch",
        "A slow run is dispatched again",
        "The first run is slow, not dead. The quota row holds the limit, and one request is "
        "still paid twice.",
        _REDISPATCH_REQUEST,
        "Give the request one idempotency key, and claim it in the write transaction.",
        {"idempotency_key": "stable"},
    ),
    _make_field_preset(
        "fresh_key",
        "The idempotency key is made anew on each retry",
        "A key that is new every time never matches.",
        {**_REDISPATCH_REQUEST, "idempotency_key": "per_retry"},
        "Derive the key from the request, not from the attempt.",
        {"idempotency_key": "stable"},
    ),
    _make_field_preset(
        "key_checked_by_select",
        "The key is checked by a SELECT",
        "With no unique index, the lookup cannot see a credit that is not committed yet.",
        {
            **_REDISPATCH_REQUEST,
            "write_ms": 2500,
            "idempotency_key": "stable",
            "guard": [{"step": "check_key"}, _QUOTA, _INSERT],
        },
        "Insert the key under a unique index, which makes the second writer wait.",
        {"guard": [{"step": "claim_key"}, _QUOTA, _INSERT]},
    ),
    _make_field_preset(
        "ignored_conflict",
        "The result of ON CONFLICT DO NOTHING is ignored",
        "DO NOTHING raises no error, so the rest of the transaction goes ahead.",
        {
            **_REDISPATCH_REQUEST,
            "idempotency_key": "stable",
            "guard": [{"step": "claim_key", "ignore_result": True}, _QUOTA, _INSERT],
        },
        "Stop when no row was inserted.",
        {"guard": [{"step": "claim_key"}, _QUOTA, _INSERT]},
    ),
    _make_field_preset(
        "too_few_retries",
        "SERIALIZABLE with too few retries",
        "Each round has one winner. With one retry, four of six valid requests end as errors.",
        {"guard": "serializable", "runs": 6, "limit": 10, "existing_credits": 0, "retries": 1},
        "Allow as many attempts as there can be rivals, or queue them with a lock.",
        {"retries": 5},
    ),
)

PRESETS = (*_TOUR_PRESETS, *_FIELD_PRESETS)
