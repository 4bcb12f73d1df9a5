"""The race file export, which starts from the state that decides the verdict of `check`.

A scenario whose limit allows every run is safe under any guard. Exporting it as given would make
the explorer report `safe` for a guard that `check` rejects from a boundary initial state.
"""

from textwrap import wrap

from writeskew.limits import CHECK_BUDGET
from writeskew.model.analysis.budget import WorkBudget
from writeskew.model.analysis.check import list_start_changes
from writeskew.model.analysis.counterexample import build_scheduled_scenario
from writeskew.model.analysis.search_result import FaultKind
from writeskew.model.analysis.verdict import check_guard
from writeskew.model.scenario import Scenario
from writeskew.model.scripting.race_file import build_race_file, validate_race_scenario

_COMMENT_WIDTH = 90


def export_race_file(scenario: Scenario) -> str:
    """Render the initial state with the most severe fault of `scenario`, or else `scenario`."""
    validate_race_scenario(scenario)
    check_result = check_guard(scenario, WorkBudget(CHECK_BUDGET), CHECK_BUDGET)
    for fault in FaultKind:
        if not (start := check_result.find_result_with_fault(fault)):
            continue
        requires_grant = fault is FaultKind.NEVER_GRANTS
        if start.scenario is scenario:
            return build_race_file(scenario, requires_grant)
        # Each run that the counterexample does not need would multiply the explorer's schedules.
        minimal = build_scheduled_scenario(start.scenario, start.bfs_result.faults[fault])
        note = _render_note(start.name, scenario, minimal)
        return note + build_race_file(minimal, requires_grant)
    return build_race_file(scenario)


def _render_note(start_name: str, given: Scenario, used: Scenario) -> str:
    note = f"writeskew check finds this guard's fault {start_name}, so the file starts there."
    for change in list_start_changes(given, used):
        note += " {field} is {used:,} instead of {given:,}.".format_map(change)
    return "".join(f"-- {line}\n" for line in wrap(note, _COMMENT_WIDTH))
