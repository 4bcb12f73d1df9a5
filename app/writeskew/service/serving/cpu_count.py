"""The number of CPUs available to this process. In a container, os.cpu_count() is the host's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_NO_QUOTA = ("max", "-1")


def count_usable_cpus(root: Path = Path("/")) -> int:
    """Return the minimum of the affinity mask's size and the cgroup quotas, rounded up.

    `root` is the directory that contains `proc` and `sys`.
    """
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min([cpus or 1, *_iter_cgroup_quotas(root)]))


def _iter_cgroup_quotas(root: Path) -> Iterator[float]:
    """Yield the CPU quota of this process's cgroup and of each ancestor, in CPUs.

    Paths may be missing below `root`, because a container mounts only its own subtree.
    """
    for membership in _read_if_exists(root / "proc/self/cgroup").splitlines():
        _, controllers, path = membership.split(":", 2)
        if not controllers:  # cgroup v2
            mount, file_names = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, file_names = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        cgroup = Path(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            match " ".join(
                _read_if_exists(root / mount / directory / name) for name in file_names
            ).split():
                case [quota, period] if quota not in _NO_QUOTA:
                    yield int(quota) / int(period)


def _read_if_exists(path: Path) -> str:
    return path.read_text() if path.exists() else ""
