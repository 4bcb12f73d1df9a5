"""Gives the variables that the callables read and change their first values before each execution.

That makes the filling of a cache part of the race. What fills a variable may be unable to run
twice, as the import of a module is. Such a variable gets its filled value back, and keeps it.
"""

from collections.abc import Set

from writeskew.explore.application.memory_monitor import MemoryMonitor
from writeskew.explore.application.saved_variables import SavedVariables


class VariableRestorer:
    def __init__(self, monitor: MemoryMonitor) -> None:
        self._monitor = monitor
        self._execution_count = 0
        self._first_changes: set[str] = set()
        """Those that the first execution has changed, and that have not been restored yet."""
        self._filled: dict[str, SavedVariables] = {}
        """The filled value of each such variable, from its restoration until it changes again."""
        self._excluded: set[str] = set()

    @property
    def is_first_execution(self) -> bool:
        return self._execution_count == 1

    def start_execution(self, names: Set[str]) -> None:
        """Restore the variables with those `names`, and update the monitor's baseline."""
        self._execution_count += 1
        if self.is_first_execution:
            self._monitor.save_initial_state()
        self.restore_variables(names)

    def restore_variables(self, names: Set[str]) -> None:
        monitor = self._monitor
        monitor.baseline = monitor.take_snapshot()
        names = monitor.initial.snapshot.find_changes(monitor.baseline) & names - self._excluded
        if not names:
            return
        current = SavedVariables(monitor.baseline, names)
        for name in names:
            monitor.initial.restore_variable(name, current)
        monitor.baseline = monitor.take_snapshot()
        restored = current.snapshot.find_changes(monitor.baseline)
        self._filled |= dict.fromkeys(restored & self._first_changes, current)
        self._first_changes -= restored

    def record_changes(self, names: set[str]) -> None:
        if self.is_first_execution:
            self._first_changes |= names
        for name in names:
            self._filled.pop(name, None)

    def refill_variables(self) -> bool:
        """Put back the values that no call has filled in again. Return whether there are any."""
        filled, self._filled = self._filled, {}
        for name, saved in filled.items():
            saved.restore_variable(name, SavedVariables(self._monitor.take_snapshot(), [name]))
        self._excluded |= filled.keys()
        return bool(filled)
