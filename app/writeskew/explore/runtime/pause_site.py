"""Which pauses inside a statement are scheduling points: those that another session can notice."""

from collections.abc import Sequence
from dataclasses import dataclass

from writeskew.explore.dependence.activity import Transaction
from writeskew.explore.dependence.profile import TRANSACTION_CLOCK, Feature, StatementProfile
from writeskew.explore.dependence.rows import Lock
from writeskew.explore.dependence.segment import Segment
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.instrumentation.notices import PauseKind, PauseNotice
from writeskew.sql.query_analysis import LockMode, Operation
from writeskew.sql.statement_kind import StatementKind

_COMMITS_WITH_TRIGGER = Feature.ENDS_TRANSACTION | Feature.HAS_DEFERRED_TRIGGER
_AFTER_EVALUATION = (PauseKind.BEFORE_ROW_WRITE, PauseKind.BEFORE_ADVISORY_LOCK)
_BEFORE_LOCK = (PauseKind.SNAPSHOT, *_AFTER_EVALUATION)


@dataclass(slots=True)
class PauseSite:
    """Where a running statement stands when it reports a pause."""

    workload: Workload
    transaction: Transaction
    segment: Segment
    indirect_profiles: Sequence[StatementProfile]
    is_first: bool
    follows_sequence_call: bool
    has_selected_last_row: bool

    def needs_pause(self, pause: PauseNotice) -> bool:
        return self._follows_draw(pause) or not self._is_redundant(pause)

    def needs_auxiliary_pause(self, kind: PauseKind) -> bool:
        match kind:
            case PauseKind.BEFORE_NEXTVAL if self.follows_sequence_call:
                is_ordered = any(map(self.workload.draws_ordered_value, self.segment.parts))
                return is_ordered or self.segment.statement.is_opaque
            case PauseKind.BEFORE_NEXTVAL | PauseKind.AT_DRAW:
                parts = (*self.segment.parts, *self.indirect_profiles)
                return any(map(self.workload.draws_from_two_sources, parts))
            case PauseKind.BEFORE_ROW_TRIGGERS:
                return not self.segment.part.single_row_target
            case PauseKind.AFTER_ROW_UPDATE:  # The next lock may have no pause before it.
                parts = (*self.segment.parts, *self.indirect_profiles)
                return self._caller_may_lock_next() or any(
                    each.locks_after_update(self.segment.finished_operations) for each in parts
                )
            case PauseKind.BEFORE_RAISE:  # The error releases the locks at once.
                if self.segment.statement.is_opaque:
                    return bool(self.workload.probed_resources)
                return any(self.workload.is_probed(part.locks) for part in self.segment.parts)
            case PauseKind.BEFORE_RETURN:  # After a deferred trigger, the commit may follow.
                is_commit = self.segment.statement.kind is StatementKind.COMMIT
                may_commit = is_commit or _COMMITS_WITH_TRIGGER in self.segment.statement.features
                return may_commit or self._caller_may_lock_next()
            case _:
                return True

    def _caller_may_lock_next(self) -> bool:
        """Return whether a lock with no pause before it may follow the current routine's return."""
        segment = self.segment
        return any(
            not (
                each.pauses_before_lock
                or each.reference.is_referential
                or each in segment.finished_operations
            )
            for caller in (*segment.callers, *self.indirect_profiles)
            if caller is not segment.part
            for each in caller.operations
        )

    def _follows_draw(self, pause: PauseNotice) -> bool:
        """Return whether a time, a snapshot or a sequence value has been fixed before `pause`."""
        if pause.kind is PauseKind.ROUTINE_STATEMENT and self.segment.starts_transaction:
            keeps_snapshot = (
                Feature.USES_SESSION_STATE in self.segment.statement.features
                or self.transaction.keeps_snapshot
            )
            if keeps_snapshot or TRANSACTION_CLOCK in self.workload.sources:
                return True
        if self.is_first and Feature.READS_STATEMENT_CLOCK in self.segment.statement.features:
            return self.workload.draws_ordered_value(self.segment.statement)
        return pause.kind in _AFTER_EVALUATION and any(
            map(self.workload.draws_before_lock, self.segment.parts)
        )

    def _is_redundant(self, pause: PauseNotice) -> bool:
        segment = self.segment
        precedes_locks = not self._follows_trigger_lock(pause)
        if self.segment.statement.is_opaque:
            return precedes_locks and self._follows_snapshot_pause(pause)
        return (
            (precedes_locks and self._follows_snapshot_pause(pause))
            or (precedes_locks and self._precedes_first_access(pause))
            or self._is_inside_atomic_part(pause)
            or (
                len(segment.parts) == 1
                and (self._follows_last_row(pause) or self._precedes_locked_row(pause))
            )
        )

    def _follows_trigger_lock(self, pause: PauseNotice) -> bool:
        """Return whether a BEFORE trigger has locked the row of `pause`, and more may follow."""
        if pause.kind is not PauseKind.BEFORE_ROW_WRITE:
            return False
        relation, part = self.workload.catalog.relations.get(pause.relation_oid), self.segment.part
        if self.segment.statement.is_opaque:
            is_stale = Feature.REDEFINES_OBJECTS in self.workload.features
            return is_stale or not relation or relation.has_before_trigger()
        return not part.single_row_target and any(
            each.relation is relation and not each.pauses_before_lock for each in part.operations
        )

    def _follows_snapshot_pause(self, pause: PauseNotice) -> bool:
        segment = self.segment
        is_empty = not (segment.starts_part or segment.is_interrupted or segment.row_messages)
        kinds = {each.kind for each in segment.pauses}
        # The source of an INSERT locks a row before the pause for the row that it writes.
        is_empty &= pause.kind is not PauseKind.BEFORE_ROW_WRITE or not any(
            each.reference.output_columns is not None for each in segment.part.operations
        )
        return is_empty and kinds == {PauseKind.SNAPSHOT} and pause.kind in _BEFORE_LOCK

    def _precedes_first_access(self, pause: PauseNotice) -> bool:
        segment = self.segment
        return (
            segment.starts_part
            and not (segment.is_interrupted or segment.row_messages)
            and all(each.kind is PauseKind.SNAPSHOT for each in segment.pauses)
            and not any(
                part.depends_on_snapshot or part.sources or part.ends_transaction
                for part in segment.parts
            )
            and (pause.kind in _BEFORE_LOCK or not any(part.locks for part in segment.parts))
        )

    def _is_inside_atomic_part(self, pause: PauseNotice) -> bool:
        part = self.segment.part
        operations = (each for caller in self.segment.callers for each in caller.operations)
        may_be_callers = any(
            pause.relation_oid in {0, *each.relation.member_oids} for each in operations
        )
        is_own = pause.kind is not PauseKind.ROUTINE_STATEMENT and not may_be_callers
        is_own &= not (pause.kind is PauseKind.AFTER_ROW_LOCK and self._caller_may_lock_next())
        return is_own and part.is_atomic and bool(part.locks)

    def _follows_last_row(self, pause: PauseNotice) -> bool:
        """Return whether `pause` follows the last row. The next lock has a pause of its own."""
        if pause.kind is not PauseKind.AFTER_ROW_LOCK:
            return False
        select, target = self.segment.traced_select, self.segment.part.single_row_target
        if select and not pause.relation_oid and self.has_selected_last_row:
            return all(
                each.pauses_before_lock
                for each in self.segment.part.operations
                if each is not select
            )
        return bool(
            target
            and target.find_row(pause) is not None
            and not target.relation.is_self_referencing
        )

    def _precedes_locked_row(self, pause: PauseNotice) -> bool:
        """Return whether `pause` precedes the update of a row that the transaction has locked."""
        writes = [each for each in self.segment.part.operations if each.reference.lock_mode is None]
        if pause.kind is not PauseKind.BEFORE_ROW_WRITE or len(writes) != 1:
            return False
        relation, assigned = writes[0].relation, writes[0].assigned_columns
        has_plain_keys = all(key.is_total for key in relation.unique_keys) and not any(
            column in assigned for key in relation.unique_keys for column in key.columns
        )
        request = Lock(relation.oid, LockMode.NO_KEY_UPDATE, writes[0].find_row(pause) or {})
        is_update = writes[0].reference.operation is Operation.UPDATE
        return (
            is_update
            and has_plain_keys
            and any(each.includes(request) for each in self.transaction.key_locks)
        )
