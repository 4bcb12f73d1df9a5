"""The one schedule in which the sessions take their steps in turn."""

from collections.abc import Sequence

from writeskew.explore.search.scheduler import SchedulingChoice
from writeskew.explore.search.transition_system import Step, Transition


class RoundRobinScheduler:
    def __init__(self) -> None:
        self.is_exhausted = False
        self._previous_session = -1

    def choose(self, enabled: Sequence[Transition]) -> SchedulingChoice:
        candidates = [each for each in enabled if not each.fault] or enabled
        following = [each for each in candidates if each.session > self._previous_session]
        return SchedulingChoice(min(following or candidates))

    def observe(self, step: Step, enabled: Sequence[Transition]) -> None:
        self._previous_session = step.transition.session

    def end_execution(self) -> None:
        self.is_exhausted = True
