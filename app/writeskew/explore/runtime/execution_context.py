"""What the sessions of one execution share."""

from collections.abc import Callable, Sequence

from writeskew.explore.dependence.activity import Activity
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.runtime.program import (
    Backend,
)


class ExecutionContext:
    def __init__(
        self,
        workload: Workload,
        timeout_resets: Sequence[str],
        read_clock: Callable[[], str],
        *,
        shifts_clock: bool,
        can_restore_schema: bool,
    ) -> None:
        self.workload = workload
        self.timeout_resets = timeout_resets
        self.read_clock = read_clock
        self.shifts_clock = shifts_clock
        self.can_restore_schema = can_restore_schema
        self.activity = Activity()
        """Of the current step."""
        self.owners: dict[Backend, int] = {}
        """The session that has used each backend last."""

    def find_backends(self, index: int) -> list[Backend]:
        """Return those that the session with that `index` has used last."""
        return [each for each, owner in self.owners.items() if owner == index]
