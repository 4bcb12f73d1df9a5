"""WSGI middleware that adds a request id, security headers, metrics and an access log."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address
from random import getrandbits
from time import perf_counter
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.middleware.proxy_fix import ProxyFix

from writeskew.service.serving.logs import REQUEST_ID_KEY, log_request
from writeskew.service.serving.metrics import Metrics
from writeskew.service.serving.security_headers import Headers, SecurityHeaderPolicy
from writeskew.service.serving.settings import Network, Settings

_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:=-]{1,128}")


def apply_middleware(
    app: WSGIApplication, settings: Settings, metrics: Metrics | None
) -> WSGIApplication:
    policy = SecurityHeaderPolicy(settings)
    should_log_requests = settings.log_level in ("debug", "info")

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_time = perf_counter()
        request_id = environ[REQUEST_ID_KEY] = _get_request_id(environ)

        def start_logged_response(status_line: str, headers: Headers, exc_info: Any = None) -> Any:
            status, duration_seconds = status_line[:3], perf_counter() - start_time
            headers.append(("X-Request-Id", request_id))
            policy.add_headers(environ, status, headers)
            if metrics:
                metrics.record_request(environ, status, duration_seconds)
            if should_log_requests:
                log_request(environ, status, duration_seconds)
            return start_response(status_line, headers, exc_info)

        return app(environ, start_logged_response)

    api = (
        _apply_proxy_fix(settings.trusted_proxies, handle_request)
        if settings.trusted_proxies
        else handle_request
    )
    if not metrics:
        return api

    def route_by_port(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Serve the metrics on their own port, as no header identifies a scraper."""
        is_scrape = environ["SERVER_PORT"] == str(settings.metrics_port)
        return (metrics.scrape_app if is_scrape else api)(environ, start_response)

    return route_by_port


def _get_request_id(environ: WSGIEnvironment) -> str:
    """Return the client's X-Request-Id if it is valid, or else a random id."""
    client_id: str = environ.get("HTTP_X_REQUEST_ID", "")
    return client_id if _VALID_REQUEST_ID.fullmatch(client_id) else f"{getrandbits(128):032x}"


def _apply_proxy_fix(trusted_proxies: tuple[Network, ...], app: WSGIApplication) -> WSGIApplication:
    """Wrap `app` so that X-Forwarded-* headers apply only from `trusted_proxies`."""
    proxied_app = ProxyFix(app, x_for=1, x_proto=1, x_host=1, x_prefix=1)

    @lru_cache(maxsize=1024)
    def select_app(peer: str) -> WSGIApplication:
        address = ip_address(peer.removeprefix("::ffff:"))  # IPv4, as a dual-stack socket shows it
        return proxied_app if any(address in network for network in trusted_proxies) else app

    def route_by_peer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return select_app(environ["REMOTE_ADDR"])(environ, start_response)

    return route_by_peer
