"""The service's settings, read from WRITESKEW_* variables. docs/operations.md explains each."""

import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from writeskew.errors import WriteskewError
from writeskew.explore.hosted.messages import ResourceLimits
from writeskew.service.serving.cpu_count import count_usable_cpus

PREFIX = "WRITESKEW_"
MAX_PORT = 65_535
MAX_WORKERS = 1_024
LOG_LEVELS = ("debug", "info", "warning", "error")
ANY_ORIGIN = "*"

_OTHER_COMMANDS_VARIABLES = (
    "WRITESKEW_DSN",
    "WRITESKEW_PG_BIN",
    "WRITESKEW_PROBE",
    "WRITESKEW_WATCHDOG_JOB",
)
_DEFAULT_LIMITS = ResourceLimits()
_MAX_MB = 1024 * 1024

Network = IPv4Network | IPv6Network

_HOST_PATTERN = r"[a-z0-9_.-]+|\[[0-9a-f:.]+\]"
_ORIGIN = re.compile(rf"(?P<scheme>https?)://(?P<host>{_HOST_PATTERN})(?P<port>:[0-9]{{1,5}})?/?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    metrics_port: int | None = None
    workers: int = field(default_factory=count_usable_cpus)
    # Without TCP_DEFER_ACCEPT, one idle connection would block a single-threaded worker.
    threads: int = 1 if hasattr(socket, "TCP_DEFER_ACCEPT") else 16
    trusted_proxies: tuple[Network, ...] = ()
    cors_origins: tuple[str, ...] = ()
    frame_ancestors: tuple[str, ...] = ()
    log_level: str = "info"
    explore: bool = False
    explore_hosts: tuple[str, ...] = ()
    explore_at_once: int = 2
    explore_seconds: int = _DEFAULT_LIMITS.seconds
    explore_memory_mb: int = _DEFAULT_LIMITS.memory_mb
    explore_disk_mb: int = _DEFAULT_LIMITS.disk_mb

    @property
    def resource_limits(self) -> ResourceLimits:
        return ResourceLimits(self.explore_seconds, self.explore_memory_mb, self.explore_disk_mb)

    def __post_init__(self) -> None:
        if self.metrics_port == self.port:
            raise InvalidSettingError(
                f"{PREFIX}METRICS_PORT is {self.port}: it must not be the API's port."
            )


class InvalidSettingError(WriteskewError):
    """A setting is invalid. The message names the variable, its value and the allowed values."""


def read_settings(environ: Mapping[str, str]) -> Settings:
    """Parse the WRITESKEW_* variables in `environ`.

    An empty variable counts as unset, because Compose passes unset variables as empty.
    """
    values = {}
    for variable, text in environ.items():
        if not variable.upper().startswith(PREFIX) or variable in _OTHER_COMMANDS_VARIABLES:
            continue
        if variable not in PARSERS_BY_VARIABLE:
            raise InvalidSettingError(_describe_unknown_variable(variable))
        if text.strip():
            try:
                values[variable.removeprefix(PREFIX).lower()] = PARSERS_BY_VARIABLE[variable](
                    text.strip()
                )
            except ValueError as error:
                raise InvalidSettingError(f"{variable} is {text!r}: {error}.") from None
    return Settings(**values)


def _describe_unknown_variable(variable: str) -> str:
    names = [name.removeprefix(PREFIX) for name in PARSERS_BY_VARIABLE]
    if close_matches := get_close_matches(variable.upper().removeprefix(PREFIX), names, n=1):
        return f"{variable!r} is not a setting. Did you mean {PREFIX}{close_matches[0]}?"
    return f"{variable!r} is not a setting. The settings are {', '.join(PARSERS_BY_VARIABLE)}."


def parse_host(text: str) -> str:
    """Validate the host in `text`, and bracket an IPv6 address so that a port can follow."""
    name = f"[{text.strip('[]')}]" if text.count(":") > 1 else text
    if not re.fullmatch(_HOST_PATTERN, name.lower()):
        raise ValueError("it must be a host name or an IP address, without a port")
    return name


def _parse_boolean(text: str) -> bool:
    values_by_text = {"true": True, "1": True, "yes": True, "on": True}
    values_by_text |= {"false": False, "0": False, "no": False, "off": False}
    if text.lower() not in values_by_text:
        raise ValueError("it must be true or false")
    return values_by_text[text.lower()]


def _make_integer_parser(maximum: int, minimum: int = 1) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) <= maximum:
            raise ValueError(f"it must be an integer from {minimum} to {maximum}")
        return int(text)

    return parse_integer


def _make_list_parser(parse_item: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(map(parse_item, text.replace(",", " ").split()))


def _parse_network(text: str) -> Network:
    try:
        return ip_network(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address or a network like 10.0.0.0/8") from None


def _parse_origin(text: str) -> str:
    """Normalize `text` as browsers do: lower case, no default port and no trailing slash."""
    if text == ANY_ORIGIN:
        return text
    if not (origin := _ORIGIN.fullmatch(text.lower())):
        raise ValueError(f"{text!r} is not * or an origin like https://wiki.example.com")
    scheme, name, port = origin.groups(default="")
    return f"{scheme}://{name}{'' if port == _DEFAULT_PORTS[scheme] else port}"


def _parse_log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(f"it must be one of {', '.join(LOG_LEVELS)}")
    return text.lower()


PARSERS_BY_VARIABLE: dict[str, Callable[[str], Any]] = {
    "WRITESKEW_HOST": parse_host,
    "WRITESKEW_PORT": _make_integer_parser(MAX_PORT),
    "WRITESKEW_METRICS_PORT": _make_integer_parser(MAX_PORT),
    "WRITESKEW_WORKERS": _make_integer_parser(MAX_WORKERS),
    "WRITESKEW_THREADS": _make_integer_parser(64),
    "WRITESKEW_TRUSTED_PROXIES": _make_list_parser(_parse_network),
    "WRITESKEW_CORS_ORIGINS": _make_list_parser(_parse_origin),
    "WRITESKEW_FRAME_ANCESTORS": _make_list_parser(_parse_origin),
    "WRITESKEW_LOG_LEVEL": _parse_log_level,
    "WRITESKEW_EXPLORE": _parse_boolean,
    "WRITESKEW_EXPLORE_HOSTS": _make_list_parser(lambda text: parse_host(text).lower()),
    "WRITESKEW_EXPLORE_AT_ONCE": _make_integer_parser(64),
    # Below these minimums, a cluster is unlikely to start.
    "WRITESKEW_EXPLORE_SECONDS": _make_integer_parser(3_600, minimum=3),
    "WRITESKEW_EXPLORE_MEMORY_MB": _make_integer_parser(_MAX_MB, minimum=128),
    "WRITESKEW_EXPLORE_DISK_MB": _make_integer_parser(_MAX_MB, minimum=96),
}
