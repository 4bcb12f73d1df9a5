"""The verdict of a search over all schedules, by either engine."""

from enum import StrEnum


class Verdict(StrEnum):
    SAFE = "safe"
    """Every schedule was covered, and none has a violation or a failure."""
    UNSAFE = "unsafe"
    """Some schedule violates a rule."""
    FAILS = "fails"
    """No schedule that was run violates a rule, but one fails, as in a deadlock."""
    INCONCLUSIVE = "inconclusive"
    """The search ended before it had covered every schedule."""
    BOUNDED = "bounded"
    """No schedule within the requested preemption bound has a violation. Others were not run."""

    @property
    def exit_code(self) -> int:
        return {Verdict.SAFE: 0, Verdict.BOUNDED: 0, Verdict.INCONCLUSIVE: 2}.get(self, 1)
