"""Resolution of a scenario's defaults and overrides into runs with programs and start times."""

from collections.abc import Callable, Iterator
from random import Random

from writeskew.model.engine.database import ModelDatabase
from writeskew.model.guards import tables
from writeskew.model.guards.catalog import NO_GUARD, resolve_guard
from writeskew.model.guards.program import GuardProgram, build_context, compile_program
from writeskew.model.guards.statement import CompileContext
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import RunSpec, Scenario
from writeskew.model.simulation.run import BEGIN, Run


class ScenarioWorkload:
    """The runs of a scenario. `adapt` lets a replay route each program to a real server."""

    def __init__(
        self,
        scenario: Scenario,
        single_step: bool = False,
        adapt: Callable[[GuardProgram], GuardProgram] = lambda program: program,
    ) -> None:
        self.scenario = scenario
        specs = () if isinstance(scenario.runs, int) else scenario.runs
        choices = dict.fromkeys((spec.guard, spec.isolation) for spec in specs) or [(None, None)]
        guards = {
            (run_guard, isolation): resolve_guard(run_guard or scenario.guard, scenario.scenario)
            for run_guard, isolation in choices
        }
        self.context = _build_scenario_context(scenario, tuple(guards.values()), single_step)
        self._programs = {
            (run_guard, isolation): adapt(
                compile_program(
                    guard, isolation or scenario.isolation or guard.isolation, self.context
                )
            )
            for (run_guard, isolation), guard in guards.items()
        }
        self.programs = list(self._programs.values())
        self.customer_count = scenario.customer_count

        self.runs = self._create_listed_runs(specs) if specs else self._create_uniform_runs()
        if scenario.jitter_ms:
            self._add_jitter()
        if scenario.idempotency_key == "stable":
            for run in self.runs:
                run.key = run.number

        self.max_dispatches = scenario.max_dispatches
        self.back_office = self._create_back_office_run(adapt) if scenario.back_office else None
        self.all_runs = [*self.runs, self.back_office] if self.back_office else self.runs

    @property
    def can_deadlock(self) -> bool:
        return any(program.lock_count > 1 for program in self.programs)

    def create_database(self, work: int) -> ModelDatabase:
        initial_counters = tables.build_initial_counters(
            self.scenario.initial_count, self.scenario.initial_version
        )
        return ModelDatabase(
            dict.fromkeys(range(1, self.customer_count + 1), initial_counters), work
        )

    def create_redispatch(self, run: Run) -> Run | None:
        """Return the dispatch that follows `run`, or None if `max_dispatches` is reached."""
        number = run.number + len(self.runs)
        if number > self.max_dispatches * len(self.runs):
            return None
        redispatch = Run(
            number, run.customer, request=run.request, channel=run.channel, key=run.key
        )
        redispatch.program = run.program
        redispatch.start_ms, redispatch.think_ms, redispatch.write_ms = (
            run.start_ms,
            run.think_ms,
            run.write_ms,
        )
        return redispatch

    def iter_dispatches(self, run: Run) -> Iterator[Run]:
        """Yield `run`, and then each re-dispatch of it that `max_dispatches` allows."""
        yield run
        if redispatch := self.create_redispatch(run):
            yield from self.iter_dispatches(redispatch)

    def _create_uniform_runs(self) -> list[Run]:
        scenario, program = self.scenario, self.programs[0]
        customers, gap_ms, get_channel = (
            scenario.customer_count,
            scenario.gap_ms,
            scenario.race.get_channel,
        )
        times = scenario.think_ms, scenario.write_ms
        runs = []
        for index in range(scenario.run_count):
            # Matching keywords against all of Run's fields would take longer than setting these.
            run = Run(index + 1, index % customers + 1)
            run.request, run.program, run.channel = run.number, program, get_channel(index)
            run.start_ms = index * gap_ms
            run.think_ms, run.write_ms = times
            runs.append(run)
        return runs

    def _create_listed_runs(self, specs: tuple[RunSpec, ...]) -> list[Run]:
        runs = self._create_uniform_runs()
        for run, spec in zip(runs, specs, strict=True):
            run.program = self._programs[spec.guard, spec.isolation]
            for name in ("start_ms", "think_ms", "write_ms", "channel", "customer"):
                if (value := getattr(spec, name)) is not None:
                    setattr(run, name, value)
        return runs

    def _add_jitter(self) -> None:
        # Of the generator's methods, only random() is guaranteed stable across Python versions.
        next_random = Random(self.scenario.seed).random
        span = self.scenario.jitter_ms + 1
        for run in self.runs:
            run.start_ms += int(next_random() * span)
            run.think_ms += int(next_random() * span)

    def _create_back_office_run(self, adapt: Callable[[GuardProgram], GuardProgram]) -> Run:
        scenario = self.scenario
        context = self.context._replace(uses_idempotency_key=False)
        program = compile_program(
            resolve_guard(NO_GUARD, scenario.scenario), "read_committed", context
        )
        at_ms = scenario.back_office_at_ms
        if at_ms is None:
            at_ms = self.runs[0].start_ms + self.runs[0].think_ms
        number = self.max_dispatches * len(self.runs) + 1
        run = Run(number, 1, request=number, start_ms=at_ms, write_ms=scenario.write_ms)
        run.program, run.is_back_office, run.stage = adapt(program), True, BEGIN
        return run


def _build_scenario_context(
    scenario: Scenario, guards: tuple[Guard, ...], single_step: bool
) -> CompileContext:
    single_step = single_step or scenario.order is not None
    return build_context(
        guards,
        scenario.scenario,
        resolve_guard(scenario.guard, scenario.scenario),
        limit=scenario.limit,
        initial_version=scenario.initial_version,
        uses_idempotency_key=scenario.idempotency_key != "none",
        statement_ms=scenario.statement_ms,
        single_step=single_step,
        starts_empty=not scenario.existing_credits,
    )
