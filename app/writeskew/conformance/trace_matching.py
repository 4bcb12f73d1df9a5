"""A search for a simulation that makes the same nondeterministic choices as the server.

Waiters race after a committed UPDATE and on a unique key. The model lists the woken waiters, and
the search looks for choices among them that reproduce the server's events. Only the model's own
choices are allowed, so any other server behavior is still a mismatch.
"""

from collections.abc import Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Any, NamedTuple

from writeskew.conformance.tolerances import DelayedSireadDatabase, ReplayedTimers
from writeskew.limits import MAX_EVENTS
from writeskew.model.simulation.choice_sequence import ChoiceSequence
from writeskew.model.simulation.event_loop import EventLoop, Simulation
from writeskew.model.simulation.events import EventLog, EventRecord
from writeskew.model.simulation.state_machine import WORK_PER_EVENT
from writeskew.model.simulation.timers import LockTimers
from writeskew.model.simulation.workload import ScenarioWorkload

MAX_ITERATIONS = 2_000
"""The limit for each of the two searches."""


def match_trace(real: Simulation, copies_timers: bool = False) -> tuple[Simulation, int | None]:
    """Return the simulation closest to `real`, and the index of its first mismatch or None."""
    matcher = _TraceMatcher(real, copies_timers)
    for _ in range(MAX_ITERATIONS):
        if matcher.has_match or not matcher.try_next_variant():
            break
        if not matcher.has_match:
            matcher.try_random_variant()
    return (
        matcher.closest.model,
        None if matcher.has_match else matcher.closest.matching_event_count,
    )


class _MatchAttempt(NamedTuple):
    choices: ChoiceSequence
    """Makes and records the model's choices."""
    model: Simulation
    matching_event_count: int
    """The length of the common prefix with the server's events."""


class _TraceMatcher:
    """Alternates a systematic and a random search, which share the closest attempt."""

    def __init__(self, real: Simulation, copies_timers: bool) -> None:
        self._real = real
        self._copies_timers = copies_timers
        self._real_events = [_normalize_event(event) for event in real.events]
        self._random = Random(0)
        self._pending_variants: list[tuple[int, int, int, Iterator[ChoiceSequence]]] = []
        """A heap of variants, ordered by longest common prefix and then by fewest changes."""
        self._tie_breaks = count()
        self.closest = self._simulate(ChoiceSequence())
        self._queue_variants(self.closest)

    @property
    def has_match(self) -> bool:
        return (
            self.closest.matching_event_count
            == len(self._real_events)
            == len(self.closest.model.events)
        )

    def try_next_variant(self) -> bool:
        """Run one step of the systematic search. Return False once every order has been tried."""
        while self._pending_variants:
            if choices := next(self._pending_variants[0][-1], None):
                attempt = self._simulate(choices)
                self._update_closest(attempt)
                self._queue_variants(attempt)
                return True
            heappop(self._pending_variants)
        return False

    def try_random_variant(self) -> None:
        """Run one step of the random search.

        Concurrent statements can need many changes at once.
        """
        attempt = self._simulate(
            self.closest.choices.randomize(self.closest.matching_event_count, self._random)
        )
        if self._update_closest(attempt):
            self._queue_variants(attempt)

    def _simulate(self, choices: ChoiceSequence) -> _MatchAttempt:
        model = _GuidedSimulation(self._real, choices, self._copies_timers).event_loop.run()
        matching_event_count = 0
        for model_event, server_event in zip(model.events, self._real_events, strict=False):
            if _normalize_event(model_event) != server_event:
                break
            matching_event_count += 1
        return _MatchAttempt(choices, model, matching_event_count)

    def _update_closest(self, attempt: _MatchAttempt) -> bool:
        is_closest = attempt.matching_event_count > self.closest.matching_event_count
        if is_closest:
            self.closest = attempt
        return is_closest

    def _queue_variants(self, attempt: _MatchAttempt) -> None:
        rank = (-attempt.matching_event_count, len(attempt.choices.choices), next(self._tie_breaks))
        heappush(
            self._pending_variants,
            (*rank, attempt.choices.iter_variants(attempt.matching_event_count)),
        )


def _normalize_event(event: EventRecord) -> tuple[Any, ...]:
    at_ms, number, action, value = event
    if action == "wait":
        return at_ms, number, action
    return at_ms, number, action if isinstance(action, str) else action.step, value


def _rank_waiters(events: EventLog, start: int, waiters: set[int]) -> dict[int, tuple[int, ...]]:
    """Return a sort key for each of `waiters` that puts the server's most likely winner first.

    That is a waiter whose wait ended early and successfully. Waiters that timed out are last.
    """
    ranks: dict[int, tuple[int, ...]] = {}
    for index in range(start, len(events)):
        at_ms, number, action, _ = events[index]
        if action == "resume" and number in waiters and number not in ranks:
            _, _, next_action, value = events[index + 1]
            if value == "lock_timeout":
                # Timers restart at the head of a queue, so the last to time out was nearest to it.
                ranks[number] = (1, -at_ms)
            else:
                ranks[number] = (0, at_ms, next_action == "error" or not value, index)
            if len(ranks) == len(waiters):
                break
    return ranks


class _GuidedSimulation:
    """One simulation directed by `choices`. Option 0 is always the most likely choice."""

    def __init__(self, real: Simulation, choices: ChoiceSequence, copies_timers: bool) -> None:
        self._real_events = real.events
        self._choices = choices
        self._last_chosen = 0
        """The waiter that was chosen last."""
        self._contended_customers: set[int] = set()
        """The customers on whose rows waiters have raced."""
        workload, work = ScenarioWorkload(real.scenario), MAX_EVENTS * WORK_PER_EVENT
        self._db = DelayedSireadDatabase(workload.create_database(work).data, work)
        timers = (
            partial(ReplayedTimers, real.events, self._contended_customers)
            if copies_timers
            else LockTimers
        )
        self.event_loop = EventLoop(workload, self._db, self._choose, timers)

    def _choose(self, waiters: Iterator[int]) -> int | None:
        db, event_count = self._db, len(self.event_loop.events)
        db.set_siread_visibility(is_visible=False)
        options = list(waiters)
        if len(options) > 1:
            self._contended_customers.update(db.sessions[number].customer for number in options)
            ranks = _rank_waiters(self._real_events, event_count, set(options))
            # A waiter that has just yielded most likely continued without a context switch.
            options.sort(key=lambda option: (option != self._last_chosen, ranks.get(option, ())))
        if not options:
            return None
        self._last_chosen = options[self._choices.choose(len(options), event_count)]
        if db.delayed_targets and db.sessions[self._last_chosen].snapshot_commit_seq is not None:
            db.set_siread_visibility(is_visible=self._choices.choose(2, event_count) == 1)
        return self._last_chosen
