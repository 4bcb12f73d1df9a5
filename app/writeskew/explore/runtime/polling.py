"""Detects an iteration of a routine's loop that has changed nothing, such as a failed try-lock.

A schedule with such an iteration ends like the one without it, which the search also reaches. So
the session need not repeat it while another can move, and the loop ends like a wait.
"""

from writeskew.explore.dependence.profile import CLOCK, TRANSACTION_CLOCK, Feature, StatementProfile
from writeskew.explore.instrumentation.notices import PauseKind, PauseNotice

_WITHOUT_CHANGE = (PauseKind.SNAPSHOT, PauseKind.BEFORE_RETURN)
_CONSTANT_SOURCES = {CLOCK, TRANSACTION_CLOCK}
"""Those of pg_sleep and now(). A reading of the running clock has a pause of its own."""


class PollingDetector:
    """Follows the pauses of one run of the statement with `profile`."""

    def __init__(self, profile: StatementProfile) -> None:
        self.is_polling = False
        """The last complete iteration changed nothing, and nor has the current one so far."""
        self.is_suspended = False
        """The statement stands at the end of such an iteration."""
        self._profile = profile
        self._has_hidden_state = (
            profile.may_change_session or Feature.OPENS_CURSOR in profile.features
        )
        self._loop_state = ""
        self._has_lock_call = False

    def record_pause(self, pause: PauseNotice) -> None:
        self.is_suspended = False
        if pause.kind is PauseKind.LOOP_ITERATION:
            is_repeated = bool(pause.loop_state) and pause.loop_state == self._loop_state
            self.is_polling = self.is_suspended = is_repeated and not self._has_hidden_state
            self._loop_state, self._has_lock_call = pause.loop_state, False
        elif pause.kind is PauseKind.BEFORE_ADVISORY_LOCK and not self._has_lock_call:
            self._has_lock_call = True  # `loop_state` shows its result, unless another undoes it.
        elif self._can_change_state(pause):
            self._loop_state, self.is_polling = "", False

    def _can_change_state(self, pause: PauseNotice) -> bool:
        if pause.kind is not PauseKind.ROUTINE_STATEMENT:
            return pause.kind not in _WITHOUT_CHANGE
        part = self._profile.routine_statements.get((pause.routine_oid, pause.statement_index))
        return (
            not part
            or part.ends_transaction
            or part.may_change_session
            or not part.sources <= _CONSTANT_SOURCES
        )
