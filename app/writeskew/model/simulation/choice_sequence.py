"""Enumeration of the orders in which woken waiters can run, with one simulation per order."""

from collections.abc import Iterator
from random import Random

_RECENT_BATCH_COUNT = 3
"""A wrong choice nearly always causes a mismatch within this many batches of choice points."""


class ChoiceSequence:
    """Takes the option in `choices` at each 0-based choice point, and option 0 at all others."""

    def __init__(self, choices: dict[int, int] | None = None) -> None:
        self.choices = choices or {}
        self._choice_points: list[tuple[int, int]] = []
        """The option count and the event index of each choice point so far."""

    def choose(self, option_count: int, event_index: int) -> int:
        self._choice_points.append((option_count, event_index))
        return self.choices.get(len(self._choice_points) - 1, 0)

    def iter_variants(self, max_event_index: int) -> Iterator[ChoiceSequence]:
        """Yield each sequence that differs at one more choice point up to `max_event_index`.

        The latest choice point comes first. Applied recursively from ChoiceSequence(), it yields
        every order once.
        """
        for point_index in range(len(self._choice_points) - 1, max(self.choices, default=-1), -1):
            option_count, event_index = self._choice_points[point_index]
            for option in range(1, option_count if event_index <= max_event_index else 0):
                yield ChoiceSequence({**self.choices, point_index: option})

    def randomize(self, max_event_index: int, random: Random) -> ChoiceSequence:
        """Return a copy that chooses randomly at one recent event index up to `max_event_index`."""
        event_indexes = sorted(
            {
                event_index
                for option_count, event_index in self._choice_points
                if option_count > 1 and event_index <= max_event_index
            }
        )
        chosen_index = random.choice(event_indexes[-_RECENT_BATCH_COUNT:] or [-1])
        earlier_choices = {
            point_index: option
            for point_index, option in self.choices.items()
            if self._choice_points[point_index][1] < chosen_index
        }
        return _RandomizedChoiceSequence(earlier_choices, chosen_index, random)


class _RandomizedChoiceSequence(ChoiceSequence):
    def __init__(self, choices: dict[int, int], chosen_index: int, random: Random) -> None:
        super().__init__(choices)
        self._event_index = chosen_index
        self._random = random

    def choose(self, option_count: int, event_index: int) -> int:
        if event_index == self._event_index:
            self.choices[len(self._choice_points)] = self._random.randrange(option_count)
        return super().choose(option_count, event_index)
