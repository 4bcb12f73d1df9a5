"""The HTTP API. It is stateless, and its own process never connects to a database."""

from flask import Flask

from writeskew.service.api import (
    analysis,
    docs,
    explore,
    export,
    guards,
    health,
    page,
    presets,
    simulate,
)
from writeskew.service.api.request_parser import StrictRequest
from writeskew.service.api.spec import Api
from writeskew.service.exploration_limiter import ExplorationLimiter

BLUEPRINTS = (
    simulate.blueprint,
    analysis.blueprint,
    explore.blueprint,
    export.blueprint,
    page.blueprint,
    guards.blueprint,
    presets.blueprint,
    health.blueprint,
)
"""The operations of the published spec, in its order."""


def create_app(explorations: ExplorationLimiter | None = None) -> Flask:
    """Create the Flask application. If `explorations` is None, POST /explore is disabled."""
    app = Flask(__name__, None, None)  # No static URL path or directory, so no route /static.
    app.request_class = StrictRequest
    app.extensions[explore.EXPLORATION_LIMITER_KEY] = explorations
    api = Api(app)
    for blueprint in BLUEPRINTS:
        api.register_blueprint(blueprint)
    app.register_blueprint(docs.create_docs_blueprint(api.build_document()))
    app.register_blueprint(page.page_files)
    return app
