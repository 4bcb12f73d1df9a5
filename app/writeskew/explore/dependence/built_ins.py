"""What the server's own functions and catalogs, and those of common extensions, can observe."""

from enum import Enum, auto


class Behavior(Enum):
    PURE = auto()
    """Its result depends on no other session, or is fresh and has no order."""
    TRANSACTION_CLOCK = auto()
    STATEMENT_CLOCK = auto()
    RUNNING_CLOCK = auto()
    RANDOM = auto()
    SEQUENCE = auto()
    LAST_SEQUENCE_VALUE = auto()
    ADVISORY_LOCK = auto()
    SESSION_STATE = auto()
    SETTING_PROBE = auto()
    EFFECT = auto()
    UNKNOWN = auto()
    """It may observe the order of any two steps, as a transaction id does."""


SYSTEM_COLUMNS = frozenset({"xmin", "xmax", "cmin", "cmax", "ctid"})

STATIC_CATALOGS = frozenset(
    """
    pg_am pg_attrdef pg_attribute pg_class pg_collation pg_constraint pg_database pg_depend
    pg_description pg_enum pg_extension pg_index pg_indexes pg_inherits pg_namespace pg_opclass
    pg_proc pg_range pg_roles pg_settings pg_tables pg_timezone_names pg_trigger pg_type pg_views
    """.split()  # noqa: SIM905
)
"""Only DDL changes these."""

INSTRUMENTATION_OBSERVERS = frozenset(
    """
    pg_stat_activity pg_stat_get_activity pg_stat_get_backend_activity pg_blocking_pids
    pg_stat_get_backend_wait_event pg_stat_get_backend_wait_event_type pg_lock_status
    """.split()  # noqa: SIM905
)
"""The views and functions that show a paused statement as waiting, or its rewritten text."""

RANDOM_IDENTIFIERS = ("gen_random_uuid", "uuidv4", "uuid_generate_v4", "gen_random_bytes")

_NAMES = {
    Behavior.PURE: f"{' '.join(RANDOM_IDENTIFIERS)} gen_salt pg_notify "
    "pg_typeof pg_table_is_visible pg_type_is_visible pg_get_serial_sequence pg_get_expr "
    "pg_get_constraintdef pg_get_indexdef pg_is_in_recovery pg_trigger_depth pg_column_size "
    "pg_encoding_to_char pg_client_encoding pg_has_role pg_input_is_valid unaccent "
    "pgp_sym_encrypt pgp_pub_encrypt",
    Behavior.TRANSACTION_CLOCK: "now transaction_timestamp age moddatetime",
    Behavior.STATEMENT_CLOCK: "statement_timestamp",
    Behavior.RUNNING_CLOCK: "clock_timestamp timeofday uuidv7 uuid_generate_v1 uuid_generate_v1mc "
    "pg_sleep pg_sleep_for pg_sleep_until",
    Behavior.RANDOM: "random random_normal array_shuffle array_sample",
    Behavior.SEQUENCE: "nextval setval pg_sequence_last_value",
    Behavior.SESSION_STATE: "set_config setseed pg_backend_pid",
    Behavior.LAST_SEQUENCE_VALUE: "currval lastval",
    Behavior.UNKNOWN: "connectby crosstab crosstab2 crosstab3 crosstab4 xpath_table",
    Behavior.SETTING_PROBE: "current_setting",
    Behavior.EFFECT: "record_effect",
}
_BEHAVIORS = {name: behavior for behavior, names in _NAMES.items() for name in names.split()}
_INTERNALS_PREFIXES = ("pg_", "txid_", "mxid_", "table_to_", "schema_to_", "database_to_")
"""The STABLE functions of these families read the server's state, or tables by name."""


def classify_function(name: str, volatility: str | None) -> Behavior:
    """Classify a function that is not written in SQL or PL/pgSQL, by its provolatile."""
    if name.startswith(("pg_advisory_", "pg_try_advisory_")):
        return Behavior.ADVISORY_LOCK
    is_pure = volatility == "i" or (volatility == "s" and not name.startswith(_INTERNALS_PREFIXES))
    return _BEHAVIORS.get(name, Behavior.PURE if is_pure else Behavior.UNKNOWN)
