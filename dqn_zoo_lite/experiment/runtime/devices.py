"""Process-wide JAX setup, the selection of the device, and the replay buffer's placement."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jax._src import xla_bridge  # No public function tells whether JAX is initialized.

from dqn_zoo_lite.common import host_resources
from dqn_zoo_lite.errors import RunError, ValidationError
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import allocator, cuda_driver

PREALLOCATE_VARIABLE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_ALLOCATOR_VARIABLE = "XLA_PYTHON_CLIENT_ALLOCATOR"
_FRACTION_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_DEFAULT_MEMORY_FRACTION = 0.75  # JAX's.
# Of a GPU's free memory. CUDA's libraries and kernels allocate outside JAX's pool.
_USABLE_FREE_FRACTION = 0.9
_DETERMINISTIC_FLAG = "--xla_gpu_deterministic_ops=true"

# A process's memory besides its state: compiled code, a batch's activations, checkpoint chunks.
WORKING_BYTES = 600_000_000


def has_memory_variables(environ: Mapping[str, str]) -> bool:
    """Whether `environ` configures JAX's GPU allocator. This package then sets nothing."""
    return any(map(environ.get, (PREALLOCATE_VARIABLE, _ALLOCATOR_VARIABLE, *_FRACTION_VARIABLES)))


def get_memory_fraction(environ: Mapping[str, str]) -> float | None:
    """Returns the fraction of a GPU's memory to which `environ` limits each process, if any."""
    return next((float(environ[name]) for name in _FRACTION_VARIABLES if environ.get(name)), None)


def get_preallocated_fraction(environ: Mapping[str, str]) -> float:
    """Returns the fraction of a GPU's memory that a run started with `environ` preallocates."""
    if (
        not has_memory_variables(environ)
        or environ.get(PREALLOCATE_VARIABLE) in ("false", "False", "0")  # JAX's exact spellings.
        or environ.get(_ALLOCATOR_VARIABLE, "").lower() == "platform"
    ):
        return 0.0
    return get_memory_fraction(environ) or _DEFAULT_MEMORY_FRACTION


def select_device(options: DeviceOptions) -> Any:
    """Configures JAX and returns the device to compute on. Call it before any other use of JAX.

    Raises:
      ValidationError: if the platform is unavailable, or `deterministic` cannot take effect.
    """
    allocator.reuse_freed_memory()
    if not jax.config.jax_compilation_cache_dir:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache_home / "dqn_zoo_lite" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not xla_bridge.backends_are_initialized():  # JAX reads these settings only once.
        if not has_memory_variables(os.environ):
            os.environ[PREALLOCATE_VARIABLE] = "false"  # Other processes can share the GPU.
        if len(host_resources.get_usable_cores()) == 1:  # Nothing can overlap, so spare a thread.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        if options.deterministic and not _has_deterministic_flag():
            user_flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"{user_flags} {_DETERMINISTIC_FLAG}".strip()
    device = _find_device(options.jax_platform_name)
    if options.deterministic and device.platform == "gpu" and not _has_deterministic_flag():
        raise ValidationError(
            "deterministic=True cannot take effect, because JAX is already initialized in this "
            f"process. Start a new process, or start Python with XLA_FLAGS={_DETERMINISTIC_FLAG}."
        )
    return device


def _has_deterministic_flag() -> bool:
    return _DETERMINISTIC_FLAG in os.environ.get("XLA_FLAGS", "")


def _find_device(platform: str) -> Any:
    """Returns the first device of `platform`, or of JAX's default platform if it is empty."""
    user_platforms = jax.config.jax_platforms
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")  # Otherwise JAX opens every GPU.
    elif user_platforms and "cpu" not in user_platforms.split(","):
        # A replay buffer on the host requires the CPU backend, which must not become the default.
        platform = platform or user_platforms.split(",")[0]
        jax.config.update("jax_platforms", f"{user_platforms},cpu")
    try:
        return jax.devices(platform or None)[0]
    except RuntimeError as error:
        jax.config.update("jax_platforms", user_platforms)
        problem = f"finds no {platform} device" if platform else "failed to initialize"
        raise ValidationError(
            f"JAX {problem}: {error}\nA GPU requires the extra [cuda] (or [cuda12] for a driver "
            "older than 580), and a TPU requires [tpu]. --jax_platform_name=cpu uses neither."
        ) from None


def get_available_device_memory(device: Any) -> int | None:
    """Returns the bytes that this process can still allocate on an accelerator, if known."""
    stats = device.memory_stats() or {}
    used_bytes, limits = stats.get("bytes_in_use", 0), []
    if stats.get("bytes_limit"):
        limits.append(stats["bytes_limit"])
    if device.platform == "gpu":
        free_bytes = cuda_driver.get_free_memory(device.local_hardware_id)
        if free_bytes is not None:
            # The driver counts all of this process's pool as used.
            is_preallocated = get_preallocated_fraction(os.environ) > 0
            pool_bytes = stats.get("pool_bytes", sum(limits) if is_preallocated else used_bytes)
            limits.append(pool_bytes + int(_USABLE_FREE_FRACTION * free_bytes))
    return min(limits) - used_bytes if limits else None


def describe_device(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else f"{device.platform} ({device.device_kind})"


def select_replay_host(choice: str, device: Any, buffer_bytes: int, agent_bytes: int) -> Any:
    """Applies `--replay_device`. Returns the replay buffer's CPU device, or None for `device`.

    Raises:
      ValidationError: if the network's state or the replay buffer does not fit in its memory.
    """
    host_bytes = host_resources.get_available_memory() - WORKING_BYTES
    accelerator_bytes = None if device.platform == "cpu" else get_available_device_memory(device)
    memory_name, device_bytes = "host memory", host_bytes
    if accelerator_bytes is not None:
        memory_name = f"memory on {describe_device(device)}"
        device_bytes = accelerator_bytes - WORKING_BYTES
    if agent_bytes > device_bytes:
        raise _make_memory_error(
            memory_name,
            "the network",
            agent_bytes,
            device_bytes,
            "--hidden_units or --conv_filters",
        )
    available_bytes = device_bytes - agent_bytes
    on_host = choice == "host" or (choice == "auto" and buffer_bytes > available_bytes)
    if on_host and accelerator_bytes is not None:
        memory_name, available_bytes = "host memory", host_bytes
    if buffer_bytes > available_bytes:
        raise _make_memory_error(
            memory_name, "the replay buffer", buffer_bytes, available_bytes, "--replay_capacity"
        )
    return jax.devices("cpu")[-1] if on_host else None


def _make_memory_error(
    memory_name: str, consumer: str, required_bytes: int, available_bytes: int, flag_names: str
) -> ValidationError:
    return ValidationError(
        f"Insufficient {memory_name}: {consumer} requires "
        f"{host_resources.format_gigabytes(required_bytes)}, and "
        f"{host_resources.format_gigabytes(max(available_bytes, 0))} is available. Reduce "
        f"{flag_names}."
    )


def convert_memory_error(error: Exception) -> Exception:
    """Returns a `RunError` if `error` is a failed device allocation, and otherwise `error`."""
    if isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error):
        return RunError(
            f"The device is out of memory ({str(error).splitlines()[0]}). Other processes may be "
            "using it; --replay_device=host moves the replay buffer to host memory."
        )
    return error
