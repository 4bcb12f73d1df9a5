from writeskew.json_object import Json
from writeskew.schemas.fields import Choice, Object
from writeskew.service.api.operations import Blueprint

blueprint = Blueprint("health", __name__, description="For probes and load balancers.")


class Health(Object):
    status = Choice(["ok"], "Always ok: the service depends on nothing that could be down.", "ok")


@blueprint.operation("GET", "/healthz", response_schema=Health)
def get_health() -> Json:
    """Check that the service responds"""
    return {"status": "ok"}
