"""Which sessions were cleanly refused, and so may be absent from the serial execution."""

from collections.abc import Collection

from writeskew.explore.equivalence.comparison import compute_shape
from writeskew.explore.equivalence.final_state import FinalState, SessionResult
from writeskew.explore.equivalence.generated_values import GeneratedValues
from writeskew.explore.equivalence.values import NULL

_BUSY_STATUSES = ("409", "423", "429", "503")


def is_refusal_possible(session: SessionResult) -> bool:
    return session.value.node.text in _BUSY_STATUSES or session.has_changed_nothing


def is_refused(
    session: SessionResult, serial_states: Collection[FinalState], generated: GeneratedValues
) -> bool:
    """Return whether `session` says that it was refused, or changed nothing and claims nothing.

    A mere reader is not refused, or its read skew would go unnoticed. Nor is a writer that returns
    what it returns on success, as after an optimistic lock whose row count it does not check.
    """
    value = session.value.node
    if not is_refusal_possible(session):
        return False
    is_busy = value.text in _BUSY_STATUSES or session.may_have_skipped_lock
    if is_busy or session.has_aborted or session.has_crashed:
        return True
    copies = [
        (index, each)
        for state in serial_states
        for index, each in enumerate(state.sessions)
        if each.representative == session.representative
    ]
    successes = [each.value.node for _, each in copies if not each.has_changed_nothing]
    if not successes:
        return session.has_met_error
    if value.label == NULL:
        return True
    has_run_first = any(index == 0 for index, _ in copies)
    shape = compute_shape([value], generated)
    return has_run_first and all(compute_shape([each], generated) != shape for each in successes)
