"""Response headers for browsers: CORS, frame-ancestors and nosniff."""

from wsgiref.types import WSGIEnvironment

from writeskew.service.api.problems import EMBED_PATH
from writeskew.service.serving.settings import ANY_ORIGIN, Settings

Headers = list[tuple[str, str]]

_NOSNIFF_HEADER = ("X-Content-Type-Options", "nosniff")
_DENY_FRAMING_HEADER = ("Content-Security-Policy", "frame-ancestors 'none'")
_EXPOSE_HEADER = ("Access-Control-Expose-Headers", "Content-Disposition, ETag, X-Request-Id")
_PREFLIGHT_HEADERS = (
    ("Access-Control-Allow-Methods", "GET, POST"),
    ("Access-Control-Allow-Headers", "Authorization, Content-Type, If-None-Match, X-Request-Id"),
    ("Access-Control-Max-Age", "7200"),
)


class SecurityHeaderPolicy:
    def __init__(self, settings: Settings) -> None:
        self._origins = frozenset(settings.cors_origins)
        ancestors = " ".join(("frame-ancestors 'self'", *settings.frame_ancestors))
        self._embed_framing_header = ("Content-Security-Policy", ancestors)

    def add_headers(self, environ: WSGIEnvironment, status: str, headers: Headers) -> None:
        # A 304 has no Content-Type, yet its headers replace those that were cached with the page.
        if status == "304" or _is_html(headers):
            # Browsers enforce every policy header, so this one adds to the page's own.
            is_embed = environ["PATH_INFO"] == EMBED_PATH
            headers.append(self._embed_framing_header if is_embed else _DENY_FRAMING_HEADER)
        headers.append(_NOSNIFF_HEADER)
        if self._origins:
            self._add_cors_headers(environ, headers)

    def _add_cors_headers(self, environ: WSGIEnvironment, headers: Headers) -> None:
        if ANY_ORIGIN in self._origins:
            origin = ANY_ORIGIN
        else:
            origin = environ.get("HTTP_ORIGIN", "")
            headers.append(("Vary", "Origin"))
        if origin in self._origins:
            headers += [("Access-Control-Allow-Origin", origin), _EXPOSE_HEADER]
            if environ["REQUEST_METHOD"] == "OPTIONS":  # Flask handles the preflight.
                headers += _PREFLIGHT_HEADERS


def _is_html(headers: Headers) -> bool:
    for name, value in headers:
        if name == "Content-Type":
            return value.startswith("text/html")
    return False
