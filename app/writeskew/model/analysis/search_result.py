"""The result of a breadth-first search over every schedule."""

from dataclasses import dataclass, field
from enum import StrEnum

from writeskew.model.scenario import Action

Transitions = list[tuple[int, Action]]
"""A list of transitions, each a run number and an action."""


class FaultKind(StrEnum):
    """In descending severity. BREACH makes the verdict unsafe, and any other makes it fails."""

    BREACH = "breach"
    NEVER_GRANTS = "never_grants"
    PAID_TWICE = "paid_twice"
    DEADLOCK = "deadlock"


@dataclass
class BfsResult:
    undecided_faults: set[FaultKind] = field(default_factory=lambda: set(FaultKind))
    """The faults that are neither found nor ruled out. Some are ruled out statically."""
    faults: dict[FaultKind, Transitions] = field(default_factory=dict)
    """Each fault that was found, with a shortest schedule that exhibits it."""
    can_grant: bool = False
    """Some schedule grants a request within the limit."""
    is_complete: bool = False
    """The search finished within its budget, so there is no other fault."""
    state_count: int = 0
    work: int = 0
