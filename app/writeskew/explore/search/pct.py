"""Probabilistic concurrency testing (Burckhardt, Kothari, Musuvathi and Nagarakatte, 2010).

The enabled session with the highest random priority runs. At a few random steps, the running
session drops to the lowest priority. The generator is seeded, so a search can be repeated.
"""

from collections.abc import Sequence
from random import Random

from writeskew.explore.search.scheduler import SchedulingChoice
from writeskew.explore.search.transition_system import Step, Transition

MAX_CHANGE_POINTS = 4


class PctScheduler:
    is_exhausted = False

    def __init__(self, session_count: int, step_count: int, seed: int = 0) -> None:
        """`step_count` estimates the length of an execution."""
        self._random = Random(seed)
        self._priorities = list(range(session_count))
        """The sessions, highest priority first."""
        self._step_count = max(step_count, 1)
        self.end_execution()

    def choose(self, enabled: Sequence[Transition]) -> SchedulingChoice:
        is_change_point = self._depth in self._change_points
        candidates = [each for each in enabled if is_change_point or not each.fault] or enabled
        session = min((each.session for each in candidates), key=self._priorities.index)
        if is_change_point:
            self._priorities.remove(session)
            self._priorities.append(session)
        return SchedulingChoice(
            self._random.choice([t for t in candidates if t.session == session])
        )

    def observe(self, step: Step, enabled: Sequence[Transition]) -> None:
        self._depth += 1

    def end_execution(self) -> None:
        self._depth = 0
        self._random.shuffle(self._priorities)
        count = self._random.randint(2, MAX_CHANGE_POINTS)
        self._change_points = {self._random.randrange(self._step_count) for _ in range(count)}
