"""A grid of simulations over one or two fields, and the boundaries at which the result changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, product
from math import prod, sqrt
from typing import Any, NamedTuple

from writeskew.json_object import Json
from writeskew.limits import MAX_SEED, MAX_SWEEP_CELLS, SWEEP_BUDGET, LimitExceededError
from writeskew.model.analysis.budget import WorkBudget, WorkBudgetError, estimate_min_work
from writeskew.model.analysis.guard_variants import GuardVariant, build_variants
from writeskew.model.analysis.sweep_axes import describe_ineffective_axes, validate_axes
from writeskew.model.guards.statement import CompileContext
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import Scenario
from writeskew.model.simulation import report
from writeskew.model.simulation.workload import ScenarioWorkload
from writeskew.text_format import format_count

GridPoint = tuple[int, ...]
"""One value per axis."""
type CellJob = tuple[_Series, GridPoint]

NESTED_METRICS = ("outcomes", "credits_by_customer")
"""Omitted from cells, which stay flat for a chart or a CSV file."""

_COMMAND_ADVICE = " `writeskew sweep` can go further."

_DECIMALS = 6
_Z_95 = 1.959964
"""The z-score of a two-sided 95% interval of the normal distribution."""
_WORK_PER_CELL = 10
"""The cost of computing a cell's metrics, in work units."""
_WORK_PER_STATEMENT = 25
"""The cost of recompiling a statement, for each value of a field that it depends on."""

_FAILURE_METRICS = {
    "valid_requests_lost": "loses valid requests",
    "duplicate_grants": "pays requests twice",
    "deadlocks": "deadlocks",
}
"""The failures that are possible in a cell where the invariant holds."""


class FieldRange(NamedTuple):
    field: str
    values: range


