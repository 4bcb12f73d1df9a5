"""Source-set dynamic partial-order reduction (Abdulla, Aronis, Jonsson and Sagonas, 2014).

For each race between two steps, the search adds a backtrack point before the first, so that a
schedule with the two reversed is explored:

    A: read x ── write y ── commit ─╮ race
    B:                              ╰─ read y        so B is added to the node before A's commit

A sleep set holds the transitions that an earlier branch has covered. One stays asleep until a step
that is dependent on it is executed.

Symmetry and the state cache cut off subtrees, and with them the races that those would report to
their ancestors. So they apply only on a saturated path, where every backtrack set is full.

A session whose next step is a redundant wait counts as disabled. The step's races are reversed, the
execution ends there, and the step sleeps until the lock's release. That would hide a wait that ends
in an error or never, so at the first sign of one the search starts again with every wait.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from writeskew.explore.search.dfs import (
    DepthFirstScheduler,
    SearchNode,
    are_ordered,
    seed_backtrack_set,
)
from writeskew.explore.search.preemption_depth import is_shallow
from writeskew.explore.search.symmetry import CausalHistories
from writeskew.explore.search.transition_system import Step, Transition, TransitionSystem

MAX_CACHED_STATES = 50_000
"""A state that is not cached costs only time."""
MAX_SATURATION_COST = 3


@dataclass(slots=True)
class _DporState:
    histories: CausalHistories
    sleep_set: dict[Transition, Step] = field(default_factory=dict)
    is_cacheable: bool = False
    has_progress: bool = False
    """A step that is no fault and no pruned wait has been explored from here."""


class DporScheduler(DepthFirstScheduler):
    def __init__(self, system: TransitionSystem[Any]) -> None:
        super().__init__(system)
        self.is_shallow = True
        """No execution so far has needed a failure, or more than one preemption."""
        self._cached_states: set[bytes] = set()
        self._prunes_waits = True
        self._has_pruned_wait = False

    def end_execution(self) -> None:
        self.is_shallow = self.is_shallow and is_shallow(self._path)
        super().end_execution()
        if self._has_pruned_wait and not self._prunes_waits:
            self._path, self._cached_states = [], set()
            self.is_exhausted = self._has_pruned_wait = False

    def _expand_node(self, node: SearchNode) -> None:
        if node.step is None:
            data = _DporState(CausalHistories.from_classes(self._system.symmetry_classes))
        else:
            data = self._analyze_step(node.step)
        node.data = data
        node.enabled = data.histories.drop_unstarted_copies(node.enabled)
        node.done.update(data.sleep_set)
        self._prunes_waits &= not any(each.ends_wait for each in node.enabled)
        if node.step and self._is_pruned(node.step):
            self._has_pruned_wait = True
            return
        self._check_for_endless_wait(node)
        state = node.step and node.step.state
        if state in self._cached_states and _saturate_if_cheap(self._path[:-1]):
            return
        data.is_cacheable = not data.sleep_set
        seed_backtrack_set(node)

    def _iter_pending(self, node: SearchNode) -> Iterator[Transition]:
        find_representative = node.data.histories.find_representative
        explored = node.done - self._find_disabled(node)
        covered = {(find_representative(session), fault) for session, fault in explored}
        mirrors = {t for t in node.enabled if (find_representative(t.session), t.fault) in covered}
        if not (mirrors & node.backtrack_set - node.done and _saturate_if_cheap(self._path)):
            mirrors = set()
        return (each for each in super()._iter_pending(node) if each not in mirrors)

    def _close_transition(self, node: SearchNode) -> None:
        step, *other_outcomes = node.children
        if not other_outcomes:
            node.data.sleep_set[step.transition] = step
        if not self._is_pruned(step):
            node.data.has_progress |= not step.transition.fault
            return
        self._check_for_endless_wait(node)
        node.done.add(step.transition)
        if not node.data.has_progress and all(t.fault for t in node.backtrack_set - node.done):
            seed_backtrack_set(node)

    def _close_node(self, node: SearchNode) -> None:
        state = node.step and node.step.state
        if state and node.data.is_cacheable and len(self._cached_states) < MAX_CACHED_STATES:
            self._cached_states.add(state)

    def _is_pruned(self, step: Step) -> bool:
        return self._prunes_waits and step.is_redundant_wait

    def _find_disabled(self, node: SearchNode) -> set[Transition]:
        return {each for each, step in node.data.sleep_set.items() if self._is_pruned(step)}

    def _check_for_endless_wait(self, node: SearchNode) -> None:
        disabled = self._find_disabled(node)
        if disabled and all(each.fault or each in disabled for each in node.enabled):
            self._prunes_waits = False

    def _analyze_step(self, step: Step) -> _DporState:
        path, predecessors = self._path, []
        for depth in self._iter_races():
            self._reverse_race(depth)
            earlier = path[depth]
            assert earlier.step
            predecessors.append(earlier.data.histories.digests[earlier.step.transition.session])
        parent: _DporState = path[-2].data
        sleep_set = {
            transition: sleeping_step
            for transition, sleeping_step in parent.sleep_set.items()
            if not are_ordered(self._system, sleeping_step, step)
        }
        return _DporState(parent.histories.extend(step, predecessors), sleep_set)

    def _reverse_race(self, depth: int) -> None:
        """Make the node before `depth` explore a schedule in which the last step precedes its step.

        That schedule consists of the later steps that do not happen after the one at `depth`, and
        then the last step. Its initials are the transitions that could come first in it.
        """
        initials = [
            later.step.transition
            for later in reversed(self._path[depth + 1 :])
            if later.step and not later.happens_before >> depth
        ]
        node = self._path[depth - 1]
        histories: CausalHistories = node.data.histories
        candidates = [
            initial
            if initial.session in histories.started
            else initial._replace(session=histories.find_representative(initial.session))
            for initial in initials
        ]
        candidates = [each for each in candidates if each in node.enabled]
        if not candidates:
            node.backtrack_set.update(node.enabled)
        elif not any(each in node.backtrack_set or each in node.done for each in candidates):
            node.add_session(candidates[0].session)


def _saturate_if_cheap(path: Sequence[SearchNode]) -> bool:
    """Fill every backtrack set of `path`, unless that adds many transitions. Return if it did."""
    missing = (
        t
        for node in path
        for t in node.enabled
        if t not in node.backtrack_set and t not in node.done
    )
    if len(list(islice(missing, MAX_SATURATION_COST + 1))) > MAX_SATURATION_COST:
        return False
    for node in path:
        node.backtrack_set.update(node.enabled)
    return True
