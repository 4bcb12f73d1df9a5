"""The timeouts by which the server ends a session, which would count the time that it is held."""

_FIRST_VERSIONS = {
    "idle_in_transaction_session_timeout": 9_06_00,
    "idle_session_timeout": 14_00_00,
    "transaction_timeout": 17_00_00,
}
SESSION_TIMEOUTS = frozenset(_FIRST_VERSIONS)


def list_session_timeouts(server_version: int) -> list[str]:
    """Return the names of those that exist in `server_version`, such as 150004."""
    return [name for name, version in _FIRST_VERSIONS.items() if server_version >= version]


def list_timeout_resets(server_version: int) -> list[str]:
    """Return the statements that disable them in `server_version`. None takes a snapshot."""
    return [f"SET {name} = 0" for name in list_session_timeouts(server_version)]
