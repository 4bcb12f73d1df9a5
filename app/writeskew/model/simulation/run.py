"""The state of one run: its program, its stage, and its results so far."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from operator import attrgetter
from typing import Any

from writeskew.model.guards.program import GuardProgram
from writeskew.model.guards.statement import GuardSession


class RunStage(IntEnum):
    """The next step of a run."""

    READ = 0
    BEGIN = 1
    STATEMENT = 2
    END = 3
    WAITING = 4
    DONE = 5


READ, BEGIN, STATEMENT, END, WAITING, DONE = RunStage


@dataclass(slots=True, eq=False)
class Run(GuardSession):
    """One dispatch of an agent run, or the back office."""

    program: GuardProgram = field(init=False)
    """Assigned after construction."""
    request: int = 0
    """The number of its request's first dispatch."""
    start_ms: int = 0
    think_ms: int = 0
    write_ms: int = 0
    channel: str = ""
    is_back_office: bool = False

    stage: RunStage = READ
    next_statement: int = 0
    attempts: int = 0
    refusal: str = ""
    """The reason for which the guard refused this attempt, which is then rolled back."""

    read_result: tuple[int, int] = (0, 0)
    reread_result: tuple[int, int] | None = None
    write_at_ms: int | None = None
    waiting_since_ms: int = 0
    lock_wait_ms: int = 0
    finished_at_ms: int = 0
    outcome: str = ""

    def copy(self) -> Run:
        """Copy the run. The search makes many copies, and `replace` is several times slower."""
        clone = Run(*_get_positional_fields(self))
        clone.program = self.program
        return clone

    @property
    def redispatch_of(self) -> int:
        """The number of the request's first dispatch, or 0 if this is the first."""
        return self.request if self.request != self.number else 0

    @property
    def pending_snapshot(self) -> Callable[[Any, GuardSession], object] | None:
        """The next statement's `take_snapshot`, unless the snapshot has been taken."""
        if self.stage not in (BEGIN, STATEMENT) or self.snapshot or self.snapshot_counts:
            return None
        return self.program.statements[self.next_statement].take_snapshot


_get_positional_fields = attrgetter(*Run.__match_args__)
