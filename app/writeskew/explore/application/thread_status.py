"""Asks the kernel whether threads are at work. Only Linux tells."""

import time
from collections.abc import Callable, Iterable

import psutil

_BUSY_STATUSES = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_POLL_SECONDS = 0.002


def wait_until_asleep(
    list_pids: Callable[[], Iterable[int]], quiet_seconds: float, timeout_seconds: float
) -> None:
    """Wait until no thread of `list_pids` has been seen at work for `quiet_seconds`."""
    start_time = busy_time = time.monotonic()
    while (now := time.monotonic()) < start_time + timeout_seconds:
        if any(map(_has_busy_thread, list_pids())):
            busy_time = now
        elif now >= busy_time + quiet_seconds:
            return
        time.sleep(_POLL_SECONDS)


def is_thread_busy(native_id: int) -> bool:
    """Return False if the thread has ended, or if the system has no thread status."""
    try:
        return psutil.Process(native_id).status() in _BUSY_STATUSES
    except psutil.Error:
        return False


def count_background_switches(pids: Iterable[int]) -> int | None:
    """Sum the context switches of all but the main threads of `pids`, if all of those sleep."""
    switch_count = 0
    try:
        for pid in pids:
            for thread in map(psutil.Process, _find_thread_ids(pid) - {pid}):
                if thread.status() != psutil.STATUS_SLEEPING:
                    return None
                switch_count += sum(thread.num_ctx_switches())
    except psutil.Error:
        return None
    return switch_count


def _has_busy_thread(pid: int) -> bool:
    try:
        return any(map(is_thread_busy, _find_thread_ids(pid)))
    except psutil.Error:
        return False


def _find_thread_ids(pid: int) -> set[int]:
    return {each.id for each in psutil.Process(pid).threads()}
