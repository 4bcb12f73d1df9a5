"""The sessions and rules of a race file, connected to a database in which its set-up has run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from writeskew.errors import Mistake
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.race_file.parser import RaceFile, RuleScript
from writeskew.explore.race_file.psql_interpreter import PsqlInterpreter, iter_source_statements
from writeskew.explore.race_file.script_runner import ScriptProgram
from writeskew.explore.race_file.setup import Setup
from writeskew.explore.runtime.environment import Environment
from writeskew.explore.runtime.explorer import Explorer
from writeskew.explore.runtime.rules import Rule
from writeskew.trace.exploration_result import ExplorationResult, UnexecutedStatement


class LoadedRace(NamedTuple):
    """A race file whose set-up has run."""

    explorer: Explorer
    programs: Sequence[ScriptProgram]
    setup: Setup

    def build_result(self) -> ExplorationResult:
        result = self.explorer.build_result()
        unexecuted = [] if result.stop else list(_iter_unexecuted_statements(self.programs))
        return replace(result, unexecuted_statements=unexecuted)


def create_explorer(race: RaceFile, setup: Setup, environment: Environment) -> LoadedRace:
    """Connect the sessions of `race` to `environment`, in which `setup` has run."""
    programs = [
        ScriptProgram(script, copy_number, setup.variables, environment)
        for script in race.sessions
        for copy_number in range(1, script.copies + 1)
    ]
    explorer = Explorer(environment, programs, [_create_rule(each, setup) for each in race.rules])
    _profile_statements(race, environment.workload)
    return LoadedRace(explorer, programs, setup)


def _profile_statements(race: RaceFile, workload: Workload) -> None:
    """Profile the statements of `race` that have no variables, to avoid a search restart."""
    for script in race.sessions:
        for statement in iter_source_statements(script.tokens):
            if statement.literal_prefix_length is None:
                workload.get_profile(statement.sql)


def _create_rule(script: RuleScript, setup: Setup) -> Rule:
    queries = list(PsqlInterpreter(script.tokens, setup.variables).iter_statements())
    if len(queries) != 1:
        cause = f"A @{script.kind} is one query, and this comes to {len(queries)}."
        raise Mistake(script.location, cause)
    return Rule(script.kind, queries[0].sql, script.title, queries[0].location)


def _iter_unexecuted_statements(programs: Sequence[ScriptProgram]) -> Iterator[UnexecutedStatement]:
    for script in {program.script.name: program.script for program in programs}.values():
        executed = set().union(
            *(each.executed_tokens for each in programs if each.script is script)
        )
        for statement in iter_source_statements(script.tokens):
            if statement.first_token not in executed:
                yield UnexecutedStatement(statement.location, statement.sql)