def sweep_parameters(
    scenario: Scenario,
    guards: Sequence[str | Guard] | None,
    vary: Sequence[FieldRange],
    seeds: int,
    *,
    max_cells: int = MAX_SWEEP_CELLS,
    budget: int = SWEEP_BUDGET,
    track: Callable[[list[CellJob]], Iterator[CellJob]] = iter,
) -> Json:
    """Simulate each guard at each point of `vary`. `track` wraps the jobs in a progress bar."""
    workload, variants, notes = build_variants(scenario, guards)
    validate_axes(workload, vary)
    cell_count = len(variants) * prod(len(axis.values) for axis in vary)
    if cell_count > max_cells:
        advice = _COMMAND_ADVICE if max_cells <= MAX_SWEEP_CELLS else ""
        raise LimitExceededError(
            f"This sweep has {cell_count:,} cells, and at most {max_cells:,} are allowed. "
            f"Use a larger step, a shorter range or fewer guards.{advice}"
        )
    work_budget = WorkBudget(budget)
    series = [_Series(variant, vary, seeds, work_budget) for variant in variants]
    jobs = list(product(series, product(*(axis.values for axis in vary))))
    try:
        if any(
            min_work > budget
            for min_work in accumulate(
                guard_series.estimate_min_work(point) for guard_series, point in jobs
            )
        ):
            raise WorkBudgetError
        for guard_series, point in track(jobs):
            guard_series.cells[point] = guard_series.compute_cell(point)
    except WorkBudgetError:
        raise LimitExceededError(
            "This sweep needs more work than one request may have. "
            f"Use fewer cells, guards, seeds or runs.{_COMMAND_ADVICE}"
        ) from None
    notes += describe_ineffective_axes(workload, variants, vary)
    if over_limit_count := len(series[0].over_limit_points):
        notes.append(
            f"In {over_limit_count:,} of {format_count(len(series[0].cells), 'cell')} the customer "
            "starts over the limit, which no guard can undo. That is not held against a guard."
        )
    return {
        "inputs": workload.to_json(),
        "notes": notes,
        "axes": [{"field": axis.field, "values": list(axis.values)} for axis in vary],
        "series": [guard_series.to_json() for guard_series in series],
    }


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval, which has a nonzero width at 0 `successes`."""
    square = _Z_95**2
    midpoint = (successes + square / 2) / (trials + square)
    half_width = (
        _Z_95 * sqrt(successes * (trials - successes) / trials + square / 4) / (trials + square)
    )
    return round(abs(midpoint - half_width), _DECIMALS), round(midpoint + half_width, _DECIMALS)


class _Series:
    """One guard's cells."""

    def __init__(
        self, variant: GuardVariant, axes: Sequence[FieldRange], seeds: int, work_budget: WorkBudget
    ) -> None:
        self.variant, self.axes, self.seeds, self.work_budget = variant, axes, seeds, work_budget
        self.fields = [axis.field for axis in axes]
        self.has_jitter = "jitter_ms" in self.fields or variant.scenario.jitter_ms > 0
        self.cells: dict[GridPoint, Json] = {}
        self.over_limit_points: set[GridPoint] = set()
        """The cells whose initial state violates the invariant, whatever the guard."""
        self.max_failure_counts: dict[str, dict[GridPoint, int]] = {
            metric: {} for metric in _FAILURE_METRICS
        }
        """For each failure metric, the cells that have it, with its maximum over the seeds."""
        self.work_per_cell = _WORK_PER_CELL
        if not set(self.fields).isdisjoint(CompileContext._fields):
            workload = ScenarioWorkload(variant.scenario)
            statements = sum(len(program.statements) for program in workload.programs)
            statements += len(workload.context.trigger) * len(workload.programs)
            self.work_per_cell += _WORK_PER_STATEMENT * (statements + 1)

    def estimate_min_work(self, point: GridPoint) -> int:
        scenario = self._build_scenario(point)
        return self.work_per_cell + estimate_min_work(scenario) * (
            self.seeds if scenario.jitter_ms else 1
        )

    def compute_cell(self, point: GridPoint) -> Json:
        """Simulate `point`.

        With jitter, report the first seed with a violation, if there is one.
        """
        scenario = self._build_scenario(point)
        if scenario.starts_over_limit:
            self.over_limit_points.add(point)
        self.work_budget.remaining -= self.work_per_cell
        cell = {"at": point, **self._simulate_cell(scenario, point)}
        if not self.has_jitter:
            return cell
        cell["seed"] = scenario.seed
        violation_count = int(not cell["invariant_held"])
        if not scenario.jitter_ms:
            share = float(violation_count)
            return cell | {"break_share": share, "break_interval": (share, share)}
        for offset in range(1, self.seeds):
            seed = (scenario.seed + offset) % (MAX_SEED + 1)
            metrics = self._simulate_cell(scenario._replace(seed=seed), point)
            if not metrics["invariant_held"]:
                if not violation_count:
                    cell |= {**metrics, "seed": seed}
                violation_count += 1
        share = round(violation_count / self.seeds, _DECIMALS)
        return cell | {
            "break_share": share,
            "break_interval": compute_wilson_interval(violation_count, self.seeds),
        }

    def to_json(self) -> Json:
        cells = list(self.cells.values())
        if self.over_limit_points:  # Every cell gets the key, because a CSV file has fixed columns.
            cells = [
                cell | {"starts_over_limit": cell["at"] in self.over_limit_points} for cell in cells
            ]
        return {
            **self.variant.to_json(),
            "cells": cells,
            "boundaries": list(self._iter_boundaries()),
            "caveat": " ".join(self._describe_failures()) or None,
        }

    def _describe_failures(self) -> Iterator[str]:
        for metric, description in _FAILURE_METRICS.items():
            if counts := [
                count
                for point, count in self.max_failure_counts[metric].items()
                if point in self.cells
            ]:
                cells = format_count(len(self.cells), "cell")
                peak = max(counts)
                yield f"It {description} in {len(counts):,} of {cells}, up to {peak:,} in one."

    def _build_scenario(self, point: GridPoint) -> Scenario:
        values: dict[str, Any] = dict(zip(self.fields, point, strict=True))
        return self.variant.scenario._replace(**values)

    def _simulate_cell(self, scenario: Scenario, point: GridPoint) -> Json:
        metrics = report.compute_metrics(
            self.work_budget.run_simulation(scenario, self.work_budget.remaining)
        )
        for name in NESTED_METRICS:
            metrics.pop(name, None)
        for name, max_counts in self.max_failure_counts.items():
            if metrics[name] > max_counts.get(point, 0):
                max_counts[point] = metrics[name]
        return metrics

    def _iter_boundaries(self) -> Iterator[Json]:
        for index, axis in enumerate(self.axes):
            for point, cell in self.cells.items():
                neighbor = _replace_coordinate(point, index, point[index] + axis.values.step)
                held = cell["invariant_held"]
                if neighbor in self.cells and self.cells[neighbor]["invariant_held"] != held:
                    holds_at, breaks_at = (point, neighbor) if held else (neighbor, point)
                    if breaks_at not in self.over_limit_points:
                        yield self._bisect_boundary(index, holds_at, breaks_at)

    def _bisect_boundary(self, index: int, holds_at: GridPoint, breaks_at: GridPoint) -> Json:
        """Bisect axis `index` down to adjacent values, or until the budget is exhausted."""
        with suppress(LimitExceededError):
            # With jitter the boundary is random, so more precision would be noise.
            while abs(holds_at[index] - breaks_at[index]) > 1 and not self.has_jitter:
                midpoint = _replace_coordinate(
                    holds_at, index, (holds_at[index] + breaks_at[index]) // 2
                )
                if self.compute_cell(midpoint)["invariant_held"]:
                    holds_at = midpoint
                else:
                    breaks_at = midpoint
        field = self.fields[index]
        others = "".join(
            f", with {other} {value:,}"
            for other, value in zip(self.fields, holds_at, strict=True)
            if other != field
        )
        summary = (
            f"Breaks at {field} {breaks_at[index]:,} and holds at {holds_at[index]:,}{others}."
        )
        return {"field": field, "breaks_at": breaks_at, "holds_at": holds_at, "summary": summary}


def _replace_coordinate(point: GridPoint, index: int, value: int) -> GridPoint:
    return (*point[:index], value, *point[index + 1 :])
