"""The report of one race file, for the command, the service and the pytest plugin."""

from dataclasses import replace

from writeskew.explore.race_file.parser import RaceFile
from writeskew.trace.exploration_report import ExplorationReport
from writeskew.trace.exploration_result import ExplorationResult
from writeskew.trace.sqlstates import UNIQUE_VIOLATION

_ALLOW_ADVICE = (
    f"If that is a refusal that you expect, add allow={UNIQUE_VIOLATION} to its @session line."
)


def create_file_report(race: RaceFile, result: ExplorationResult) -> ExplorationReport:
    """Return `result` with the name and `@expect` of `race`, and with advice on its syntax."""
    counterexample = result.counterexample
    error = counterexample and counterexample.failure and counterexample.failure.result
    if counterexample and error and error.sqlstate == UNIQUE_VIOLATION:
        result = replace(result, counterexample=replace(counterexample, advice=_ALLOW_ADVICE))
    return ExplorationReport(result, race.name, race.expect)
