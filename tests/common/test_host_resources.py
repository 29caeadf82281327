"""cgroup limits, read from a simulated /sys/fs/cgroup."""

import os
from types import SimpleNamespace

import psutil
import pytest

from dqn_zoo_lite.common import host_resources


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Simulates a machine with 8 cores and 9,000 available bytes."""
    monkeypatch.setattr(host_resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.delenv(host_resources.CPU_COUNT_VARIABLE, raising=False)

    def write_files(contents):
        membership = "0::/job/step\n4:memory:/job\n3:cpu,cpuacct:/job"
        for name, content in (contents | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({}, 9000),
        ({"job/memory.max": "max", "job/memory.current": 8000}, 9000),
        ({"job/step/memory.max": 5000, "job/memory.max": 3000}, 3000),
        ({"job/memory.max": 3000, "job/memory.high": 2000, "job/memory.current": 500}, 1500),
        ({"job/memory.high": 2000, "job/memory.current": 2100}, 0),
        (
            {
                "job/memory.max": 3000,
                "job/memory.current": 2500,
                "job/memory.stat": "anon 1000\nactive_file 500\ninactive_file 1000",
            },
            2000,
        ),
        (
            {
                "memory/memory.limit_in_bytes": 3000,
                "memory/memory.usage_in_bytes": 2500,
                "memory/memory.stat": "total_inactive_file 200",
            },
            700,
        ),
    ],
)
def test_available_memory_respects_cgroups(write_cgroups, contents, expected):
    write_cgroups(contents)
    assert host_resources.get_available_memory() == expected


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({"job/cpu.max": "max 100000"}, 8),
        ({"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 8),
        ({"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_core_count_respects_cpu_quota(write_cgroups, contents, expected):
    write_cgroups(contents)
    assert len(host_resources.get_usable_cores()) == expected
    assert host_resources.get_affinity_cores() == list(range(8))


def test_core_count_respects_sweep_allocation(write_cgroups, monkeypatch):
    write_cgroups({"job/cpu.max": "400000 100000"})
    monkeypatch.setenv(host_resources.CPU_COUNT_VARIABLE, "2")
    assert len(host_resources.get_usable_cores()) == 2
