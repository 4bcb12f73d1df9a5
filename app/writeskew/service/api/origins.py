"""Cross-site request checks, so that another site cannot run SQL through a user's browser.

CORS is not enough: it may allow every origin, and it does not prevent DNS rebinding, in which a
site resolves its own name to this service and so becomes same-origin.
"""

from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import Request
from werkzeug.exceptions import Forbidden

from writeskew.schemas.validation_errors import format_json_value


def reject_cross_site_request(request: Request, allowed_hosts: Collection[str]) -> None:
    name = urlsplit(f"//{request.host}").hostname or ""
    if name != "localhost" and name not in allowed_hosts and not _is_ip_address(name):
        raise Forbidden(
            f"This service does not explore under the name {format_json_value(name)}. "
            "If that is its own "
            "name, its operator can add it to WRITESKEW_EXPLORE_HOSTS."
        )
    # Both schemes are accepted, as a gateway may terminate TLS without X-Forwarded-Proto.
    own_origins = (f"http://{request.host}".lower(), f"https://{request.host}".lower())
    if request.origin is not None and request.origin.lower() not in own_origins:
        raise Forbidden(
            f"Only this service's own page may explore, and this is from "
            f"{format_json_value(request.origin)}."
        )


def _is_ip_address(name: str) -> bool:
    """Return whether `name` is an IP address, which DNS rebinding cannot affect."""
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
