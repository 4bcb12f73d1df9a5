"""Keeps a session's SET on a pooled connection from carrying over into the next execution.

What a new connection sets before its first step may be its pool's set-up, which must stay. It is
taken for that until a session sends the same statement on a reused connection.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from writeskew.explore.application.determinism import truncate_sql
from writeskew.explore.dependence.profile import Feature, StatementProfile
from writeskew.explore.proxy.connection import ProxyConnection
from writeskew.explore.runtime.program import Statement
from writeskew.postgres.connection import Connection, quote_identifier
from writeskew.sql.parse_tree import parse_statement
from writeskew.sql.statement_kind import StatementKind
from writeskew.sql.tokens import quote_literal

type _Values = dict[str, str | None]
"""By name. None stands for a custom setting that is not defined."""

_ROLE_SETTINGS = ("session_authorization", "role")
"""SHOW ALL omits these, as it omits custom settings."""
_TRANSACTION_SETTINGS = ("transaction_isolation", "transaction_read_only", "transaction_deferrable")
_CUSTOM_NAME = re.compile(
    r"(?:'|\b(?:(?:re)?set|show)\s+(?:session\s+)?)\"?([a-z_]\w*(?:\.\w+)+)", re.I
)
"""Matches every literal that may name a custom setting. A false match is harmless."""
_COMPUTED_NAME = re.compile(r"set_config\s*\((?!\s*(?:'[^']*'|\$\d+)(?:::\w+)?\s*,)", re.I)
_READ_NAME = re.compile(r"current_setting|^\s*show\b", re.I)
_DEFINITIONS_QUERY = """
SELECT pg_get_functiondef(oid) FROM pg_proc
WHERE prokind IN ('f', 'p') AND (prosrc ~* 'set' OR prosqlbody IS NOT NULL)
  AND pronamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'writeskew')
