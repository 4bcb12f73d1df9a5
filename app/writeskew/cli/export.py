import click

from writeskew.cli.scenario_options import add_scenario_options
from writeskew.export.formats import FORMATS, ExportQuery
from writeskew.model.scenario import Scenario


@click.command()
@add_scenario_options(query=ExportQuery)
def export(scenario: Scenario, format: str) -> None:
    """Print a scenario as JSON, as SQL for psql, as an isolationtester spec or as a race file.

    FILE is a scenario in JSON, or an export of one; - reads standard input. Flags override it.
    """
    for chunk in FORMATS[format].write(scenario):
        click.echo(chunk, nl=False)
