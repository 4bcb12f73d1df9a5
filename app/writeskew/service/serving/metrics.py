"""Prometheus metrics. Each worker writes to its own file, and a scrape aggregates them."""

import os
from functools import cache
from http import HTTPMethod
from wsgiref.types import WSGIApplication, WSGIEnvironment

_METHODS = frozenset(HTTPMethod)
_BUCKETS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class Metrics:
    def __init__(self, directory: str) -> None:
        """Store the counters in `directory`, which is empty and private to this server."""
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        # The library reads that variable when it is imported, so the import has to come second.
        from prometheus_client import CollectorRegistry, Histogram, make_wsgi_app, multiprocess

        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        self.scrape_app: WSGIApplication = make_wsgi_app(registry)
        durations = Histogram(
            "writeskew_request_duration_seconds",
            "Time from a request's arrival at a worker to the start of its response.",
            ("method", "route", "status"),
            buckets=_BUCKETS_SECONDS,
            registry=None,
        )
        self._get_series = cache(durations.labels)

    def record_request(
        self, environ: WSGIEnvironment, status: str, duration_seconds: float
    ) -> None:
        """Record one request. No label contains client input, so cardinality is bounded."""
        method = environ["REQUEST_METHOD"]
        rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
        route = rule.rule if rule else "other"
        self._get_series(method if method in _METHODS else "other", route, status).observe(
            duration_seconds
        )
