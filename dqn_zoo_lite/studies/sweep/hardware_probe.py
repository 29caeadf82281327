"""Measures this machine's cores, memory and accelerators."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from dqn_zoo_lite.common import flags, host_resources
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import devices


class Hardware(NamedTuple):
    """The resources that a sweep can allocate.

    Attributes:
      cores: the indices in this process's CPU affinity.
      cpu_count: the number of cores that it can use at once, which a CPU quota reduces.
      memory_bytes: the available host memory.
      platform: JAX's name for the device type.
      device_bytes: the memory that one process can allocate on each GPU or TPU chip, or None
        where the device does not report it.
    """

    cores: Sequence[int]
    cpu_count: int
    memory_bytes: int
    platform: str = "cpu"
    device_bytes: Sequence[int | None] = ()


def probe_hardware(jax_platform_name: str) -> Hardware:
    """Queries JAX in a subprocess, because this process must not keep a GPU or TPU open."""
    platform, device_bytes = "cpu", []
    if jax_platform_name != "cpu":
        probe = subprocess.run(
            [sys.executable, "-m", __name__, jax_platform_name],
            capture_output=True,
            text=True,
            env=os.environ | {devices.PREALLOCATE_VARIABLE: "false"},
        )
        if probe.returncode:
            raise ValidationError(
                probe.stderr.strip() or f"JAX exited with code {probe.returncode}."
            )
        sys.stderr.write(probe.stderr)  # Includes JAX's reason for a fallback to the CPU.
        platform, device_bytes = json.loads(probe.stdout.splitlines()[-1])
    return Hardware(
        host_resources.get_affinity_cores(),
        len(host_resources.get_usable_cores()),
        host_resources.get_available_memory(),
        platform,
        device_bytes,
    )


def measure_chip_memory(local_devices: Sequence[Any]) -> list[int | None]:
    """Returns `Hardware.device_bytes`. TPU v2, v3 and TPU7x have two devices per chip."""
    chips = {
        tuple(device.coords) if device.platform == "tpu" else device.id: device
        for device in local_devices
        if device.platform != "cpu"
    }
    return [devices.get_available_device_memory(device) for device in chips.values()]


if __name__ == "__main__":
    with flags.exit_on_error():
        selected = devices.select_device(DeviceOptions(jax_platform_name=sys.argv[1]))
        print(json.dumps([selected.platform, measure_chip_memory(selected.client.local_devices())]))
