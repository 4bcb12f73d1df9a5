"""A statement in flight: its segments, and what it touched in each."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

from writeskew.explore.dependence.activity import Activity, Release, Transaction
from writeskew.explore.dependence.profile import CLOCK, TRANSACTION_CLOCK, Feature, StatementProfile
from writeskew.explore.dependence.rows import NULL, Lock, project_rows
from writeskew.explore.dependence.segment import Segment
from writeskew.explore.dependence.table_locks import TableOperation
from writeskew.explore.dependence.transient_locks import iter_transient_locks
from writeskew.explore.dependence.variable_binding import bind_variables
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.instrumentation.notices import PauseKind, PauseNotice
from writeskew.explore.runtime.pause_site import PauseSite
from writeskew.explore.runtime.polling import PollingDetector
from writeskew.sql.query_analysis import Operation
from writeskew.sql.statement_kind import StatementKind
from writeskew.trace.events import Event
from writeskew.trace.source_location import SourceLocation
from writeskew.trace.sqlstates import LOCK_NOT_AVAILABLE, QUERY_CANCELED
from writeskew.trace.statement_result import StatementResult

MAX_PAUSES = 2_000
"""Of one statement. It then runs to its end."""

_MAX_BOUND_CALLERS = 8
"""Each binding of a part that calls routines stays among the callers, so a loop would add many."""
_WRITE_TAGS = ("INSERT", "UPDATE", "DELETE", "MERGE")
_WITHOUT_ACCESSES = StatementProfile(StatementKind.QUERY)
_AFTER_UNNAMED_LOCK = (
    PauseKind.BEFORE_NEXTVAL,
    PauseKind.BEFORE_SETVAL,
    PauseKind.AT_DRAW,
    PauseKind.BEFORE_ROW_TRIGGERS,
    PauseKind.BEFORE_RAISE,
)
"""At these, a row may have been locked that no notice has named."""
_UNTRACKED_AT_COMMIT = (
    Feature.HAS_DEFERRED_CHECK | Feature.HAS_DEFERRED_TRIGGER | Feature.USES_SESSION_STATE
)
"""With these, the commit of a procedure may run more, or start a transaction of another level."""
_UNBOUND_FEATURES = Feature.OPAQUE | Feature.HAS_UNREPEATABLE_VALUE
"""A routine's statement may be outdated, or choose other rows in the next execution."""
_AUXILIARY_PAUSES = (
    *_AFTER_UNNAMED_LOCK,
    PauseKind.AFTER_ROW_UPDATE,
    PauseKind.BEFORE_RETURN,
    PauseKind.BEFORE_SCAN,
)


class SkippedPauses(StrEnum):
    """Why a statement has run through pauses. The values complete "a statement that"."""

    TOO_MANY = f"has more than {MAX_PAUSES:,} rows or steps in routines"
    TRIGGERS_DISABLED = "deletes rows with triggers disabled"
    REFRESH = "refreshes a materialized view"


