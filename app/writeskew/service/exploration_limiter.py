"""Limit the concurrent explorations of a service, across its worker processes."""

import fcntl
import socket
from dataclasses import dataclass
from pathlib import Path

from writeskew.errors import WriteskewError
from writeskew.explore.hosted import client
from writeskew.explore.hosted.messages import Job, Reply, ResourceLimits


class NoFreeSlotError(WriteskewError):
    """The maximum number of explorations is already running."""


@dataclass(frozen=True)
class ExplorationLimiter:
    limits: ResourceLimits
    slot_count: int
    hosts: tuple[str, ...]
    """The host names under which the service accepts explorations, besides localhost."""
    lock_directory: Path
    """The service's workers share it."""

    def run_job(self, job: Job, client_socket: socket.socket | None) -> Reply | None:
        """Run `job` in a free slot, as `client.run_job` does, or raise NoFreeSlotError.

        A slot is the lock on one file, which the kernel releases even if its holder is killed.
        """
        for slot in range(self.slot_count):
            with (self.lock_directory / f"exploration-{slot}").open("w") as lock_file:
                try:
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                return client.run_job(job, self.limits, client_socket, [lock_file.fileno()])
        raise NoFreeSlotError
