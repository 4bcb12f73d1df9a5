"""Depth-first search over schedules, each replayed from the start.

Only the nodes on the path of the current schedule are kept, so memory does not grow with the number
of executions. This class explores every schedule. A subclass reduces that by filling the backtrack
sets only with the transitions that it finds necessary.

When a step wakes several waiters, the server chooses which goes first, so one transition may lead
to several children. The transition is done once any one child is. Each other wake-up order is also
reached by a schedule in which the loser is still paused before its lock.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from writeskew.explore.search.scheduler import SchedulingChoice
from writeskew.explore.search.transition_system import Step, Transition, TransitionSystem


@dataclass(slots=True, eq=False)
class SearchNode:
    """A state on the current path."""

    step: Step | None
    """The step that led here. None at the root."""
    enabled: list[Transition] = field(default_factory=list)
    """Those that this search may choose, the default first."""
    backtrack_set: set[Transition] = field(default_factory=set)
    done: set[Transition] = field(default_factory=set)
    current: Transition | None = None
    children: dict[Step, SearchNode] = field(default_factory=dict)
    """Where `current` has led."""
    happens_before: int = 0
    """A bit for the depth of each node whose step happens before this node's step."""
    data: Any = None
    """The subclass's own."""

    def iter_replayed_steps(self) -> Iterator[Step]:
        """Yield the steps from here to the next backtrack point, while they have one outcome."""
        node = self
        while len(node.children) == 1:
            ((step, node),) = node.children.items()
            yield step

    def add_session(self, session: int) -> None:
        """Add the next step of `session` to the backtrack set, with each fault in its place."""
        self.backtrack_set.update(each for each in self.enabled if each.session == session)


class DepthFirstScheduler:
    def __init__(self, system: TransitionSystem[Any]) -> None:
        self.is_exhausted = False
        self._system = system
        self._path: list[SearchNode] = []

    def choose(self, enabled: Sequence[Transition]) -> SchedulingChoice | None:
        if not self._path:
            self._path.append(SearchNode(None))
            self._open_node(enabled)
        node = self._path[-1]
        return (
            SchedulingChoice(node.current, node.children, node.iter_replayed_steps())
            if node.current
            else None
        )

    def observe(self, step: Step, enabled: Sequence[Transition]) -> None:
        children = self._path[-1].children
        if step in children:
            self._path.append(children[step])
        else:
            self._path.append(children.setdefault(step, SearchNode(step)))
            self._open_node(enabled)

    def end_execution(self) -> None:
        while self._path and not self._path[-1].current:
            self._close_node(self._path.pop())
            if self._path:
                parent = self._path[-1]
                assert parent.current
                self._close_transition(parent)
                parent.done.add(parent.current)
                parent.children = {}
                parent.current = next(self._iter_pending(parent), None)
        self.is_exhausted = not self._path
        del self._path[1:]

    def _open_node(self, enabled: Sequence[Transition]) -> None:
        node = self._path[-1]
        previous_session = node.step.transition.session if node.step else None
        node.enabled = sorted(
            enabled, key=lambda each: (bool(each.fault), each.session != previous_session)
        )
        self._expand_node(node)
        node.current = next(self._iter_pending(node), None)

    def _iter_races(self) -> Iterator[int]:
        """Place the last step in the happens-before order. Yield the depths of its races.

        Two steps of different sessions race if they are dependent and no other step orders them.
        """
        node = self._path[-1]
        step = node.step
        assert step
        depth = len(self._path) - 1
        # The next earlier step that is not yet known to happen before it. The root has no step.
        while (depth := (~node.happens_before & (1 << depth) - 1).bit_length() - 1) > 0:
            earlier = self._path[depth]
            assert earlier.step
            if are_ordered(self._system, earlier.step, step):
                if step.transition.session not in earlier.step.sessions:
                    yield depth
                node.happens_before |= earlier.happens_before | 1 << depth

    def _iter_pending(self, node: SearchNode) -> Iterator[Transition]:
        return (t for t in node.enabled if t in node.backtrack_set and t not in node.done)

    def _expand_node(self, node: SearchNode) -> None:
        """Fill the backtrack set of `node`, which has just been appended to the path."""
        node.backtrack_set.update(node.enabled)

    def _close_transition(self, node: SearchNode) -> None:
        """Take note that all that follows the current transition of `node` has been explored."""

    def _close_node(self, node: SearchNode) -> None:
        """Take note that all that follows `node` has been explored."""


def seed_backtrack_set(node: SearchNode) -> None:
    """Add the default session of `node`, and every transition that ends a wait.

    A wake-up disables the latter, so no later step could show that they are needed.
    """
    candidates = [each for each in node.enabled if each not in node.done]
    node.backtrack_set.update(each for each in candidates if each.ends_wait)
    # A session whose own step is done may have only faults left, which stand for no other session.
    for transition in candidates:
        node.add_session(transition.session)
        if not transition.fault:
            break


def are_ordered(system: TransitionSystem[Any], first: Step, second: Step) -> bool:
    """Return whether two steps share a session or are dependent."""
    return not first.sessions.isdisjoint(second.sessions) or system.are_dependent(first, second)
