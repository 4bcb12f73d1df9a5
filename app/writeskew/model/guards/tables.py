"""The tables of both races: their indexes in the engine's counters, and their DDL."""

from writeskew.model.engine.state import COUNTERS_PER_TABLE, LEDGER, MIN_ID_ROWS, Counters

QUOTAS = LEDGER + COUNTERS_PER_TABLE
CUSTOMERS = QUOTAS + COUNTERS_PER_TABLE
GUARD_ROWS = CUSTOMERS + COUNTERS_PER_TABLE
REQUEST_KEYS = GUARD_ROWS + COUNTERS_PER_TABLE
OPERATIONS = REQUEST_KEYS + COUNTERS_PER_TABLE

# Any other day would be a distinct month value with a separate limit.
_MONTH = "month date NOT NULL CHECK (extract(day FROM month) = 1)"

CREDIT_LIMIT_COLUMNS = {
    "customers": ("id bigint PRIMARY KEY", "version integer NOT NULL DEFAULT 0"),
    "credits": (
        "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "customer_id bigint NOT NULL REFERENCES customers",
        _MONTH,
        "version integer NOT NULL DEFAULT 1",
        "slot integer",
        "request_key text",
    ),
    "quotas": (
        "customer_id bigint NOT NULL",
        _MONTH,
        "used integer NOT NULL CHECK (used >= 0)",
        "PRIMARY KEY (customer_id, month)",
    ),
    "guard_rows": ("customer_id bigint", "month date", "PRIMARY KEY (customer_id, month)"),
    "request_keys": ("key text UNIQUE",),
}
SINGLE_OPERATION_COLUMNS = {
    "operations": (
        "id bigint PRIMARY KEY",
        "state text NOT NULL DEFAULT 'absent'",
        "version integer NOT NULL DEFAULT 0",
    ),
    "effects": (
        "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "operation_id bigint NOT NULL",
    ),
}

INDEX = "CREATE INDEX ON credits (customer_id, month)"
UNIQUE_INDEX = "CREATE UNIQUE INDEX ON credits (customer_id, month, slot)"
SLOT_REQUIRED = "ALTER TABLE credits ALTER slot SET NOT NULL"
SLOT_CHECK = "ALTER TABLE credits ADD CHECK (slot BETWEEN 1 AND :limit)"


def build_initial_counters(existing_count: int, version: int) -> Counters:
    """Return the initial committed counters of one customer, or of the operation."""
    counters = [0] * (OPERATIONS + COUNTERS_PER_TABLE)
    counters[LEDGER] = counters[QUOTAS] = existing_count
    counters[LEDGER + MIN_ID_ROWS] = min(existing_count, 1)
    counters[OPERATIONS] = version
    return tuple(counters)
