"""Finds the source lines that sent a statement or raised an exception."""

import csv
import inspect
import sys
import sysconfig
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from writeskew.trace.source_location import SourceLocation

_OWN_DIRECTORY = str(Path(__file__).parents[2])
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_PACKAGE_DIRECTORY_NAMES = ("site-packages", "dist-packages")
_CYTHON_SUFFIXES = (".pyx", ".pxd", ".pxi")
_DATABASE_PACKAGES = (
    *("psycopg/", "psycopg2/", "psycopg_pool/", "asyncpg/", "pg8000/", "aiopg/", "databases/"),
    *("psycopg_binary/", "psycopg_c/"),
    *("sqlalchemy/", "sqlmodel/", "django/db/", "peewee.py", "playhouse/", "tortoise/", "pony/"),
)
_INFRASTRUCTURE_PACKAGES = ("django/utils/", "django/dispatch/", "asgiref/", "anyio/")
_SUSPENSION_TIMEOUT_SECONDS = 0.05


class Origin(Enum):
    PROJECT = auto()
    LIBRARY = auto()
    DATABASE_CLIENT = auto()
    """A driver, a pool or an ORM."""
    INFRASTRUCTURE = auto()
    """The standard library, generated code, and a framework's utilities."""
    WRITESKEW = auto()


class CallSite(NamedTuple):
    location: SourceLocation | None = None
    """The innermost line of the user's project, or else the outermost line of the callable."""
    sent_from: SourceLocation | None = None
    """The innermost line outside drivers and ORMs, if that is not `location`."""


def find_call_site(frames: Iterable[FrameType]) -> CallSite:
    """Return the call site of `frames`, which begin with the innermost."""
    return _select_lines((frame, frame.f_lineno) for frame in frames)


def find_raise_location(exception: BaseException) -> SourceLocation | None:
    return _select_lines(reversed([*traceback.walk_tb(exception.__traceback__)])).location


def is_in_database_client(frames: Iterable[FrameType]) -> bool:
    origins = (classify_file(frame.f_code.co_filename) for frame in frames)
    return Origin.DATABASE_CLIENT in origins


def is_project_code(frame: FrameType) -> bool:
    return classify_frame(frame) is Origin.PROJECT


def is_library_code(frame: FrameType) -> bool:
    return classify_frame(frame) is Origin.LIBRARY


def classify_frame(frame: FrameType) -> Origin:
    return classify_file(frame.f_code.co_filename)


@cache
def classify_module(name: str) -> Origin:
    """Take a module without a file to be built in, unless it is `__main__` or not imported."""
    module = sys.modules.get(name)
    if file := getattr(module, "__file__", None):
        return classify_file(file)
    return Origin.INFRASTRUCTURE if module and name != "__main__" else Origin.PROJECT


def iter_stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def get_coroutine_stack(coroutine: object) -> list[FrameType]:
    """Return the frames that `coroutine` is suspended in, beginning with the innermost."""
    # A coroutine that has just sent a statement has no `cr_await` until it is suspended.
    deadline = time.monotonic() + _SUSPENSION_TIMEOUT_SECONDS
    while inspect.iscoroutine(coroutine) and coroutine.cr_running and time.monotonic() < deadline:
        time.sleep(0)
    frames = []
    while inspect.iscoroutine(coroutine) and (frame := coroutine.cr_frame):
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames[::-1]


def _select_lines(lines: Iterable[tuple[FrameType, int]]) -> CallSite:
    library_line = outermost_line = None
    for frame, line in lines:
        file = frame.f_code.co_filename
        origin = classify_file(file)
        if origin is Origin.PROJECT:
            return CallSite(SourceLocation(file, line), library_line)
        if origin is Origin.LIBRARY:
            outermost_line = SourceLocation(file, line)
            library_line = library_line or outermost_line
    return CallSite(outermost_line, library_line if library_line != outermost_line else None)


@cache
def classify_file(file: str) -> Origin:
    if file.startswith(_OWN_DIRECTORY):
        return Origin.WRITESKEW
    if (path := _find_installed_path(file)) is None:
        return Origin.INFRASTRUCTURE if is_standard_library(file) else Origin.PROJECT
    if path.startswith(_DATABASE_PACKAGES):
        return Origin.DATABASE_CLIENT
    return Origin.INFRASTRUCTURE if path.startswith(_INFRASTRUCTURE_PACKAGES) else Origin.LIBRARY


def is_standard_library(file: str) -> bool:
    """Return True for generated code too."""
    return file.startswith((_STANDARD_LIBRARY, "<")) and _find_installed_path(file) is None


@cache
def _find_installed_path(file: str) -> str | None:
    """Return the path of `file` below the directory that it was installed in, if it was.

    An editable installation does not list the project's files, which are not copied.
    """
    path = Path(file)
    if path.suffix in _CYTHON_SUFFIXES and file.startswith(_DATABASE_PACKAGES):
        return file  # A traceback has the relative path from which a driver was compiled.
    for directory in path.parents:
        relative_path = path.relative_to(directory).as_posix()
        is_site = directory.name in _PACKAGE_DIRECTORY_NAMES
        if is_site or relative_path in _list_installed_files(directory):
            return relative_path
    return None


@cache
def _list_installed_files(directory: Path) -> set[str]:
    """Return the paths that `pip install --target` has recorded. Others may be the project's."""
    paths = set[str]()
    for record in directory.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            lines = record.read_text("utf-8", "replace").splitlines()
            paths.update(row[0] for row in csv.reader(lines) if row)
    return paths
