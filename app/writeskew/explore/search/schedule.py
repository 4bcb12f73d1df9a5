"""A schedule as a value, its text form, and the scheduler that replays one.

The text has a word for each step, such as `1 1+ 2 1:crash 2:40P01`. A word is the number of a
session, from 1, and after a colon any fault. A plain word runs statements to their end. With `+`,
the step leaves a statement paused halfway. `1*40` stands for 40 such words.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import NamedTuple, Self

from writeskew.explore.search.scheduler import SchedulingChoice, update_paused
from writeskew.explore.search.transition_system import FAILURES, Step, Transition

_WORD = re.compile(
    rf"([1-9]\d*)(?::([0-9A-Z]{{5}}|{'|'.join(FAILURES)}))?(\+?)(?:\*([1-9]\d{{0,3}}))?", re.ASCII
)
_MAX_WRITTEN_REPEATS = 6


class ScheduledStep(NamedTuple):
    transition: Transition
    stays_paused: bool = False

    def __str__(self) -> str:
        session, fault = self.transition
        return f"{session + 1}{':' if fault else ''}{fault}{'+' if self.stays_paused else ''}"


@dataclass(frozen=True)
class Schedule:
    steps: tuple[ScheduledStep, ...]

    @classmethod
    def from_steps(cls, steps: Sequence[Step]) -> Self:
        """Write a statement that runs through all its pauses as one step."""
        scheduled, index = [], 0
        while index < len(steps):
            paused, end = steps[index].paused, index + 1
            while paused and end < len(steps) and steps[end].transition == (min(paused), ""):
                paused, end = update_paused(paused, steps[end]), end + 1
            if paused:
                scheduled += [ScheduledStep(each.transition, True) for each in steps[index:end]]
            else:
                scheduled.append(ScheduledStep(steps[index].transition))
            index = end
        return cls(tuple(scheduled))

    @classmethod
    def parse(cls, text: str, session_count: int) -> Self:
        """Raise ValueError unless `text` is a schedule of at most `session_count` sessions."""
        steps = []
        for word in text.split():
            match = _WORD.fullmatch(word)
            if not match or int(match[1]) > session_count:
                raise ValueError(
                    f"An order is like '1 1 2 2 1', with numbers up to {session_count}. "
                    f"This has {word!r}."
                )
            transition = Transition(int(match[1]) - 1, match[2] or "")
            steps += [ScheduledStep(transition, bool(match[3]))] * int(match[4] or 1)
        return cls(tuple(steps))

    def __str__(self) -> str:
        words: list[str] = []
        for word, run in groupby(map(str, self.steps)):
            for batch in batched(run, 9_999, strict=False):
                words += [f"{word}*{len(batch)}"] if len(batch) > _MAX_WRITTEN_REPEATS else batch
        return " ".join(words)


class ReplayScheduler:
    """Runs one schedule, even after a fix has changed the steps.

    A step that is not enabled is postponed until it is, and further steps follow at the end.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.is_exhausted = False
        self._remaining = list(schedule.steps)
        self._stays_paused = False
        self._unfinished: set[int] = set()
        """The sessions whose paused statements are to be run to their end."""

    def choose(self, enabled: Sequence[Transition]) -> SchedulingChoice:
        if self._unfinished:
            return SchedulingChoice(Transition(min(self._unfinished)))
        scheduled = next((step for step in self._remaining if step.transition in enabled), None)
        self._stays_paused = bool(scheduled and scheduled.stays_paused)
        if scheduled is None:
            return SchedulingChoice(min(enabled, key=lambda transition: bool(transition.fault)))
        self._remaining.remove(scheduled)
        return SchedulingChoice(scheduled.transition)

    def observe(self, step: Step, enabled: Sequence[Transition]) -> None:
        if not self._stays_paused:
            paused = update_paused(frozenset(self._unfinished), step)
            self._unfinished = {session for session in paused if Transition(session) in enabled}

    def end_execution(self) -> None:
        self.is_exhausted = True
