"""For each DefectKind, the smallest change to a scenario that removes it."""

from writeskew.model.guards.steps import Guard, GuardStep, StepTrait
from writeskew.model.scenario import RunSpec
from writeskew.model.simulation.guard_defects import DefectKind

LOCK = GuardStep("advisory_lock")
INSERT_ONLY = (GuardStep("insert"),)


class ScenarioRepair:
    """A simulation's scenario with each run listed, so that one run's guard can be changed."""

    def __init__(self, simulation, cause):
        self.scenario, self.violation = simulation.scenario, cause.violation
        self.runs = list(simulation.workload.runs)
        # A back office that is to follow the guard becomes one more run.
        back_office = simulation.workload.back_office
        self.keeps_back_office = back_office is not None
        unlocked = [
            defect
            for defect in cause.defects
            if defect.kind is DefectKind.NO_LOCK and not defect.executed_step.in_trigger
        ]
        if back_office in [defect.run for defect in cause.defects] or (
            unlocked and cause.violation.other_run is back_office
        ):
            self.runs.append(back_office)
            self.keeps_back_office = False
        self.back_office_at_ms = back_office and back_office.start_ms
        self.steps = {run: _get_steps(run) for run in self.runs}
        self.levels = {run: run.program.isolation for run in self.runs}
        self.trigger = simulation.workload.context.trigger
        self.extra_credits = 0
        # OTHER_GUARD is last, because it copies the violator's repaired guard.
        for defect in sorted(
            cause.defects, key=lambda defect: defect.kind is DefectKind.OTHER_GUARD
        ):
            getattr(self, f"resolve_{defect.kind.name.lower()}")(
                self.get_first_dispatch(defect.run), defect.executed_step
            )

    def get_first_dispatch(self, run):
        return run if run.is_back_office else self.runs[run.request - 1]

    def build_scenario(self):
        runs = tuple(
            RunSpec(
                run.start_ms,
                run.think_ms,
                run.write_ms,
                Guard(self.steps[run]),
                self.levels[run],
                customer=run.customer,
            )
            for run in self.runs
        )
        return self.scenario._replace(
            runs=runs,
            guard=Guard(INSERT_ONLY, trigger=self.trigger),
            jitter_ms=0,
            back_office=self.keeps_back_office,
            back_office_at_ms=self.back_office_at_ms,
            limit=self.scenario.limit + self.extra_credits,
            existing_credits=self.scenario.existing_credits + self.extra_credits,
        )

    def update_steps(self, run, executed, change):
        """Apply `change` to the trigger or to the shared guard that `executed` belongs to."""
        if executed and executed.in_trigger:
            self.trigger = tuple(change(self.trigger))
            return
        for other in self.runs:
            if _get_steps(other) == _get_steps(run):
                self.steps[other] = tuple(change(self.steps[other]))

    def replace(self, run, executed, *new):
        self.update_steps(run, executed, lambda steps: _replace_step(steps, executed.step, new))

    def resolve_unguarded(self, run, executed):
        self.runs.remove(run)

    def resolve_other_guard(self, run, executed):
        steps = self.steps[self.get_first_dispatch(self.violation.violator)]
        self.steps[run] = tuple(step._replace(ignore_result=False) for step in steps)

    def resolve_ignored_result(self, run, executed):
        def enable_result_check(step):
            return step._replace(ignore_result=False) if step.step == executed.step.step else step

        self.update_steps(run, executed, lambda steps: map(enable_result_check, steps))

    resolve_unchecked_result = resolve_ignored_result

    def resolve_no_recheck(self, run, executed):
        conditional = {"update_operation": "update_version", "insert": "insert_if_below_limit"}
        self.replace(run, executed, GuardStep(conditional[executed.step.step]))

    def resolve_no_lock(self, run, executed):
        self.update_steps(run, executed, lambda steps: _insert_before(_is_check, LOCK, steps))
        other_run = self.get_first_dispatch(self.violation.other_run)
        if not executed.in_trigger and _get_steps(other_run) != _get_steps(run):
            self.update_steps(
                other_run, None, lambda steps: _insert_before(_is_insert, LOCK, steps)
            )

    def resolve_late_lock(self, run, executed):
        step = _to_lock_step(executed.step)
        if any(map(_is_check, self.trigger)):
            self.update_steps(run, executed, lambda steps: (step, *steps))
        else:
            self.update_steps(run, None, lambda steps: _insert_before(_is_check, step, steps))

    def resolve_shared_lock(self, run, executed):
        self.update_row_locks("mode", "share", "no_key_update")

    def resolve_missing_row(self, run, executed):
        self.update_row_locks("row", "missing", "customer")

    def update_row_locks(self, option, old, new):
        def replace_option(steps):
            return tuple(
                step._replace(**{option: new})
                if step.row and getattr(step, option) == old
                else step
                for step in steps
            )

        self.trigger = replace_option(self.trigger)
        self.steps = {run: replace_option(steps) for run, steps in self.steps.items()}

    def resolve_no_credit_yet(self, run, executed):
        self.extra_credits = 1

    def resolve_early_unlock(self, run, executed):
        self.update_steps(run, None, lambda steps: [s for s in steps if s.step != "unlock"])

    def resolve_early_commit(self, run, executed):
        self.update_steps(run, None, lambda steps: [s for s in steps if s.step != "commit"])

    def resolve_transaction_snapshot(self, run, executed):
        self.levels[run] = "read_committed"

    def resolve_statement_snapshot(self, run, executed):
        self.steps[run] = tuple(
            _replace_step(self.steps[run], executed.step, [executed.step, GuardStep("count")])
        )

    def resolve_not_serializable(self, run, executed):
        self.levels[run] = "serializable"


def _get_steps(run):
    steps = []
    for statement in run.program.statements:
        steps += (
            [statement.step, GuardStep("commit")]
            if statement.ends_transaction
            else [statement.step]
        )
    return tuple(steps[:-1])


def _replace_step(steps, old, new):
    return [result for step in steps for result in (new if step == old else [step])]


def _insert_before(predicate, new, steps):
    return [result for step in steps for result in ([new, step] if predicate(step) else [step])]


def _is_check(step):
    return step.has_trait(StepTrait.CHECKS_SNAPSHOT)


def _is_insert(step):
    return step.has_trait(StepTrait.INSERTS)


def _to_lock_step(step):
    if step.step == "update_operation":
        return GuardStep("lock_row", "operation", "no_key_update")
    return step._replace(session=False)
