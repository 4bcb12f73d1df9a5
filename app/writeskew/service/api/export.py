from flask import Response

from writeskew.export.formats import FORMATS, TEXT_MEDIA_TYPE, ExportQuery
from writeskew.model.scenario import Scenario
from writeskew.schemas.scenario import SCENARIO
from writeskew.schemas.simulation import EXPORTS
from writeskew.service.api.operations import Blueprint
from writeskew.service.api.request_parser import JSON

blueprint = Blueprint("export", __name__, description="Download a scenario as a file.")


@blueprint.operation(
    "POST",
    "/export",
    body=SCENARIO,
    query=ExportQuery,
    response_schema={
        JSON: EXPORTS,
        TEXT_MEDIA_TYPE: {"type": "string", "description": "The script or the spec."},
    },
    headers={"Content-Disposition": "Marks the response as a download, and names the file."},
)
def export(scenario: Scenario, format: str) -> Response:
    """Download a simulation

    As JSON: the inputs, metrics, runs and whole trace in one file, which the `writeskew` command
    accepts as a scenario. Or as a script that makes a real PostgreSQL take the same steps; that is
    a 422 where no script can force the order in which the server serves its waiters.
    """
    extension, media_type, write = FORMATS[format]
    disposition = f'attachment; filename="writeskew-{scenario.scenario}.{extension}"'
    headers = {"Content-Disposition": disposition}
    return Response(write(scenario), mimetype=media_type, headers=headers)
