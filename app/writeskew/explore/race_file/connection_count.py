"""How many connections a race file needs. The module imports no driver, so it loads quickly."""

_INTERNAL_CONNECTION_COUNT = 8
"""For the lock monitor, the rules, the restore, the pauses and the temporary database itself."""


def count_required_connections(session_count: int) -> int:
    """Return the connections that one exploration of `session_count` sessions may open."""
    return session_count + _INTERNAL_CONNECTION_COUNT
