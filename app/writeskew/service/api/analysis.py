from typing import Any

from writeskew.json_object import Json
from writeskew.limits import CHECK_BUDGET, MAX_SEEDS
from writeskew.model.analysis.check import check_scenario
from writeskew.model.analysis.compare import compare_guards
from writeskew.model.analysis.sweep import FieldRange, sweep_parameters
from writeskew.model.guards.steps import Guard
from writeskew.model.scenario import Scenario
from writeskew.schemas.analysis_requests import (
    make_budget_field,
    make_check_body,
    make_compare_body,
    make_seeds_field,
    make_sweep_body,
)
from writeskew.schemas.analysis_responses import CHECKS, COMPARISONS, SWEEPS
from writeskew.schemas.query_parameters import GuardList, JsonText, ScenarioQuery
from writeskew.service.api.operations import Blueprint

Guards = tuple[str | Guard, ...] | None

blueprint = Blueprint("analysis", __name__, description="From one timing to all timings.")


class CheckQuery(ScenarioQuery):
    class Meta(ScenarioQuery.Meta):
        body = make_check_body()

    budget = make_budget_field(CHECK_BUDGET)


class CompareQuery(ScenarioQuery):
    class Meta(ScenarioQuery.Meta):
        body = make_compare_body()

    guards = GuardList()
    budget = make_budget_field(CHECK_BUDGET)


class SweepQuery(ScenarioQuery):
    class Meta(ScenarioQuery.Meta):
        body = make_sweep_body()

    guards = GuardList()
    vary = JsonText(
        None,
        "The one or two fields to vary, as JSON text. If unset, `gap_ms` from 0 to 4,000.",
        '[{"field":"gap_ms","from":0,"to":40,"step":5}]',
        optional=True,
    )
    seeds = make_seeds_field(MAX_SEEDS)


@blueprint.operation("POST", "/check", body=CheckQuery.Meta.body, response_schema=CHECKS)
def check(scenario: Scenario, budget: int) -> Json:
    """Check every timing

    Searches every interleaving of the runs, ignoring the clock. An unsafe scenario comes with the
    shortest order of steps that breaks it, as a request for POST /simulate.
    """
    return check_scenario(scenario, budget)


@blueprint.operation("POST", "/compare", body=CompareQuery.Meta.body, response_schema=COMPARISONS)
def compare(scenario: Scenario, guards: Guards, budget: int) -> Json:
    """Compare guards on one workload

    For each guard: the result and cost at this timing, the verdict over all timings, and whether
    it survives a write path that skips it. Recommends the cheapest safe guard.
    """
    return compare_guards(scenario, guards, budget)


@blueprint.operation("POST", "/sweep", body=SweepQuery.Meta.body, response_schema=SWEEPS)
def sweep(scenario: Scenario, guards: Guards, vary: tuple[FieldRange, ...], seeds: int) -> Json:
    """Vary one or two fields

    Gives a grid of metrics for each guard, and the boundaries where safety flips. With jitter,
    each cell has the share of seeds that break the limit.
    """
    return sweep_parameters(scenario, guards, vary, seeds)


@blueprint.operation("GET", "/check", query=CheckQuery, response_schema=CHECKS, cached=True)
def get_check(**arguments: Any) -> Json:
    """Check every timing of the scenario in a URL

    Gives the same bytes as POST /check, for links, dashboards and caches.
    """
    return check(**arguments)


@blueprint.operation(
    "GET", "/compare", query=CompareQuery, response_schema=COMPARISONS, cached=True
)
def get_comparison(**arguments: Any) -> Json:
    """Compare guards on the scenario in a URL

    Gives the same bytes as POST /compare, for links, dashboards and caches.
    """
    return compare(**arguments)


@blueprint.operation("GET", "/sweep", query=SweepQuery, response_schema=SWEEPS, cached=True)
def get_sweep(**arguments: Any) -> Json:
    """Vary one or two fields of the scenario in a URL

    Gives the same bytes as POST /sweep, for links, dashboards and caches.
    """
    return sweep(**arguments)