class RunningStatement:
    def __init__(
        self,
        workload: Workload,
        profile: StatementProfile,
        transaction: Transaction,
        event: Event,
        timeouts: Sequence[str],
    ) -> None:
        self.profile = profile
        self.transaction = transaction
        self.event = event
        """As yet without a result. It names the function and the row of the latest pause."""
        self.segment = Segment(
            workload.catalog, profile, profile, True, callers=(profile,) * profile.calls_routine
        )
        self.segment.held_lock_count = len(transaction.key_locks)
        self.pause_count = 0
        self.has_row_notices = False
        self.skipped_pauses: set[SkippedPauses] = set()
        self.timeouts = [*timeouts]
        """The SQLSTATEs of the timers that are running."""
        self.takes_snapshot = transaction.keeps_snapshot and not transaction.has_snapshot
        self.indirect_profiles: Sequence[StatementProfile] = ()
        """Of what an EXECUTE within it may be running."""
        self.polling = PollingDetector(profile)
        self._workload = workload
        self._catalog = workload.catalog
        self._drawing_segment: Segment | None = None
        self._finished_segments: list[Segment] = []
        self._selected_row_count = 0
        """Of the rows that the traced SELECT has locked."""

    @property
    def needs_pauses(self) -> bool:
        profile = self.profile
        has_unknown_key = any(not lock.rows for lock in profile.advisory_locks)
        return (
            not profile.is_atomic
            or has_unknown_key
            or (self.takes_snapshot and bool(profile.locks))
            or self._workload.draws_before_lock(profile)
            or self._workload.draws_from_two_sources(profile)
            or (bool(profile.routine_statements) and self._workload.is_probed(profile.locks))
        )

    @property
    def has_unreported_segments(self) -> bool:
        return bool(self._finished_segments)

    def handle_pause(self, pause: PauseNotice) -> bool:
        """Return whether another session could tell if the statement were preempted at `pause`."""
        self.polling.record_pause(pause)
        if pause.kind is PauseKind.LOOP_ITERATION:
            if self.polling.is_suspended:
                self._start_segment(Segment(self._catalog, self.profile, _WITHOUT_ACCESSES, True))
            return self.polling.is_suspended
        if pause.kind in _AUXILIARY_PAUSES:
            return self._handle_auxiliary_pause(pause)
        self.pause_count += 1
        self._trace_select(pause)
        segment = self.segment
        is_scheduling_point = self.takes_snapshot or self._locate_pause().needs_pause(pause)
        self.takes_snapshot = False
        if pause.kind is PauseKind.ROUTINE_STATEMENT:
            key = pause.routine_oid, pause.statement_index
            part = self.profile.routine_statements.get(key, _WITHOUT_ACCESSES)
            is_bounded = not part.calls_routine or len(segment.callers) < _MAX_BOUND_CALLERS
            if is_bounded and not self.profile.features & _UNBOUND_FEATURES:
                part = bind_variables(part, pause.variables)
            self._start_segment(Segment(self._catalog, self.profile, part, starts_part=True))
            self._track_callers(pause.routine_oid)
            routine = self._catalog.routines.get(pause.routine_oid)
            name = routine.name if routine else "DO block"
            function = SourceLocation(name, self.profile.routine_lines.get(key))
            self.event = replace(self.event, function=function, row="")
        elif is_scheduling_point:
            segment.end_pause = pause
            self._continue_part(pause)
        else:
            segment.pauses.append(pause)
        for operation in (each for part in segment.parts for each in part.operations):
            if row := operation.find_row(pause):
                self.event = replace(self.event, row=operation.relation.describe_row(row))
        return is_scheduling_point

    def handle_command(self, profiles: Sequence[StatementProfile]) -> None:
        """Take note that an EXECUTE is about to run the statements with `profiles`."""
        self.indirect_profiles = profiles
        for profile in profiles:
            self.transaction.features |= profile.features
            is_set = Feature.SETS_LOCK_TIMEOUT in profile.features
            if is_set and LOCK_NOT_AVAILABLE not in self.timeouts:
                self.timeouts.append(LOCK_NOT_AVAILABLE)

    def finish(self, result: StatementResult) -> None:
        self.segment.is_interrupted |= bool(result.sqlstate)
        if result.sqlstate and self._workload.probed_resources:
            self._workload.has_hidden_lock |= self._workload.is_probed(
                iter_transient_locks(self.transaction, self.segment, result.sqlstate)
            )
        target = self.profile.single_row_target if self.profile.is_atomic else None
        is_select = bool(target and target.reference.returns_locked_rows)
        is_counted = is_select or result.tag.startswith(_WRITE_TAGS)
        if target and is_counted and self.profile.key_lock and result.row_count:
            self.transaction.key_locks.append(self.profile.key_lock)
        elif is_select and result.tag == "SELECT 0":  # No pause has named a row, as none is locked.
            self.segment.traced_select = target
        elif not result.sqlstate:
            self._record_key_lock()
        # The triggers that report rows may be off, as under session_replication_role.
        if result.row_count and result.tag.startswith(_WRITE_TAGS) and not self.has_row_notices:
            self.transaction.features |= Feature.OPAQUE
            self.transaction.has_unreported_writes = True
            operations = {each.reference.operation for each in self.profile.operations}
            if result.row_count > 1 and Operation.DELETE in operations:
                self.skipped_pauses.add(SkippedPauses.TRIGGERS_DISABLED)
        if Feature.LOCKS_AFTER_SNAPSHOT in self.transaction.features:
            self.skipped_pauses.add(SkippedPauses.REFRESH)

    def has_timed_out_at_pause(self, result: StatementResult) -> bool:
        is_timeout = result.sqlstate == QUERY_CANCELED and QUERY_CANCELED in self.timeouts
        return is_timeout and "writeskew.wait_at_gate" in (result.context or "")

    def report_segments(self, activity: Activity, *, is_paused: bool = False) -> None:
        """Add to `activity` what the statement has touched since the last call."""
        transaction = self.transaction
        segments, self._finished_segments = self._finished_segments, []
        if not is_paused:  # A blocked segment goes on as a copy.
            segments.append(self.segment)
            self.segment = replace(
                self.segment,
                pauses=[*self.segment.pauses],
                row_messages=[],
                follows_write=self.segment.may_have_written,
            )
        transaction.segments += segments
        activity.segments += ((segment, transaction) for segment in segments)
        if TRANSACTION_CLOCK in self._workload.sources and any(
            each.starts_transaction for each in segments
        ):
            activity.sources.add(CLOCK)
        if self.profile.handled_conditions:  # A handler rolls back, and so releases locks.
            activity.releases.append(Release(transaction))
            transaction.forget_held_locks()
        if any(segment.part.ends_transaction for segment in segments):
            # The procedure's next transaction adds to this record, which so stays a superset.
            activity.releases.append(Release(transaction, is_commit=True))
            transaction.forget_held_locks()
            if transaction.keeps_snapshot or transaction.features & _UNTRACKED_AT_COMMIT:
                transaction.features |= Feature.OPAQUE
        self.segment.held_lock_count = len(transaction.key_locks)
        is_check = Feature.CHECKS_CONSTRAINTS in self.profile.features
        if is_check or self.profile.kind is StatementKind.COMMIT:
            activity.rechecked += [transaction] * (
                Feature.HAS_DEFERRED_CHECK in transaction.features
            )

    def _handle_auxiliary_pause(self, pause: PauseNotice) -> bool:
        """Leave no trace of `pause`, which names no row, unless it is a scheduling point."""
        segment = self.segment
        is_scheduling_point = self._locate_pause().needs_auxiliary_pause(pause.kind)
        if is_scheduling_point:
            self.pause_count += 1
            segment.end_pause = pause
            segment.is_interrupted |= pause.kind in _AFTER_UNNAMED_LOCK
            self._continue_part(pause)
        if pause.kind in (PauseKind.BEFORE_NEXTVAL, PauseKind.BEFORE_SETVAL):
            self._drawing_segment = self.segment
        return is_scheduling_point

    def _locate_pause(self) -> PauseSite:
        select = self.segment.traced_select
        return PauseSite(
            self._workload,
            self.transaction,
            self.segment,
            self.indirect_profiles,
            is_first=self.pause_count == 1,
            follows_sequence_call=self.segment is self._drawing_segment,
            has_selected_last_row=bool(select and self._has_selected_last_row(select)),
        )

    def _continue_part(self, pause: PauseNotice) -> None:
        following = Segment(self._catalog, self.profile, self.segment.part, False, [pause])
        following.traced_select = self.segment.traced_select
        following.follows_write = self.segment.may_have_written
        self._start_segment(following)

    def _start_segment(self, segment: Segment) -> None:
        self._record_key_lock()
        previous, target = self.segment, self.profile.single_row_target
        finished = {
            each for each in previous.finished_operations if each is not previous.traced_select
        }
        # A BEFORE trigger could have written another row of that table.
        target = None if not target or target.has_before_trigger else target
        if target and any(each.relation is target.relation for each in previous.changes):
            finished.add(target)
        if segment.traced_select and self._has_selected_last_row(segment.traced_select):
            finished.add(segment.traced_select)
        segment.finished_operations = frozenset(finished)
        segment.callers, segment.finished_callers = previous.callers, previous.finished_callers
        self._finished_segments.append(previous)
        self.segment = segment

    def _record_key_lock(self) -> None:
        """Add the key lock of the current segment's part, if a notice shows that it is held."""
        segment, held = self.segment, self.transaction.key_locks
        lock, target = segment.part.key_lock, segment.part.single_row_target
        if not (lock and target) or lock in held or self.profile.handled_conditions:
            return
        if target.reference.lock_mode is None:
            is_held = any(
                each.relation is target.relation and lock.rows.items() <= (each.old or {}).items()
                for each in segment.changes
            )
        else:
            pauses = (*segment.pauses, *filter(None, [segment.end_pause]))
            is_held = [target] == self._find_locking_selects() and any(
                target.find_row(pause) is not None for pause in pauses
            )
        if is_held and not self.profile.is_opaque:
            held.append(lock)

    def _find_locking_selects(self) -> list[TableOperation]:
        """Return those of the current segment to which a pause without a relation can belong."""
        operations = (operation for part in self.segment.parts for operation in part.operations)
        return [each for each in operations if each.reference.output_columns is not None]

    def _track_callers(self, routine_oid: int) -> None:
        """Take note that the routine with `routine_oid` starts the part of the current segment."""
        segment = self.segment
        for caller in segment.callers[-1:]:
            triggers = [
                t
                for each in caller.operations
                for t in each.relation.triggers
                if t.routine_oid == routine_oid
            ]
            if triggers and all(trigger.fires_after_statement for trigger in triggers):
                segment.finished_callers |= {caller}
                segment.finished_operations |= {
                    op for op in caller.operations if not op.reference.is_referential
                }
        part = segment.part
        segment.finished_operations -= set(part.operations)
        if part.calls_routine:
            segment.callers = (*(each for each in segment.callers if each is not part), part)
            segment.finished_callers -= {part}

    def _trace_select(self, pause: PauseNotice) -> None:
        """Follow the rows of a locking SELECT, if `pause` can belong to only one."""
        segment, selects = self.segment, self._find_locking_selects()
        if len(selects) != 1 or pause.relation_oid:
            return
        (select,) = selects
        if pause.kind is PauseKind.SNAPSHOT and select.reference.output_columns:
            segment.traced_select, self._selected_row_count = select, 0
            segment.finished_operations -= {select}
        elif select is segment.traced_select and (row := select.find_row(pause)) is not None:
            self._selected_row_count += 1
            key = project_rows(row, dict(select.relation.find_key(row)))
            mode = select.reference.lock_mode
            if key and mode is not None and frozenset([NULL]) not in key.values():
                self.transaction.key_locks.append(Lock(select.relation.oid, mode, key))

    def _has_selected_last_row(self, select: TableOperation) -> bool:
        return select.reference.limit == str(self._selected_row_count)
