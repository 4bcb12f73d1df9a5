"""Follows a backend's transaction, settings, cursors and session locks through its statements."""

from collections.abc import Collection

from writeskew.explore.dependence.activity import Activity, Release, Transaction
from writeskew.explore.dependence.profile import (
    Feature,
    StatementProfile,
)
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.runtime.program import (
    Backend,
    Query,
    Steps,
)
from writeskew.explore.runtime.running_statement import RunningStatement
from writeskew.explore.runtime.step_boundaries import TRANSACTION_ENDS, only_releases_session_locks
from writeskew.sql.parse_tree import EMPTY_STATEMENT, parse_statement
from writeskew.sql.statement_kind import (
    StatementKind,
    get_isolation_level,
)
from writeskew.trace.events import Event
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE, QUERY_CANCELED
from writeskew.trace.statement_result import StatementResult

_TIMEOUT_SETTINGS = {LOCK_NOT_AVAILABLE: "lock_timeout", QUERY_CANCELED: "statement_timeout"}
_EXHAUSTED_CURSOR = StatementProfile(StatementKind.UTILITY)


def start_statement(
    workload: Workload, backend: Backend, profile: StatementProfile, event: Event, *, executes: bool
) -> Steps[RunningStatement]:
    """Ask the server for the isolation level and the timeouts, where they are not yet known."""
    transaction, timeouts = backend.transaction, []
    if Feature.CHECKS_CONSTRAINTS in profile.features or transaction.has_deferred_work:
        profile = transaction.build_deferred_profile(profile)
    if not backend.transport.in_failed_transaction:
        if transaction.isolation is None:
            transaction.isolation = yield from _show_setting(backend, "transaction_isolation")
        for sqlstate, name in _TIMEOUT_SETTINGS.items():
            is_set_inside = name == "lock_timeout" and Feature.SETS_LOCK_TIMEOUT in profile.features
            if (yield from _get_setting(backend, name)) != "0" or is_set_inside:
                timeouts.append(sqlstate)
    if not (backend.cursors or transaction.keeps_snapshot):
        transaction.missed_commits.clear()
    transaction.has_steps, transaction.session = True, event.actor
    transaction.features |= profile.features
    transaction.relation_oids |= profile.relation_oids
    if Feature.LOCKS_TABLES in profile.features:
        transaction.locked_oids |= profile.relation_oids
    if not executes:  # A request that only prepares can wait for nothing but a table lock.
        profile = StatementProfile(profile.kind, relation_oids=profile.relation_oids)
    running = RunningStatement(workload, profile, transaction, event, timeouts)
    transaction.has_snapshot |= profile.requires_snapshot
    return running


def track_begin(backend: Backend, sql: str, *, was_in_transaction: bool) -> Steps[None]:
    transaction = backend.transaction
    transaction.is_implicit = False
    if not was_in_transaction:
        default = yield from _get_setting(backend, "default_transaction_isolation")
        transaction.isolation = get_isolation_level(sql) or default
    elif not transaction.has_snapshot:
        transaction.isolation = None


def track_result(
    backend: Backend,
    sql: str,
    profile: StatementProfile,
    result: StatementResult,
    activity: Activity,
) -> bool:
    """Add to `activity` what the statement has released. Return whether it has committed."""
    kind, transaction = profile.kind, backend.transaction
    if kind is StatementKind.DISCARD_ALL or only_releases_session_locks(profile):
        activity.releases_session_locks |= backend.may_hold_session_locks
        backend.may_hold_session_locks &= bool(result.sqlstate)
    elif profile.features & (Feature.TAKES_SESSION_LOCK | Feature.HAS_UNKNOWN_SQL):
        backend.may_hold_session_locks = True
    is_setting = kind in (StatementKind.SETTING, StatementKind.DISCARD_ALL)
    if is_setting or Feature.USES_SESSION_STATE in profile.features:
        transaction.features |= Feature.USES_SESSION_STATE
        transaction.isolation = transaction.isolation if transaction.has_snapshot else None
    if Feature.USES_SESSION_STATE in transaction.features:
        backend.settings.clear()  # A rollback or the end of the transaction may undo a setting.
    _track_cursors(backend, sql, profile, result)
    rolls_back = bool(result.sqlstate) or _track_savepoints(transaction, sql, kind)
    transaction.has_savepoint |= kind is StatementKind.SAVEPOINT
    transaction.has_failed = bool(result.sqlstate)

    is_over = kind in TRANSACTION_ENDS or not backend.transport.in_transaction
    is_commit = is_over and not result.sqlstate and result.tag != "ROLLBACK"
    if transaction.has_steps and (is_over or rolls_back):
        activity.releases.append(Release(transaction, is_commit))
    if rolls_back:
        transaction.forget_held_locks()
    if is_over:
        backend.transaction = Transaction()
    elif result.sqlstate and not transaction.has_savepoint:
        settings = transaction.features & Feature.USES_SESSION_STATE
        backend.transaction = Transaction(is_implicit=transaction.is_implicit, features=settings)
    return is_commit


def track_commits(activity: Activity, backends: Collection[Backend]) -> None:
    """Tell the other transactions of `backends` what the step of `activity` has committed."""
    for committed in (each for each, is_commit in activity.releases if is_commit):
        for transaction in (backend.transaction for backend in backends):
            if transaction.has_steps and transaction is not committed:
                transaction.missed_commits.append(committed)
    for segment, transaction in activity.segments:
        # Under one snapshot for the transaction, the lock of a changed row is an error.
        if not transaction.keeps_snapshot:
            segment.missed_commits = [each.segments for each in transaction.missed_commits]


def _track_cursors(
    backend: Backend, sql: str, profile: StatementProfile, result: StatementResult
) -> None:
    if profile.features & (Feature.OPENS_CURSOR | Feature.HAS_UNKNOWN_SQL):
        backend.cursors.clear()
    if profile.cursor_name and not result.sqlstate:
        backend.cursors[profile.cursor_name] = profile.fetch_profile
    elif profile.operations and result.tag.startswith("FETCH"):  # A locking cursor cannot rewind.
        fields = (parse_statement(sql) or EMPTY_STATEMENT).fields
        is_forward = fields.get("direction") == "FETCH_FORWARD"
        if is_forward and int(result.tag.split()[1]) < fields.get("howMany", 0):
            backend.cursors[fields["portalname"]] = _EXHAUSTED_CURSOR


def _track_savepoints(transaction: Transaction, sql: str, kind: StatementKind) -> bool:
    """Return whether `sql` releases locks. An error has released those of the innermost level."""
    if kind not in (StatementKind.SAVEPOINT, StatementKind.ROLLBACK_TO_SAVEPOINT):
        return False
    fields = (parse_statement(sql) or EMPTY_STATEMENT).fields
    name = "" if fields["kind"] == "TRANS_STMT_RELEASE" else fields["savepoint_name"]
    is_released = transaction.has_failed and name == transaction.innermost_savepoint
    transaction.innermost_savepoint = name
    return kind is StatementKind.ROLLBACK_TO_SAVEPOINT and not is_released


def _get_setting(backend: Backend, name: str) -> Steps[str]:
    if name not in backend.settings:
        backend.settings[name] = yield from _show_setting(backend, name)
    return backend.settings[name]


def _show_setting(backend: Backend, name: str) -> Steps[str]:
    """SHOW takes no snapshot."""
    result: StatementResult = yield Query(backend, f"SHOW {name}")
    return str(result.rows[0][0])
