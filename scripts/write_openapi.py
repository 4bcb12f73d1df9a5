"""Generate openapi/openapi.json from the code: `make openapi`."""

from pathlib import Path

from writeskew.service.api import create_app

spec = create_app().test_client().get("/openapi.json").data
(Path(__file__).parent.parent / "openapi" / "openapi.json").write_bytes(spec)
