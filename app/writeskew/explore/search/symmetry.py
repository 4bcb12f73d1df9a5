"""Symmetry reduction: which sessions are interchangeable in some state.

A session's causal history is its symmetry class, its own steps, and the steps of others that happen
before those. Two copies that have both only read a table have equal histories, whichever read
first. Whatever can follow if one goes next can then follow, mirrored, if the other does.
"""

from collections.abc import Hashable, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple, Self

from writeskew.explore.search.transition_system import Step, Transition


class CausalHistories(NamedTuple):
    digests: tuple[bytes, ...]
    """One for each session."""
    started: frozenset[int] = frozenset()

    @classmethod
    def from_classes(cls, classes: Sequence[Hashable]) -> Self:
        return cls(tuple(compute_digest(classes.index(each)) for each in classes))

    def extend(self, step: Step, predecessors: Iterable[bytes] = ()) -> CausalHistories:
        """Add `step`, which directly follows the steps whose histories are `predecessors`."""
        mover, fault = step.transition
        cause = (self.digests[mover], fault, sorted(predecessors))
        digests = tuple(
            compute_digest((digest, cause, session == mover, session in step.blocked))
            if session in step.sessions
            else digest
            for session, digest in enumerate(self.digests)
        )
        return CausalHistories(digests, self.started | step.sessions)

    def find_representative(self, session: int) -> int:
        """Return the first session that has the history of `session`."""
        return self.digests.index(self.digests[session])

    def drop_unstarted_copies(self, transitions: Iterable[Transition]) -> list[Transition]:
        """Of the sessions of one class that have not started, keep only the first."""
        return [
            each
            for each in transitions
            if each.session in self.started
            or self.find_representative(each.session) == each.session
        ]


def compute_digest(value: object) -> bytes:
    """Return a short hash that is equal only for values with the same `repr`."""
    return blake2b(repr(value).encode(), digest_size=16).digest()
