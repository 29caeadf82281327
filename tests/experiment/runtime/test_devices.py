"""Device selection and memory checks, with simulated accelerators."""

import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

from dqn_zoo_lite.common import host_resources
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import cuda_driver, devices

GB = 10**9


@pytest.fixture
def make_gpu(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(host_resources, "get_available_memory", lambda: 20 * GB)

    def make_device(stats, free_bytes=None):
        monkeypatch.setattr(cuda_driver, "get_free_memory", {0: free_bytes}.__getitem__)
        return SimpleNamespace(
            platform="gpu", device_kind="fake", local_hardware_id=0, memory_stats=lambda: stats
        )

    return make_device


@pytest.mark.parametrize(
    ("stats", "free_bytes", "expected"),
    [
        ({"bytes_limit": 60, "bytes_in_use": 5}, None, 55),
        ({"bytes_limit": 60, "bytes_in_use": 5, "pool_bytes": 8}, 70, 55),
        ({"bytes_limit": 60, "bytes_in_use": 5, "pool_bytes": 8}, 10, 12),  # Another process.
        ({"bytes_limit": 60, "bytes_in_use": 5, "pool_bytes": 60}, 10, 55),  # Preallocated.
        (None, 10, 9),
        (None, None, None),
    ],
)
def test_available_device_memory(make_gpu, stats, free_bytes, expected):
    assert devices.get_available_device_memory(make_gpu(stats, free_bytes)) == expected


@pytest.mark.parametrize(("status", "expected"), [(0, 5 * GB), (2, None)])
def test_cuda_driver_query_restores_context(monkeypatch, status, expected):
    calls = []

    class FakeDriver:
        def cuMemGetInfo_v2(self, free_bytes, total_bytes):
            free_bytes[0], total_bytes[0] = 5 * GB, 80 * GB
            return status

        def __getattr__(self, name):
            return lambda *_: calls.append(name) or 0

    monkeypatch.setattr(ctypes, "CDLL", lambda _: FakeDriver())
    assert cuda_driver.get_free_memory(0) == expected
    assert calls[-2:] == ["cuCtxPopCurrent_v2", "cuDevicePrimaryCtxRelease_v2"]


def test_replay_falls_back_to_host_when_gpu_memory_is_insufficient(make_gpu):
    gpu = make_gpu({"bytes_limit": GB, "bytes_in_use": 0})
    assert devices.select_replay_host("auto", gpu, GB // 10, 0) is None
    assert devices.select_replay_host("auto", gpu, GB // 2, 0).platform == "cpu"
    with pytest.raises(UserError, match=r"on gpu \(fake\): the replay buffer"):
        devices.select_replay_host("device", gpu, GB // 2, 0)
    with pytest.raises(UserError, match=r"on gpu \(fake\): the network"):
        devices.select_replay_host("auto", gpu, 0, GB)
    with pytest.raises(UserError, match=r"host memory: .* 30\.00 GB, and 19\.40 GB"):
        devices.select_replay_host("auto", gpu, 30 * GB, 0)


def test_device_without_memory_stats_keeps_replay(make_gpu):
    assert devices.select_replay_host("auto", make_gpu(None), 7 * GB, 0) is None


@pytest.mark.parametrize(
    ("environ", "expected_additions"),
    [
        ({}, {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, {}),
    ],
)
def test_environment_is_set_before_initialization(
    make_gpu, monkeypatch, environ, expected_additions
):
    os.environ.clear()
    os.environ.update(environ)
    environ_at_initialization = {}
    monkeypatch.setattr(devices.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(
        jax, "devices", lambda _: environ_at_initialization.update(os.environ) or [make_gpu(None)]
    )
    devices.select_device(DeviceOptions(deterministic=True))
    expected_flags = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}
    assert environ_at_initialization == environ | expected_additions | expected_flags


def test_deterministic_after_initialization_is_rejected_on_gpu(make_gpu, monkeypatch):
    options, cpu = DeviceOptions(deterministic=True), jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "devices", lambda _: [cpu])
    assert devices.select_device(options) is cpu
    gpu = make_gpu(None)
    monkeypatch.setattr(jax, "devices", lambda _: [gpu])
    for _ in range(2):  # The first attempt must not make the second one pass.
        with pytest.raises(UserError, match="already initialized"):
            devices.select_device(options)
    os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true"
    assert devices.select_device(options) is gpu


PLUGIN_SCRIPT = """
import jax, jax.extend
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import devices

def fail_to_start():
    raise RuntimeError("the driver is too old")

jax.extend.backend.register_backend_factory("fake", fail_to_start, priority=900, fail_quietly=False)
try:
    devices.select_device(DeviceOptions())
except UserError as error:
    print(error)

jax.extend.backend.clear_backends()
jax.extend.backend.register_backend_factory("fake", jax._src.xla_bridge.make_cpu_client)
jax.config.update("jax_platforms", "fake")
device = devices.select_device(DeviceOptions())
print(device.client is jax.extend.backend.get_backend("fake"), list(jax.extend.backend.backends()))
"""


def test_plugin_error_is_reported_and_cpu_backend_is_kept():
    environ = os.environ | {"JAX_PLATFORMS": ""}
    output = subprocess.check_output([sys.executable, "-c", PLUGIN_SCRIPT], text=True, env=environ)
    assert "JAX failed to initialize" in output and "the driver is too old" in output
    assert output.endswith("True ['fake', 'cpu']\n")


@pytest.mark.parametrize(("cores", "expected"), [([0], False), ([0, 1], True)])
def test_dispatch_is_asynchronous_only_with_a_spare_core(make_gpu, monkeypatch, cores, expected):
    values = {"jax_cpu_enable_async_dispatch": True}
    monkeypatch.setattr(jax.config, "update", values.__setitem__)
    monkeypatch.setattr(devices.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(host_resources, "get_usable_cores", lambda: cores)
    devices.select_device(DeviceOptions())
    assert values["jax_cpu_enable_async_dispatch"] is expected
