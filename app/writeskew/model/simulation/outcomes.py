"""The outcome of a run for each SQLSTATE."""

from writeskew.trace import sqlstates

OUTCOME_BY_SQLSTATE = {
    sqlstates.SERIALIZATION_FAILURE: "serialization_error",
    sqlstates.UNIQUE_VIOLATION: "unique_violation",
    sqlstates.DEADLOCK_DETECTED: "deadlock",
    sqlstates.CHECK_VIOLATION: "limit_reached",
    sqlstates.LOCK_NOT_AVAILABLE: "lock_unavailable",
}

RETRYABLE_SQLSTATES = (
    sqlstates.SERIALIZATION_FAILURE,
    sqlstates.DEADLOCK_DETECTED,
    sqlstates.UNIQUE_VIOLATION,
)
