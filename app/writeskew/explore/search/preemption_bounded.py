"""Every schedule with at most a given number of preemptions (Musuvathi and Qadeer, 2007).

A preemption is tried only before a step that races with a later step of another session. Before
any other step it would give a schedule that is equivalent to one that preempts after that step.
For the same reason, a free choice of session branches only if the chosen run has such a race.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from writeskew.explore.search.dfs import DepthFirstScheduler, SearchNode, seed_backtrack_set
from writeskew.explore.search.scheduler import is_preemption, update_paused
from writeskew.explore.search.symmetry import CausalHistories
from writeskew.explore.search.transition_system import FAILURES, Step, TransitionSystem


class SearchBounds(NamedTuple):
    preemptions: int
    sessions: int | None = None
    """How many sessions race. The others start only after those have ended, one after another."""
    allows_failures: bool = True
    divides_statements: bool = True
    """Otherwise a paused statement always goes on. That covers no bound, and serves shrinking."""


@dataclass(slots=True)
class _BoundState:
    histories: CausalHistories
    preemption_count: int = 0
    last_free_choice: SearchNode | None = None
    """The nearest earlier node at which the previous session could not go on."""
    last_boundary: SearchNode | None = None
    """The nearest earlier node at which no statement was paused."""
    paused: frozenset[int] = frozenset()
    is_free_choice: bool = True
    is_at_bound: bool = False


class PreemptionBoundedScheduler(DepthFirstScheduler):
    def __init__(
        self, system: TransitionSystem[Any], bounds: SearchBounds, *, uses_symmetry: bool = True
    ) -> None:
        super().__init__(system)
        self.has_pruned = False
        """The bound on preemptions or on sessions has excluded a schedule."""
        self.has_skipped_failures = False
        self._bounds = bounds
        self._uses_symmetry = uses_symmetry

    def _expand_node(self, node: SearchNode) -> None:
        if node.step is None:
            node.data = _BoundState(CausalHistories.from_classes(self._system.symmetry_classes))
        else:
            node.data = self._analyze_step(node, node.step)
        self._apply_bounds(node)
        seed_backtrack_set(node)

    def _analyze_step(self, node: SearchNode, step: Step) -> _BoundState:
        mover = step.transition.session
        for depth in self._iter_races():
            self._branch(self._path[depth - 1])
            self._branch(self._path[depth].data.last_free_choice)
        parent = self._path[-2]
        data: _BoundState = parent.data
        previous_session = parent.step.transition.session if parent.step else None
        preempts = is_preemption(step.transition, previous_session, parent.enabled)
        return _BoundState(
            data.histories.extend(step),
            data.preemption_count + preempts,
            last_free_choice=parent if data.is_free_choice or preempts else data.last_free_choice,
            last_boundary=data.last_boundary if data.paused else parent,
            paused=update_paused(data.paused, step),
            is_free_choice=(mover, "") not in node.enabled,
        )

    def _branch(self, node: SearchNode) -> None:
        if node.data.paused and not self._bounds.divides_statements:
            node = node.data.last_boundary
        node.backtrack_set.update(node.enabled)
        self.has_pruned |= node.data.is_at_bound

    def _apply_bounds(self, node: SearchNode) -> None:
        data: _BoundState = node.data
        bounds, enabled, started = self._bounds, node.enabled, data.histories.started
        if self._uses_symmetry:
            enabled = data.histories.drop_unstarted_copies(enabled)
        if not bounds.allows_failures:
            self.has_skipped_failures |= any(each.fault in FAILURES for each in enabled)
            enabled = [each for each in enabled if each.fault not in FAILURES]
        if data.paused and not bounds.divides_statements:
            enabled = [each for each in enabled if each == (min(data.paused), "")] or enabled
        allowed = enabled
        if bounds.sessions is not None and len(started) >= bounds.sessions:
            allowed = [each for each in allowed if each.session in started] or allowed[:1]
        if node.step and data.preemption_count == bounds.preemptions:
            previous_session = node.step.transition.session
            allowed = [t for t in allowed if not is_preemption(t, previous_session, enabled)]
        node.enabled, data.is_at_bound = allowed, allowed != enabled
