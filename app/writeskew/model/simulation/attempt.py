"""Reconstruction of the steps of a run's committed attempt from the event log."""

from collections.abc import Iterator
from typing import NamedTuple

from writeskew.model.guards.statement import GuardStatement
from writeskew.model.guards.steps import GuardStep, StepTrait
from writeskew.model.simulation.event_loop import Simulation
from writeskew.model.simulation.run import Run


class ExecutedStep(NamedTuple):
    """One executed step of the guard or its trigger. Indexes refer to the event log."""

    run: Run
    step: GuardStep
    remaining_commits: int
    """The number of early commits between this step and the transaction that inserts."""
    start_index: int
    """The event at which its statement began, before any wait."""
    end_index: int
    passed: bool
    """False if its result was a refusal that the run ignored."""
    in_trigger: bool = False


def get_last_attempt(simulation: Simulation, run: Run) -> list[ExecutedStep]:
    steps: list[ExecutedStep] = []
    early_commits = sum(statement.ends_transaction for statement in run.program.statements[:-1])
    remaining_commits, start_index, waited_for_table = early_commits, None, False
    for index, (_, run_number, action, value) in enumerate(simulation.events):
        if run_number != run.number:
            continue
        if action == "retry":
            steps, remaining_commits, start_index, waited_for_table = [], early_commits, None, False
        elif action == "early_commit":
            remaining_commits -= 1
        elif action in ("wait", "snapshot"):
            start_index = start_index or index
            waited_for_table = action == "wait" and value[1] == "table"
        elif isinstance(action, GuardStatement):
            executed = ExecutedStep(
                run,
                action.step,
                remaining_commits,
                start_index or index,
                index,
                value in action.passing_results,
            )
            if action.step.has_trait(StepTrait.INSERTS):
                steps += _expand_insert(
                    executed, simulation.workload.context.trigger, waited_for_table
                )
            else:
                steps.append(executed)
            start_index, waited_for_table = None, False
    return steps


def _expand_insert(
    insert: ExecutedStep, trigger: tuple[GuardStep, ...], has_waited: bool
) -> Iterator[ExecutedStep]:
    """Yield `insert` and then the steps of `trigger`.

    Steps before the first lock precede a wait.
    """
    run, insert_step, remaining_commits, start_index, insert_end_index, passed, _ = insert
    for index, step in enumerate((insert_step, *trigger)):
        has_waited = has_waited or step.has_trait(StepTrait.LOCKS)
        end_index = insert_end_index if has_waited else start_index
        yield ExecutedStep(
            run, step, remaining_commits, start_index, end_index, passed, in_trigger=index > 0
        )
