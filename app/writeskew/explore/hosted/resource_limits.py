"""Limit and measure what an exploration uses of the machine, by Linux's own means."""

import os
import re
import resource
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from writeskew.explore.hosted.messages import MEGABYTE, ResourceLimits

_MAX_NEW_PROCESSES = 256
_MIN_FILE_BYTES = 4096


def set_process_limits(limits: ResourceLimits) -> None:
    """Apply `limits` to this process and each descendant. They hold between two measurements."""
    # RLIMIT_NPROC counts all of a user's threads, so it starts from the existing ones.
    thread_count = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    requested_limits = {
        resource.RLIMIT_DATA: limits.memory_mb * MEGABYTE,
        resource.RLIMIT_FSIZE: limits.disk_mb * MEGABYTE,
        # A busy backend does not notice that the rest of its cluster has been killed.
        resource.RLIMIT_CPU: limits.seconds + 1,
        resource.RLIMIT_NPROC: thread_count + _MAX_NEW_PROCESSES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, requested in requested_limits.items():
        current, _ = resource.getrlimit(kind)
        limit = requested if current == resource.RLIM_INFINITY else min(requested, current)
        resource.setrlimit(kind, (limit, limit))


def measure_memory_mb(postmaster_pid: int) -> float:
    """Return the memory of this process tree and the cluster's, less its fixed shared memory."""
    kilobytes = 0
    for pid in _walk_process_trees(os.getpid(), postmaster_pid):
        status = _read_proc_file(f"/proc/{pid}/status")
        kilobytes += sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s+(\d+)", status)))
    return kilobytes / 1024


def measure_disk_mb(directory: Path) -> float:
    """Return the size of the files below `directory`."""
    total_bytes = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                # Even an empty table's file uses a directory entry and an inode.
                total_bytes += max(os.stat(f"{parent}/{name}").st_size, _MIN_FILE_BYTES)
    return total_bytes / MEGABYTE


def kill_process_tree(root_pid: int) -> None:
    """Kill `root_pid` after its descendants, so that no watchdog reacts to its exit."""
    for pid in reversed(list(_walk_process_trees(root_pid))):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _walk_process_trees(*root_pids: int) -> Iterator[int]:
    for pid in root_pids:
        yield pid
        children = _read_proc_file(f"/proc/{pid}/task/{pid}/children").split()
        yield from _walk_process_trees(*map(int, children))


def _read_proc_file(path: str) -> str:
    """Return the text at `path`, or an empty string if its process has just exited."""
    try:
        return Path(path).read_text()
    except FileNotFoundError, ProcessLookupError:
        return ""
