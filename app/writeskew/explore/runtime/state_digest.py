"""The key of the state cache: the committed rows, the sequences and where each session stands."""

from collections.abc import Hashable

from writeskew.explore.dependence.profile import Feature
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.executor import Executor
from writeskew.explore.search.symmetry import compute_digest

_UNCACHEABLE = Feature.USES_SESSION_STATE | Feature.OBSERVES_EXECUTION_ORDER


def compute_state_digest(
    environment: Environment, executor: Executor, *, has_rules: bool
) -> bytes | None:
    """Return None while a transaction is open: its snapshot and locks cannot be compared."""
    sessions, workload = executor.sessions, environment.workload
    backends = [backend for session in sessions for backend in session.protocol.backends]
    if (
        workload.features & _UNCACHEABLE
        or workload.reads_clock
        or any(each.transaction.has_steps or each.may_hold_session_locks for each in backends)
    ):
        return None
    states: list[Hashable] = [session.program.get_state() for session in sessions]
    if None in states or (contents := environment.restorer.read_state_key()) is None:
        return None
    if not has_rules:  # Serial equivalence asks which sessions have written.
        states = [*zip(states, (s.protocol.write_commit_count for s in sessions), strict=True)]
    classes = (session.program.symmetry_class for session in sessions)
    in_any_order = sorted(map(repr, zip(classes, states, strict=True)))
    return compute_digest((contents, in_any_order, executor.fault_state))