UNION ALL SELECT pg_get_expr(expression, polrelid)
FROM pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) AS expressions (expression)
UNION ALL SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adbin::text ~ 'FUNCEXPR'
UNION ALL SELECT pg_get_viewdef(oid) FROM pg_class WHERE relkind = 'v' AND oid >= 16384
"""


@dataclass
class _ConnectionState:
    is_new: bool = True
    """It was opened in this execution, and has not taken a step."""
    is_reused: bool = False
    """It has outlasted an execution."""
    is_changed: bool = False
    has_computed_name: bool = False
    """It may have set a custom setting that no literal in that statement names."""
    initial_values: _Values = field(default_factory=dict)
    setup: list[tuple[str, _Values]] = field(default_factory=list)
    """Each statement that is taken for set-up, with the values that preceded it."""
    stepped_sessions: set[int] = field(default_factory=set)
    """The indexes of those that have taken a step on it in this execution."""


class ConnectionSettings:
    """`catalog_connection` reads the routines, which may set names that no statement mentions."""

    def __init__(
        self, existing_connections: Iterable[ProxyConnection], catalog_connection: Connection
    ) -> None:
        self._states = {
            each: _ConnectionState(is_new=False, is_reused=True) for each in existing_connections
        }
        self._catalog_connection = catalog_connection
        self._read_names: set[str] = set()
        """The custom settings that the statements may have read."""
        self._session_statements: set[str] = set()
        """Those that looked like set-up, and have turned out to be a session's own."""
        self._kept_statements: set[str] = set()
        self._defined_names: set[str] = set()
        """The custom settings that were undefined at first, which no statement can undo."""

    def record_step(self, connection: ProxyConnection, index: int) -> None:
        state = self._states.setdefault(connection, _ConnectionState())
        state.is_new = False
        state.stepped_sessions.add(index)
        if state.setup and state.is_reused:
            self._kept_statements.update(sql for sql, _ in state.setup)

    def save_settings(
        self,
        connection: ProxyConnection,
        statement: Statement,
        profile: StatementProfile,
        index: int | None = None,
    ) -> bool:
        """Save what `statement` may change, and return whether an earlier execution's has leaked.

        `index` is that of the session that is about to send it, if one is.
        """
        if _READ_NAME.search(statement.sql):
            self._read_names |= _match_custom_names(statement.display_sql)
        if connection.is_in_failed_transaction or not _may_change_settings(statement, profile):
            return False
        state, sql = self._states.setdefault(connection, _ConnectionState()), statement.display_sql
        names = self._find_custom_names(statement, profile)
        if self._may_compute_name(statement, profile):
            names, state.has_computed_name = names | self._read_names, True
        if state.is_new and sql not in self._session_statements:
            state.setup.append((sql, _read_settings(connection, names, includes_built_in=True)))
            return False
        state.is_new, state.is_changed = False, True
        state.initial_values |= _read_settings(
            connection,
            names - state.initial_values.keys(),
            includes_built_in=not state.initial_values,
        )
        is_before_step = index is not None and index not in state.stepped_sessions
        return is_before_step and state.is_reused and self._undo_setup(sql)

    def restore_settings(self, connection: ProxyConnection) -> bool:
        """Return whether they may have changed. Any open transaction must be empty."""
        state = self._states.get(connection)
        if state is None:
            return False
        state.is_new, state.is_reused = False, True
        state.stepped_sessions.clear()
        if not state.is_changed:
            return False
        state.is_changed = False
        initial_values = state.initial_values
        for name in self._read_names if state.has_computed_name else ():
            initial_values.setdefault(name, None)  # It was first read after it may have been set.
        custom_names = {name for name in initial_values if "." in name}
        values = _read_settings(connection, custom_names, includes_built_in=True)
        if any(values[name] != initial_values[name] for name in _ROLE_SETTINGS):
            for name in _ROLE_SETTINGS:  # The role decides which settings are visible.
                _write_setting(connection, name, initial_values[name])
            values = _read_settings(connection, custom_names, includes_built_in=True)
        for name, value in initial_values.items():
            if value is None and values.get(name) is not None:
                self._defined_names.add(name)
            if (values.get(name) or "") != (value or ""):
                _write_setting(connection, name, value)
        if connection.is_in_transaction:
            connection.execute("COMMIT AND CHAIN")
        return True

    def is_changed(self, connection: ProxyConnection) -> bool:
        return connection in self._states and self._states[connection].is_changed

    def discard_connection(self, connection: ProxyConnection) -> None:
        self._states.pop(connection, None)

    def iter_assumptions(self, features: Feature) -> Iterator[str]:
        """`features` are those of the workload."""
        for sql in sorted(self._kept_statements - self._session_statements):
            yield (
                f"[{truncate_sql(sql)}] is the set-up of a new pooled connection, so its value "
                "was kept from one order to the next."
            )
        if self._defined_names and Feature.PROBES_SETTINGS in features:
            yield (
                f"An empty {', '.join(sorted(self._defined_names))} means the same as NULL. A "
                "pooled connection cannot undefine a setting between orders."
            )

    def _undo_setup(self, sql: str) -> bool:
        """Treat `sql`, and what followed it, as a session's own. Return whether it was set-up."""
        was_setup = False
        for state in self._states.values():
            while any(sql == each for each, _ in state.setup):
                own_sql, values = state.setup.pop()
                self._session_statements.add(own_sql)
                state.initial_values |= values
                state.is_changed = was_setup = True
        return was_setup

    def _find_custom_names(self, statement: Statement, profile: StatementProfile) -> set[str]:
        if profile.kind is StatementKind.SETTING:
            root = parse_statement(statement.sql)
            name = root.fields.get("name", "") if root else ""
            return {name.lower()} if "." in name else set()
        return _match_custom_names(statement.display_sql) | self._catalog_names

    def _may_compute_name(self, statement: Statement, profile: StatementProfile) -> bool:
        return profile.kind is not StatementKind.SETTING and bool(
            Feature.HAS_UNKNOWN_SQL in profile.features
            or _COMPUTED_NAME.search(statement.sql)
            or _COMPUTED_NAME.search(self._definitions)
        )

    @cached_property
    def _definitions(self) -> str:
        """The text of the routines, policies, defaults and views that may use a setting."""
        return " ".join(str(each) for (each,) in self._catalog_connection.run(_DEFINITIONS_QUERY))

    @cached_property
    def _catalog_names(self) -> set[str]:
        return _match_custom_names(self._definitions)


def _may_change_settings(statement: Statement, profile: StatementProfile) -> bool:
    if profile.kind is StatementKind.SETTING and (root := parse_statement(statement.sql)):
        return not (root.fields.get("is_local") or root.fields.get("name") == "TRANSACTION")
    is_discard = profile.kind is StatementKind.DISCARD_ALL
    return is_discard or Feature.USES_SESSION_STATE in profile.features


def _match_custom_names(text: str) -> set[str]:
    return {name.lower() for name in _CUSTOM_NAME.findall(text)}


def _read_settings(
    connection: ProxyConnection, custom_names: Iterable[str], *, includes_built_in: bool
) -> _Values:
    """Use SHOW, which takes no snapshot."""
    values: _Values = {}
    if includes_built_in:
        values = {name: connection.execute(f"SHOW {name}").rows[0][0] for name in _ROLE_SETTINGS}
        for name, value, _ in connection.execute("SHOW ALL").rows:
            if name not in _TRANSACTION_SETTINGS:
                values[str(name)] = value
    for name in custom_names:
        if is_in_transaction := connection.is_in_transaction:  # An undefined name is an error.
            connection.execute("SAVEPOINT writeskew_show")
        rows = connection.execute(f"SHOW {quote_identifier(name)}").rows
        values[name] = rows[0][0] if rows else None
        if is_in_transaction:
            connection.execute("ROLLBACK TO writeskew_show")
            connection.execute("RELEASE writeskew_show")
    return values


def _write_setting(connection: ProxyConnection, name: str, value: str | None) -> None:
    literal = "NULL" if value is None else quote_literal(value)
    connection.execute(f"SELECT pg_catalog.set_config({quote_literal(name)}, {literal}, false)")
