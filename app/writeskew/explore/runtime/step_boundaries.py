"""Which statements are steps of their own, and which get a transaction injected around them."""

from writeskew.explore.dependence.activity import Transaction
from writeskew.explore.dependence.profile import (
    TRANSACTION_CLOCK,
    Feature,
    StatementProfile,
)
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.runtime.program import (
    Backend,
    Statement,
)
from writeskew.sql.query_analysis import LockMode
from writeskew.sql.statement_kind import (
    StatementKind,
    can_wrap_in_transaction,
    has_chain_clause,
)

TRANSACTION_ENDS = (StatementKind.COMMIT, StatementKind.ROLLBACK)
_SESSION_LOCAL = (StatementKind.SAVEPOINT, StatementKind.SETTING, StatementKind.SESSION_LOCAL)


def is_step(workload: Workload, backend: Backend, statement: Statement) -> bool:
    """Return whether another session could notice `statement`, if `backend` ran it now."""
    profile = workload.get_profile(statement.sql, statement.parameters)
    kind, transaction = profile.kind, backend.transaction
    if backend.transport.in_failed_transaction and not transaction.has_savepoint:
        return False  # The error has released every lock.
    if kind is StatementKind.BEGIN:
        return TRANSACTION_CLOCK in workload.sources and statement.executes
    if kind in TRANSACTION_ENDS or kind is StatementKind.ROLLBACK_TO_SAVEPOINT:
        is_needed = transaction.has_steps or is_observed_chain(workload, statement)
        return is_needed and statement.executes
    if kind is StatementKind.DISCARD_ALL or only_releases_session_locks(profile):
        return backend.may_hold_session_locks
    may_fix_snapshot = (
        profile.requires_snapshot
        and backend.transport.in_transaction
        and not transaction.has_snapshot
        and (transaction.isolation is None or transaction.keeps_snapshot)
    )
    if kind in _SESSION_LOCAL:
        return may_fix_snapshot
    # A driver's pings and catalog queries come in some executions only.
    is_lookup = (
        profile.kind is StatementKind.QUERY
        and not profile.has_accesses
        and not any(p.sources for p in profile.iter_parts())
    )
    return not (workload.is_application and is_lookup) or may_fix_snapshot


def is_observed_chain(workload: Workload, statement: Statement) -> bool:
    """Return whether `statement` chains a new transaction, whose now() is observed."""
    return TRANSACTION_CLOCK in workload.sources and has_chain_clause(statement.sql)


def needs_wrapping(statement: Statement, profile: StatementProfile, *, is_step: bool) -> bool:
    if profile.kind is StatementKind.BEGIN or profile.kind in TRANSACTION_ENDS:
        return False
    if statement.needs_transaction:
        return True
    commits = Feature.ENDS_TRANSACTION in profile.features
    return is_step and statement.executes and not commits and can_wrap_in_transaction(statement.sql)


def divides_commit(workload: Workload, transaction: Transaction) -> bool:
    """Return whether another session could act between the deferred work and the commit."""
    features = transaction.features
    parent_locks = (each for each in transaction.iter_locks() if each.mode is LockMode.KEY_SHARE)
    may_have_triggers = bool(features & (Feature.HAS_DEFERRED_TRIGGER | Feature.OPAQUE))
    return (may_have_triggers and workload.catalog.has_deferrable_triggers) or (
        bool(workload.probed_resources)
        and Feature.HAS_DEFERRED_CHECK in features
        and workload.is_probed(parent_locks)
    )


def may_defer_further(workload: Workload, transaction: Transaction) -> bool:
    """Return whether a deferred trigger may queue more, which SET CONSTRAINTS would run early."""
    deferred = transaction.build_deferred_profile(StatementProfile(StatementKind.COMMIT))
    if deferred.is_opaque:
        return workload.catalog.has_deferrable_triggers
    return any(
        each.reference.lock_mode is None and each.relation.defers_work
        for part in deferred.iter_parts()
        for each in part.operations
    )


def only_releases_session_locks(profile: StatementProfile) -> bool:
    return profile.features == Feature.RELEASES_SESSION_LOCKS and not (
        profile.reads
        or profile.operations
        or profile.routine_statements
        or profile.advisory_locks[1:]
    )
