"""The messages between the service and a supervisor."""

import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Self

MEGABYTE = 1024 * 1024


class ResourceLimits(NamedTuple):
    """What one exploration may use, its cluster included. The field names are also JSON keys."""

    seconds: int = 15
    memory_mb: int = 512
    disk_mb: int = 256

    def create_time_reply(self) -> Reply:
        return create_limit_reply(f"{self.seconds:,} s")

    def create_memory_reply(self) -> Reply:
        return create_limit_reply(f"{self.memory_mb:,} MB of memory")

    def create_disk_reply(self) -> Reply:
        return create_limit_reply(f"{self.disk_mb:,} MB of disk")


class Job(NamedTuple):
    """The fields of the body of POST /explore."""

    race: str
    isolation: str | None = None
    suggest: bool = False
    order: str | None = None
    max_switches: int | None = None
    max_orders: int | None = None
    max_seconds: int | None = None
    step_seconds: int | None = None
    reductions: bool = True
    ignore: Sequence[str] = ()
    locale: str | None = None
    script_format: str | None = None


class ReplyStatus(StrEnum):
    COMPLETED = "completed"
    INPUT_ERROR = "input_error"
    LIMIT_EXCEEDED = "limit_exceeded"
    INTERNAL_ERROR = "internal_error"


class Reply(NamedTuple):
    status: ReplyStatus
    content: Any
    """The exploration's JSON if it has completed, and otherwise a sentence."""
    line: int | None = None
    field: str = "race"
    """The field of the job that has the input error or exceeds the limit."""
    is_provisional: bool = False
    """It is the result only if a resource limit stops the worker before its next reply."""
    log_message: str = ""
    """An internal error in the search for fixes, which leaves the verdict valid."""

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        status, *fields = json.loads(encoded)
        return cls(ReplyStatus(status), *fields)


def create_limit_reply(limit: str) -> Reply:
    """Return the reply for a race that needs more than `limit`, such as `15 s`."""
    return Reply(
        ReplyStatus.LIMIT_EXCEEDED,
        f"This race needs more than {limit}, which is all that the service allows. "
        "Make it smaller, or run it yourself with `writeskew explore`.",
    )
