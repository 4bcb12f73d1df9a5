from writeskew.json_object import Json
from writeskew.model.scenario import Scenario
from writeskew.model.simulation import event_loop, report
from writeskew.schemas.query_parameters import PaginationQuery, ScenarioQuery
from writeskew.schemas.scenario import SCENARIO
from writeskew.schemas.simulation import SIMULATIONS
from writeskew.service.api.operations import Blueprint

blueprint = Blueprint("simulate", __name__, description="Run one scenario on the clock.")


class PagedScenarioQuery(PaginationQuery, ScenarioQuery):
    pass


@blueprint.operation(
    "POST", "/simulate", body=SCENARIO, query=PaginationQuery, response_schema=SIMULATIONS
)
def simulate(scenario: Scenario, page: int, page_size: int) -> Json:
    """Simulate a scenario

    Gives the metrics, each run's outcome and one page of the decision trace.
    """
    return report.build_response(event_loop.simulate_scenario(scenario), page, page_size)


@blueprint.operation(
    "GET", "/simulate", query=PagedScenarioQuery, response_schema=SIMULATIONS, cached=True
)
def get_simulation(scenario: Scenario, page: int, page_size: int) -> Json:
    """Simulate the scenario in a URL

    Gives the same bytes as POST /simulate, for links, dashboards and caches.
    """
    return simulate(scenario, page, page_size)
