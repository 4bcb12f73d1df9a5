"""The built-in guards. No other module depends on a guard's name."""

from collections.abc import Mapping
from typing import NamedTuple

from writeskew.model.guards.steps import Guard, GuardStep, RaceName

NO_GUARD = "none"

_COUNT = GuardStep("count")
_INSERT = GuardStep("insert")

_IF_ALL_SERIALIZABLE = (
    "If every writer counts and is SERIALIZABLE. "
    "Otherwise only if the write transactions never overlap."
)
_IF_ALL_LOCK = (
    "If every writer takes the lock, and either all are at READ COMMITTED or all are SERIALIZABLE. "
    "At REPEATABLE READ, or with one writer at each of those two levels, "
    "a count can use a snapshot that is older than the lock."
)


class CatalogEntry(NamedTuple):
    guard: Guard
    description: str
    holds_when: str


_CREDIT_LIMIT = (
    CatalogEntry(
        Guard((_INSERT,), NO_GUARD),
        "Trust the count that the run read before it thought, and insert.",
        "Only if no run reads before the previous one has committed.",
    ),
    CatalogEntry(
        Guard((GuardStep("check_versions"), _INSERT), "version_check"),
        "Check that the credits first read still have their versions, then insert.",
        "No more often than with no guard: a new row changes no version that was read, "
        "so every check passes.",
    ),
    CatalogEntry(
        Guard((GuardStep("update_quota"), _INSERT), "quota_row"),
        "Keep the month's total in one row, and raise it only while it is below the limit.",
        "At every isolation level, as long as every grant and refund updates the quota row.",
    ),
    CatalogEntry(
        Guard((GuardStep("insert_if_below_limit"),), "conditional_insert"),
        "Count inside the INSERT's own WHERE clause.",
        _IF_ALL_SERIALIZABLE,
    ),
    CatalogEntry(
        Guard((GuardStep("advisory_lock"), _COUNT, _INSERT), "advisory_lock"),
        "Take an advisory lock on the customer, count again, then insert.",
        _IF_ALL_LOCK,
    ),
    CatalogEntry(
        Guard((_COUNT, _INSERT), "serializable", "serializable"),
        "Count and insert at SERIALIZABLE, and retry when PostgreSQL aborts the transaction.",
        "As long as every writer counts and is SERIALIZABLE too.",
    ),
    CatalogEntry(
        Guard((_COUNT, _INSERT), "recheck"),
        "Count again inside the transaction, then insert.",
        _IF_ALL_SERIALIZABLE,
    ),
    CatalogEntry(
        Guard(
            (GuardStep("lock_row", "customer", "no_key_update"), _COUNT, _INSERT),
            "lock_customer_row",
        ),
        "Lock the customer's row, count again, then insert.",
        _IF_ALL_LOCK,
    ),
    CatalogEntry(
        Guard((GuardStep("lock_credits"), _INSERT), "lock_existing_rows"),
        "Lock the customer's credits FOR UPDATE, and insert if there are few enough.",
        "If every writer does so and is SERIALIZABLE. "
        "Otherwise a waiter never sees the row that was added meanwhile.",
    ),
    CatalogEntry(
        Guard((_COUNT, _INSERT), "unique_slot", unique_slots=True),
        "Number each credit, under a unique key and a CHECK on the number.",
        "At every isolation level and for every writer, because it lives in the schema.",
    ),
    CatalogEntry(
        Guard((_INSERT,), "quota_trigger", trigger=(GuardStep("update_quota"),)),
        "A trigger on the credits keeps the quota row in step with them, and refuses at the limit.",
        "At every isolation level and for every writer, because it lives in the schema.",
    ),
    CatalogEntry(
        Guard((GuardStep("update_version"), _INSERT), "customer_version"),
        "Raise the customer's version only if it is the one that was read. "
        "A stale run rereads and decides afresh.",
        "At every isolation level, as long as every writer raises the version.",
    ),
)

_SINGLE_OPERATION = (
    CatalogEntry(
        Guard((GuardStep("update_operation"), _INSERT), NO_GUARD),
        "Mark the operation committed whatever its state, and make the effect.",
        "Only if no node reads before the first one has committed.",
    ),
    CatalogEntry(
        Guard((GuardStep("update_version"), _INSERT), "conditional_update"),
        "Mark the operation committed only if it is as it was read. "
        "A returned row permits the effect; a stale node rolls back and rereads.",
        "At every isolation level, for effects written in the same transaction.",
    ),
)

CATALOG: Mapping[RaceName, Mapping[str, CatalogEntry]] = {
    "credit_limit": {entry.guard.name: entry for entry in _CREDIT_LIMIT},
    "single_operation": {entry.guard.name: entry for entry in _SINGLE_OPERATION},
}


def resolve_guard(guard: str | Guard, race: RaceName) -> Guard:
    return CATALOG[race][guard].guard if isinstance(guard, str) else guard
