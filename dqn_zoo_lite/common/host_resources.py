"""The cores and memory that this process can use, including in a container or a cluster job."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# XLA limits its thread pool to this number. A sweep sets it to divide a CPU quota.
CPU_COUNT_VARIABLE = "PJRT_NPROC"

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
# By controller, "" being cgroup v2: the files of the limits, the file of the usage, and the keys
# in memory.stat of the page cache, which is part of the usage but is reclaimable.
_MEMORY_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")),
    "memory": (
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
_CPU_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def _list_cgroups(controller: str) -> Iterator[Path]:
    """Yields the directories of this process's cgroup and its ancestors. Some may not exist."""
    for line in _read_text(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            cgroup = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controller / group for group in (cgroup, *cgroup.parents))


def _read_text(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


def get_available_memory() -> int:
    """Returns the bytes that this process can allocate without being killed or throttled."""
    available_bytes = psutil.virtual_memory().available
    for controller, (limit_names, usage_name, cache_keys) in _MEMORY_FILES.items():
        for cgroup in _list_cgroups(controller):
            limits = [_read_text(cgroup / name) for name in limit_names]
            if limit := min(map(int, filter(str.isdigit, limits)), default=0):
                statistics = dict(map(str.split, _read_text(cgroup / "memory.stat").splitlines()))
                cache_bytes = sum(int(statistics.get(key, 0)) for key in cache_keys)
                used_bytes = max(0, int(_read_text(cgroup / usage_name) or 0) - cache_bytes)
                available_bytes = min(available_bytes, max(0, limit - used_bytes))
    return available_bytes


def get_affinity_cores() -> list[int]:
    """Returns the indices of the cores on which this process may be scheduled."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def get_usable_cores() -> list[int]:
    """Returns one entry per core that this process can use at once, given its CPU quota.

    Use only the length. Pinning to these indices would put every container on the same cores.
    """
    # joblib's cpu_count reads only the root cgroup, so it misses the quota of a systemd unit.
    cores = get_affinity_cores()
    for controller, names in _CPU_FILES.items():
        for cgroup in _list_cgroups(controller):
            match " ".join(_read_text(cgroup / name) for name in names).split():
                case [quota, period] if quota.isdigit():  # Unlimited is "max" or -1.
                    cores = cores[: math.ceil(int(quota) / int(period))]
    limit = os.environ.get(CPU_COUNT_VARIABLE, "")
    return cores[: max(1, int(limit))] if limit.isdigit() else cores


def format_gigabytes(num_bytes: float) -> str:
    return f"{num_bytes / 1e9:,.2f} GB"
