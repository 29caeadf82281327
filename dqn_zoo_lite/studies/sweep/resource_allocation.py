"""Divides this machine's cores, memory and accelerators among a sweep's processes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dqn_zoo_lite.common import host_resources
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.runtime import devices
from dqn_zoo_lite.studies.sweep.hardware_probe import Hardware
from dqn_zoo_lite.studies.sweep.supervisor import ResourceAllocation

PROCESS_BYTES = 400_000_000 + devices.WORKING_BYTES  # Python and JAX, and the working memory.
_ACCELERATOR_PROCESS_BYTES = 3_000_000_000  # Host memory, including CUDA's libraries.
_RUN_HOST_BYTES = 500_000_000  # The emulator processes of one run of a group.
_RUNS_PER_EMULATOR_CORE = 2  # For runs with one environment each.
_TPU_PROCESS_BOUNDS = {"TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1", "TPU_PROCESS_BOUNDS": "1,1,1"}


class ResourceEstimate(NamedTuple):
    """The size of one run."""

    frames: int
    env_count: int
    buffer_bytes: int
    agent_bytes: int  # The online and target networks, and the optimizer's state.
    network_bytes: int

    @property
    def learner_bytes(self) -> int:
        """Device memory besides the replay buffer: includes two snapshots and the gradient."""
        return self.agent_bytes + 3 * self.network_bytes

    @property
    def state_bytes(self) -> int:
        return self.buffer_bytes + self.learner_bytes


class _Device(NamedTuple):
    environment: dict[str, str]  # Restricts a process to this device.
    available_bytes: int  # 0 if unknown.


def _select_devices(
    hardware: Hardware, run_bytes: int, environ: Mapping[str, str]
) -> list[_Device]:
    """Returns the devices with `run_bytes` available, or all of them if there is none."""
    is_tpu = hardware.platform == "tpu"
    variable = "TPU_VISIBLE_CHIPS" if is_tpu else "CUDA_VISIBLE_DEVICES"
    all_indices = ",".join(map(str, range(len(hardware.device_bytes))))
    names = environ.get(variable, all_indices).split(",")
    visible = [
        _Device({variable: name.strip()} | (_TPU_PROCESS_BOUNDS if is_tpu else {}), size or 0)
        for name, size in zip(names, hardware.device_bytes, strict=False)
    ]
    required_bytes = run_bytes + devices.WORKING_BYTES
    return [device for device in visible if device.available_bytes >= required_bytes] or visible


def _check_processes_per_device(count: int, platform: str, environ: Mapping[str, str]) -> None:
    if count > 1 and platform == "tpu":
        raise ValidationError("--workers exceeds the number of TPU chips; use --runs_per_group.")
    if count * (fraction := devices.get_preallocated_fraction(environ)) > 1:
        raise ValidationError(
            f"--workers puts {count} processes on one GPU, but each would preallocate "
            f"{fraction:.0%} of its memory. Use --runs_per_group, or set "
            f"{devices.PREALLOCATE_VARIABLE}=false."
        )


def _split_cores(hardware: Hardware, count: int, group_size: int) -> list[ResourceAllocation]:
    """Partitions the affinity, not the quota, so that containers do not all pin the same cores."""
    partitions = np.array_split(hardware.cores, min(count, len(hardware.cores)))
    environment = {}
    if hardware.cpu_count < len(hardware.cores):
        limit = str(max(1, hardware.cpu_count // count))
        environment = {host_resources.CPU_COUNT_VARIABLE: limit}
    return [
        ResourceAllocation(
            group_size, tuple(partitions[index % len(partitions)].tolist()), environment
        )
        for index in range(count)
    ]


def _compute_group_capacity(
    run: ResourceEstimate, device_bytes: int, host_bytes: int, cpu_count: int, is_on_host: bool
) -> int:
    """Returns the number of runs that fit in one process's part of a device and of the host."""
    device_bytes -= devices.WORKING_BYTES
    host_bytes -= _ACCELERATOR_PROCESS_BYTES
    if is_on_host or run.state_bytes > device_bytes:
        run_device_bytes, run_host_bytes = run.learner_bytes, _RUN_HOST_BYTES + run.buffer_bytes
    else:
        run_device_bytes, run_host_bytes = run.state_bytes, _RUN_HOST_BYTES
    # One core is the main process's. With two runs, one's emulators overlap the other's updates.
    core_limit = max(min(2, cpu_count), _RUNS_PER_EMULATOR_CORE * (cpu_count - 1) // run.env_count)
    return max(1, min(device_bytes // run_device_bytes, host_bytes // run_host_bytes, core_limit))


def allocate_resources(
    hardware: Hardware,
    estimates: Sequence[ResourceEstimate],
    environ: Mapping[str, str],
    *,
    is_replay_on_host: bool = False,
    process_count: int | None = None,
    group_size: int | None = None,
) -> list[ResourceAllocation]:
    """Returns one allocation per concurrent process.

    Args:
      hardware: this machine.
      estimates: one per run. Every run is budgeted as the largest.
      environ: the sweep's environment variables.
      is_replay_on_host: whether `--replay_device=host` is set.
      process_count: `--workers`, if set.
      group_size: `--runs_per_group`, if set.
    """
    run = ResourceEstimate(*map(max, zip(*estimates, strict=True)))
    group_count = math.ceil(len(estimates) / (group_size or 1))
    if hardware.platform == "cpu":
        process_bytes = PROCESS_BYTES + (group_size or 1) * run.state_bytes
        default_count = max(1, min(hardware.cpu_count, hardware.memory_bytes // process_bytes))
        count = min(group_count, process_count or default_count)
        return _split_cores(hardware, count, group_size or 1)

    run_bytes = run.learner_bytes if is_replay_on_host else run.state_bytes
    usable_devices = _select_devices(hardware, run_bytes, environ)
    count = min(group_count, process_count or len(usable_devices))
    processes_per_device = math.ceil(count / len(usable_devices))
    _check_processes_per_device(processes_per_device, hardware.platform, environ)
    assigned_devices = [usable_devices[index % len(usable_devices)] for index in range(count)]
    # A user's memory fraction is already a per-process limit.
    divisor = 1 if devices.get_memory_fraction(environ) else processes_per_device
    capacities = [
        _compute_group_capacity(
            run,
            device.available_bytes // divisor,
            hardware.memory_bytes // count,
            hardware.cpu_count // count,
            is_replay_on_host,
        )
        for device in assigned_devices
    ]
    # Equal rounds: 9 runs at a capacity of 8 become groups of 5 and 4, not of 8 and 1.
    runs_per_round = math.ceil(len(estimates) / math.ceil(len(estimates) / sum(capacities)))
    allocations = []
    for allocation, device, capacity in zip(
        _split_cores(hardware, count, 1), assigned_devices, capacities, strict=True
    ):
        size = group_size or math.ceil(capacity * runs_per_round / sum(capacities))
        environment = {**allocation.environment, **device.environment}
        is_mostly_full = processes_per_device == 1 and 2 * size * run_bytes > device.available_bytes
        if is_mostly_full and size > 1 and not devices.has_memory_variables(environ):
            # Growing on demand splits the pool into regions that the last buffers may not fit in.
            environment[devices.PREALLOCATE_VARIABLE] = "true"
        allocations.append(ResourceAllocation(size, allocation.cores, environment))
    return allocations
