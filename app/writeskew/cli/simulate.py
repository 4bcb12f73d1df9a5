import click

from writeskew.cli.result_output import get_writer_rows, omit_zero_outcomes
from writeskew.cli.scenario_options import add_scenario_options
from writeskew.cli.terminal import (
    json_option,
    print_json,
    print_key_values,
    print_lines,
    print_table,
)
from writeskew.json_object import Json
from writeskew.model.scenario import Scenario
from writeskew.model.simulation import event_loop, report
from writeskew.model.simulation.trace_builder import build_trace
from writeskew.render.text_table import format_events_table
from writeskew.schemas.query_parameters import PaginationQuery
from writeskew.trace.events import Trace
from writeskew.trace.pagination import get_page_slice


@click.command()
@add_scenario_options(query=PaginationQuery)
@json_option
def simulate(scenario: Scenario, page: int, page_size: int, as_json: bool) -> None:
    """Simulate a scenario, and show what happened and why.

    FILE is a scenario in JSON, or an export of one; - reads standard input. Flags override it.
    """
    simulation = event_loop.simulate_scenario(scenario)
    result = report.build_response(simulation, page, page_size)
    if as_json:
        print_json(result)
    else:
        print_lines(result["summary"], "")
        print_key_values(omit_zero_outcomes(result["metrics"]))
        print_lines("")
        print_table(get_writer_rows(result))
        _print_trace(build_trace(simulation), result["trace"])


def _print_trace(trace: Trace, trace_page: Json) -> None:
    print_lines(
        "", *format_events_table(trace, get_page_slice(trace_page["page"], trace_page["page_size"]))
    )
    if len(trace_page["events"]) < trace_page["total"]:
        print_lines(
            "",
            f"This is page {trace_page['page']:,} of {trace_page['total_pages']:,} of the trace, "
            f"which has {trace_page['total']:,} events. "
            "Use --page for another, or writeskew export for all.",
        )
