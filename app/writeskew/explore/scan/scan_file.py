"""Parse a scan file: an application, its operations, and the rules and options of the search."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from writeskew.errors import Mistake
from writeskew.explore.scan import toml_table as types
from writeskew.explore.scan.toml_table import TomlTable, ValueType
from writeskew.trace.source_location import SourceLocation

_METHOD = re.compile(r"[A-Za-z-]+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")
_URL_DELIMITERS = "/?:@!$&'()*+,;=%[]"
_READ_ONLY_METHODS = ("GET", "HEAD")
_ISOLATION_LEVELS = ("read committed", "repeatable read", "serializable")
_DEFAULT_READY_SECONDS = 60

_PATH = ValueType(
    "a path that begins with /. Requests go only to the application that the scan starts",
    lambda value: isinstance(value, str) and value.startswith("/"),
)
_OPTION_TYPES = {
    "invariant": types.TEXTS,
    "finally": types.TEXTS,
    "serial": types.TEXTS,
    "observe": types.TEXT,
    "ignore": types.TEXTS,
    "max_orders": types.POSITIVE_COUNT,
    "max_seconds": types.TIMEOUT,
    "step_seconds": types.TIMEOUT,
    "settle_seconds": types.DURATION,
    "max_switches": types.COUNT,
    "crashes": types.COUNT,
    "max_stall": types.DURATION,
    "isolation": ValueType(
        "read_committed, repeatable_read or serializable",
        lambda value: _normalize_isolation(str(value)) in _ISOLATION_LEVELS,
    ),
}
_FILE_TYPES = {
    "app": types.TABLE,
    "operation": ValueType(
        "an array of tables, each with the header [[operation]]",
        lambda value: isinstance(value, list) and value and all(map(types.TABLE.accepts, value)),
    ),
    "reset": types.TEXT,
    **_OPTION_TYPES,
}
_APP_TYPES = {
    "setup": types.TEXTS,
    "setup_command": types.TEXT,
    "command": types.TEXT,
    "ready_path": _PATH,
    "ready_seconds": types.TIMEOUT,
    "restart": types.BOOLEAN,
    "ignore_variables": types.TEXTS,
}
_REQUEST_TYPES = {
    "method": ValueType(
        "an HTTP method", lambda value: isinstance(value, str) and _METHOD.fullmatch(value)
    ),
    "path": _PATH,
    "headers": types.SCALAR_TABLE,
    "json": types.ANY,
    "form": types.SCALAR_TABLE,
    "body": types.STRING,
}
_OPERATION_TYPES = {
    "name": types.TEXT,
    "command": types.TEXT,
    "read_only": types.BOOLEAN,
    **_REQUEST_TYPES,
}


class HttpRequest(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str] = {}
    body: bytes | None = None


class ScanOperation(NamedTuple):
    name: str
    action: HttpRequest | str
    """A request, or a shell command."""
    is_read_only: bool


class ScanFile(NamedTuple):
    path: Path
    setup_files: Sequence[Path]
    setup_command: str | None
    command: str | None
    ready_path: str | None
    ready_seconds: float
    restarts_server: bool
    ignored_variables: Sequence[str]
    operations: Sequence[ScanOperation]
    reset_command: str | None
    options: Mapping[str, Any]
    """`isolation`, and keyword arguments for `Sandbox.explore`."""


def read_scan_file(path: Path) -> ScanFile:
    """Raise `Mistake`, with the key and the cause, if the file at `path` is invalid."""
    root = TomlTable(str(path), "", _load_toml(path), _FILE_TYPES)
    app_values = root.require("app", "Begin a table [app], with setup and command.")
    app = TomlTable(str(path), "app.", app_values, _APP_TYPES, _FILE_TYPES)
    operations = _parse_operations(str(path), root)
    if "ready_path" in app.values or any(type(each.action) is HttpRequest for each in operations):
        app.require("command", "It starts the server that receives the requests.")
    setup_files = [path.parent / name for name in _to_list(app.values.get("setup", []))]
    for setup_file in setup_files:
        if not setup_file.is_file():
            raise app.create_error("setup", f"There is no file {setup_file}.")
    options = {key: value for key, value in root.values.items() if key in _OPTION_TYPES}
    if "finally" in options:
        options["finally_"] = options.pop("finally")
    if "ignore" in options:
        options["ignore"] = _to_list(options["ignore"])
    if "isolation" in options:
        options["isolation"] = _normalize_isolation(options["isolation"])
    ready_path = app.values.get("ready_path")
    return ScanFile(
        path=path,
        setup_files=setup_files,
        setup_command=app.values.get("setup_command"),
        command=app.values.get("command"),
        ready_path=ready_path and quote(ready_path, _URL_DELIMITERS),
        ready_seconds=app.values.get("ready_seconds", _DEFAULT_READY_SECONDS),
        restarts_server=app.values.get("restart", False),
        ignored_variables=_to_list(app.values.get("ignore_variables", [])),
        operations=operations,
        reset_command=root.values.get("reset"),
        options=options,
    )


def _load_toml(path: Path) -> dict[str, Any]:
    location = SourceLocation(str(path))
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise Mistake(location, f"The file cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Mistake(location, "The file is not UTF-8, which TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        cause = f"This is not valid TOML at column {error.colno}: {error.msg}."
        raise Mistake(location._replace(line=error.lineno), cause) from None


def _parse_operations(file: str, root: TomlTable) -> list[ScanOperation]:
    operations: dict[str, ScanOperation] = {}
    for number, values in enumerate(root.require("operation", "Add an [[operation]]."), 1):
        table = TomlTable(file, f"operation[{number}].", values, _OPERATION_TYPES, _FILE_TYPES)
        name = table.require("name", "It labels the operation in the report.")
        if name in operations:
            raise table.create_error("name", f"An earlier operation is also named {name!r}.")
        table.reject_combination("command", *_REQUEST_TYPES)
        action = values.get("command") or _parse_request(table)
        is_safe_method = isinstance(action, HttpRequest) and action.method in _READ_ONLY_METHODS
        operations[name] = ScanOperation(name, action, values.get("read_only", is_safe_method))
    return list(operations.values())


def _parse_request(table: TomlTable) -> HttpRequest:
    path = table.require("path", "An operation has a path to request, or a command to run.")
    headers = {name.lower(): str(value) for name, value in table.values.get("headers", {}).items()}
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            cause = "The name or the value has a character that HTTP does not allow in a header."
            raise table.create_error(f"headers.{name}", cause)
    body, content_type = _encode_body(table)
    if content_type:
        headers.setdefault("content-type", content_type)
    method = table.values.get("method", "GET" if body is None else "POST").upper()
    encoded_body = None if body is None else body.encode()
    return HttpRequest(method, quote(path, _URL_DELIMITERS), headers, encoded_body)


def _encode_body(table: TomlTable) -> tuple[str | None, str | None]:
    """Return the body of the request in `table`, and its media type."""
    table.reject_combination("json", "form", "body")
    table.reject_combination("form", "body")
    if "form" in table.values:
        return urlencode(table.values["form"]), "application/x-www-form-urlencoded"
    if "json" not in table.values:
        return table.values.get("body"), None
    try:
        text = json.dumps(table.values["json"], allow_nan=False, default=lambda t: t.isoformat())
    except ValueError:
        raise table.create_error("json", "JSON cannot represent nan or inf.") from None
    return text, "application/json"


def _normalize_isolation(text: str) -> str:
    return " ".join(re.split(r"[\s_-]+", text.strip().lower()))


def _to_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
