"""What the executions of one search have met, and what they could not cover."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

from writeskew.explore.dependence.access_set import AccessSet
from writeskew.explore.dependence.activity import Activity
from writeskew.explore.dependence.profile import CLOCK, RANDOM
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.runtime.executor import TransitionResult
from writeskew.explore.runtime.running_statement import SkippedPauses
from writeskew.explore.runtime.session import Session
from writeskew.trace.exploration_result import (
    History,
    SearchStop,
    StopReason,
)
from writeskew.trace.sqlstates import UNIQUE_VIOLATION
from writeskew.trace.statement_result import Row


@dataclass
class CoverageRecord:
    errors: set[str] = field(default_factory=set)
    handled_errors: set[str] = field(default_factory=set)
    observed: dict[tuple[Row, ...], History] = field(default_factory=dict)
    """Of the OBSERVE rules."""
    max_write_commits: int = 0
    """By one session."""
    committed_relations: set[int] = field(default_factory=set)
    has_effects: bool = False
    has_clock_reading: bool = False
    """An observable one, in SQL or in a client."""
    has_serializable: bool = False
    has_session_settings: bool = False
    _swapped_table: str = ""
    _skipped_pauses: dict[int, set[SkippedPauses]] = field(default_factory=dict)
    """By the index of each session that has any."""

    def record_step(
        self, activity: Activity, access_set: AccessSet, sessions: Iterable[Session]
    ) -> None:
        """`sessions` are those that took part in the step."""
        self.has_effects |= activity.has_effect
        self.committed_relations.update(version.relation for version in access_set.committed)
        self.has_clock_reading |= CLOCK in access_set.sources
        self.has_serializable |= access_set.ssi is not None
        for session in sessions:
            protocol = session.protocol
            self.max_write_commits = max(self.max_write_commits, protocol.write_commit_count)
            self.has_session_settings |= protocol.has_session_settings
            if protocol.skipped_pauses:
                self._skipped_pauses.setdefault(protocol.index, set()).update(
                    protocol.skipped_pauses
                )
            if session.outcome:
                failure = session.outcome.failure
                unhandled = {str(failure.result.sqlstate)} if failure and failure.result else set()
                self.errors |= unhandled
                self.handled_errors |= protocol.error_codes - unhandled

    def record_execution(self, results: Iterable[TransitionResult]) -> None:
        """Look for two UPDATEs that may each have asked for the unique key of the other's row.

        At the same instant they deadlock, between a row and its index entry, where no pause fits.
        """
        violations = {
            (operation.relation, event.actor, event.result.detail)
            for result in results
            for event in result.events
            if event.result and event.result.sqlstate == UNIQUE_VIOLATION
            for segment, _ in result.activity.segments
            for operation in segment.part.operations
            if operation.reference.assigned_columns
        }
        for (table, session, key), (other_table, other_session, other_key) in combinations(
            violations, 2
        ):
            if table is other_table and session != other_session and key != other_key:
                self._swapped_table = table.name

    def find_gap(
        self, workload: Workload, stall_seconds: float, *, requires_write: bool
    ) -> SearchStop | None:
        """Return why even a search that has run to its end proves nothing."""
        if len(self._skipped_pauses) > 1:
            causes = set().union(*self._skipped_pauses.values())
            is_limited = SkippedPauses.TOO_MANY in causes
            reason = StopReason.STEP_LIMIT if is_limited else StopReason.UNINSTRUMENTED_FUNCTION
            return SearchStop(
                reason,
                f"Two sessions each have a statement that {' or '.join(sorted(causes))}, so their "
                "locks were not all interleaved. Keep such a statement to one session.",
            )
        unpaused = [*workload.unpaused_locks.iter_descriptions(), *workload.iter_undivided_draws()]
        if names := sorted([*workload.uninstrumented_routines, *unpaused]):
            return SearchStop(
                StopReason.UNINSTRUMENTED_FUNCTION,
                f"Sessions could not be preempted inside {', '.join(names)}. That needs functions "
                "in SQL or PL/pgSQL, functions and tables that the connecting role owns, and "
                "locking SELECTs outside views and rules.",
            )
        if self._swapped_table:
            return SearchStop(
                StopReason.UNINSTRUMENTED_FUNCTION,
                f"Two sessions update a unique key of {self._swapped_table} to values that are "
                "taken. If they swap their values, they can deadlock inside the index, and that "
                "cannot be forced. Lock both rows first, in a fixed order.",
            )
        if workload.has_hidden_lock:
            return SearchStop(
                StopReason.UNINSTRUMENTED_FUNCTION,
                "A statement takes a lock and then fails. NOWAIT, SKIP LOCKED or a try-lock can "
                "meet that lock, and that cannot be forced. Take it in a statement of its own.",
            )
        for text, seconds in workload.unshifted_readings.items():
            if stall_seconds and stall_seconds >= seconds:
                return SearchStop(
                    StopReason.UNINSTRUMENTED_FUNCTION,
                    f"A stall cannot move {text}. Use now() or current_date, or set max_stall=0.",
                )
        if RANDOM in workload.sources:
            return SearchStop(
                StopReason.RANDOM_VALUES,
                "A value of random(), or a remainder of the clock, decides what a statement "
                "does, and not every value was tried. Put a fixed value or an order in its place.",
            )
        if requires_write and not (self.max_write_commits or self.has_effects):
            codes = ", ".join(sorted(self.handled_errors))
            return SearchStop(
                StopReason.NO_COMMITTED_WRITE,
                "No order committed a write, so the race never ran. Check that the starting rows "
                "are in this database and let the sessions do their work."
                + (f" They handled the errors {codes}." if codes else ""),
            )
        return None
