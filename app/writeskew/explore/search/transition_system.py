"""What the search needs of a system. A system cannot undo a step, only return to its start."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from writeskew.errors import WriteskewError
from writeskew.trace.exploration_result import SearchStop, StopReason
from writeskew.trace.verdict import Verdict

CRASH, LOST_REPLY, STALL = "crash", "lost_reply", "stall"
FAILURES = (CRASH, LOST_REPLY, STALL)
"""The faults that a session may suffer where it could also take its next step."""


class Transition(NamedTuple):
    session: int
    fault: str = ""
    """Empty for the session's next step. Otherwise a failure, or the SQLSTATE that ends a wait."""

    @property
    def ends_wait(self) -> bool:
        return bool(self.fault) and self.fault not in FAILURES


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """An executed transition."""

    transition: Transition
    signature: Hashable
    """What it led to, without the values that may differ between replays, such as timestamps."""
    sessions: frozenset[int]
    """The transition's session, and the waiters that it woke."""
    accesses: Any = None
    """For `TransitionSystem.are_dependent`."""
    blocked: frozenset[int] = frozenset()
    paused: frozenset[int] = frozenset()
    """Those of `sessions` that now stand in the middle of a statement."""
    event_count: int = 1
    verdict: Verdict | None = None
    """UNSAFE or FAILS, if the state after the step has a violation."""
    state: bytes | None = None
    """Equal for two states only if all that can follow them is the same. None if unknown."""
    is_redundant_wait: bool = False
    """It only began a wait. Unless an error ends that, the session could as well go afterwards."""


class SearchAbortedError(WriteskewError):
    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(message)
        self.stop = SearchStop(reason, message)


class TransitionSystem[Counterexample](Protocol):
    @property
    def symmetry_classes(self) -> Sequence[Hashable]:
        """One for each session. Sessions of one class are interchangeable."""

    def reset(self) -> None:
        """Return to the initial state."""

    def get_enabled_transitions(self) -> list[Transition]:
        """Return the transitions that can be executed next: none once the execution is over."""

    def execute_transition(
        self, transition: Transition, recorded: Collection[Step] = (), upcoming: Iterable[Step] = ()
    ) -> Step:
        """Execute `transition`.

        `recorded` holds the steps that it gave after the same prefix in earlier executions. If one
        has the same signature, it is returned, and the state is not inspected again. The system
        may send the `upcoming` steps ahead, as far as they are known not to block.
        """

    def are_dependent(self, first: Step, second: Step) -> bool:
        """Return whether swapping two adjacent steps of different sessions can change anything."""

    def build_counterexample(self, steps: Sequence[Step]) -> Counterexample:
        """Describe the violation in the current state, to which `steps` have led."""
