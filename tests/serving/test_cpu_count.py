import os

import pytest

from writeskew.service.serving.cpu_count import count_usable_cpus

CGROUP_V1 = "sys/fs/cgroup/cpu/"
CGROUP_V2 = "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("", {}, 8),
        ("0::/", {CGROUP_V2 + "cpu.max": "max 100000"}, 8),
        ("0::/", {CGROUP_V2 + "cpu.max": "200000 100000"}, 2),
        ("0::/", {CGROUP_V2 + "cpu.max": "150000 100000"}, 2),
        ("0::/", {CGROUP_V2 + "cpu.max": "10000 100000"}, 1),
        ("0::/", {CGROUP_V2 + "cpu.max": "1600000 100000"}, 8),
        (
            "0::/a/b",
            {CGROUP_V2 + "a/cpu.max": "300000 100000", CGROUP_V2 + "a/b/cpu.max": "max 100000"},
            3,
        ),
        (
            "1:cpu:/",
            {CGROUP_V1 + "cpu.cfs_quota_us": "-1", CGROUP_V1 + "cpu.cfs_period_us": "100000"},
            8,
        ),
        (
            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",
            {CGROUP_V1 + "cpu.cfs_quota_us": "200000", CGROUP_V1 + "cpu.cfs_period_us": "50000"},
            4,
        ),
    ],
)
def test_cpu_count_is_the_minimum_of_affinity_and_quota(
    tmp_path, monkeypatch, membership, files, expected_count
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert count_usable_cpus(tmp_path) == expected_count
