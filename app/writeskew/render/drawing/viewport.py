"""The bounded range of a trace's actors and events that one drawing shows."""

from bisect import bisect_left
from typing import NamedTuple

from writeskew.trace.events import Actor, Event, Trace


class Lane(NamedTuple):
    actor: Actor
    seqs: list[int]
    """Of all its unfolded events."""
    events: list[Event]
    """Those in the viewport, and the nearest on either side, so that spans reach the edges."""


class Viewport(NamedTuple):
    trace: Trace
    lanes: dict[int, Lane]
    events: list[Event]
    """The events of the lanes that fit."""

    @property
    def omissions(self) -> list[str]:
        """A sentence for each part of the trace that is not shown."""
        trace, notes = self.trace, []
        lane_count = len(self.lanes) - len(trace.background_actors)
        actor_count = len(trace.actors) - len(trace.background_actors)
        if lane_count < actor_count:
            note = f"Showing {lane_count} of {actor_count:,} {trace.actor_noun}."
            notes.append(f"{note} The count includes all." if trace.counter else note)
        if len(self.events) < sum(len(lane.seqs) for lane in self.lanes.values()):
            first_seq, last_seq = self.events[0].seq, self.events[-1].seq
            notes.append(f"Showing events {first_seq:,} to {last_seq:,} of {len(trace.events):,}.")
        if trace.folded_seqs:
            notes.append(f"{len(trace.folded_seqs):,} steps outside the conflict are not drawn.")
        return notes


def select_viewport(trace: Trace, at: int | None, max_lanes: int, max_events: int) -> Viewport:
    """Return the viewport around event `at`, or else the first violation, or else the start."""
    event_actors = trace.event_actors or [event.actor for event in trace.events]
    focus_seq = min(at or next(iter(trace.violation_seqs), 1), len(event_actors))
    # The actors that caused a violation are shown however far apart they are.
    actors = set(trace.background_actors)
    if trace.cause and not at:
        actors |= {event_actors[trace.cause.start - 1], event_actors[trace.cause.end - 1]}
    # A background actor has no neighbours, so its events take those of the previous other actor.
    earlier_actors = (event_actors[index] for index in reversed(range(focus_seq)))
    focus_actor = next(
        (actor for actor in earlier_actors if actor not in trace.background_actors), None
    )
    candidates = [actor for actor in trace.actors if actor not in trace.background_actors]
    focus_index = 0 if focus_actor is None else candidates.index(focus_actor)
    actors.update(_slice_centered(candidates, focus_index, max_lanes))

    seqs = [
        seq
        for seq, actor in enumerate(event_actors, 1)
        if actor in actors and seq not in trace.folded_seqs
    ]
    visible_seqs = _slice_centered(seqs, bisect_left(seqs, focus_seq), max_events)
    seqs_by_actor: dict[int, list[int]] = {actor: [] for actor in trace.actors if actor in actors}
    for seq in seqs:
        seqs_by_actor[event_actors[seq - 1]].append(seq)
    lanes = {
        actor: _build_lane(trace, actor, actor_seqs, visible_seqs)
        for actor, actor_seqs in seqs_by_actor.items()
    }
    return Viewport(trace, lanes, [trace.events[seq - 1] for seq in visible_seqs])


def _build_lane(trace: Trace, actor: int, seqs: list[int], visible_seqs: list[int]) -> Lane:
    start, end = 0, len(seqs)
    if visible_seqs:
        start = max(0, bisect_left(seqs, visible_seqs[0]) - 1)
        end = bisect_left(seqs, visible_seqs[-1] + 1) + 1
    return Lane(trace.actors[actor], seqs, [trace.events[seq - 1] for seq in seqs[start:end]])


def _slice_centered(items: list[int], center_index: int, size: int) -> list[int]:
    start = max(0, min(center_index - size // 2, len(items) - size))
    return items[start : start + size]
