"""The division of simulated machines among processes."""

from types import SimpleNamespace

import pytest

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.sweep import hardware_probe
from dqn_zoo_lite.studies.sweep.hardware_probe import Hardware
from dqn_zoo_lite.studies.sweep.resource_allocation import ResourceEstimate, allocate_resources

GB = 10**9
RUN = ResourceEstimate(200_000_000, 1, 7_076_000_000, 27_000_000, 6_750_000)
H100 = Hardware(range(16), 16, 128 * GB, "gpu", [63 * GB])


def allocate(hardware, run=RUN, run_count=240, environ=None, **options):
    return allocate_resources(hardware, [run] * run_count, environ or {}, **options)


def get_cores(*arguments, **options):
    return [allocation.cores for allocation in allocate(*arguments, **options)]


def get_group_sizes(*arguments, **options):
    return [allocation.group_size for allocation in allocate(*arguments, **options)]


def get_variable(name, *arguments, **options):
    return [allocation.environment.get(name) for allocation in allocate(*arguments, **options)]


def test_cpu_processes_follow_cores_and_memory():
    assert get_cores(Hardware(range(5), 5, 17 * GB)) == [(0, 1, 2), (3, 4)]
    assert get_cores(Hardware(range(5), 5, 17 * GB), group_size=2) == [(0, 1, 2, 3, 4)]
    assert get_cores(Hardware([4, 6], 2, 99 * GB)) == [(4,), (6,)]
    assert get_cores(Hardware([4, 6], 2, 99 * GB), run_count=1) == [(4, 6)]
    assert get_cores(Hardware([4, 6], 2, 0), process_count=3) == [(4,), (6,), (4,)]
    assert get_group_sizes(Hardware([4, 6], 2, 99 * GB)) == [1, 1]


def test_cpu_quota_does_not_pin_first_cores():
    hardware = Hardware(range(8), 2, 99 * GB)
    assert get_cores(hardware) == [(0, 1, 2, 3), (4, 5, 6, 7)]
    assert get_variable("PJRT_NPROC", hardware) == ["1", "1"]


@pytest.mark.parametrize(
    ("hardware", "options", "expected"),
    [
        (H100, {}, [8]),
        (H100._replace(device_bytes=[112 * GB]), {}, [15]),
        (H100._replace(cores=range(4), cpu_count=4), {}, [6]),
        (H100, {"run": RUN._replace(env_count=64)}, [2]),
        (H100, {"run_count": 9}, [5]),
        (H100, {"group_size": 3}, [3]),
        (H100, {"process_count": 2}, [4, 4]),
        (H100._replace(memory_bytes=32 * GB), {"is_replay_on_host": True}, [3]),
        (H100._replace(memory_bytes=32 * GB, device_bytes=[4 * GB]), {}, [3]),
        (H100._replace(device_bytes=[63 * GB] * 2), {"run_count": 6}, [3, 3]),
        (H100._replace(device_bytes=[63 * GB, 16 * GB]), {}, [8, 2]),
        (H100._replace(device_bytes=[None]), {}, [1]),
    ],
)
def test_gpu_group_size(hardware, options, expected):
    assert get_group_sizes(hardware, **options) == expected


def test_occupied_gpu_is_skipped():
    hardware = H100._replace(device_bytes=[63 * GB, 2 * GB, 63 * GB])
    assert get_variable("CUDA_VISIBLE_DEVICES", hardware) == ["0", "2"]
    environ = {"CUDA_VISIBLE_DEVICES": "5,2,7"}
    assert get_variable("CUDA_VISIBLE_DEVICES", hardware, environ=environ) == ["5", "7"]


def test_only_large_group_preallocates():
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    assert get_variable(name, H100) == ["true"]
    assert get_variable(name, H100, run_count=2) == [None]
    assert get_variable(name, H100, environ={name: "false"}) == [None]


@pytest.mark.parametrize(
    ("environ", "is_allowed"),
    [
        ({}, True),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "False"}, True),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "FALSE"}, False),
        ({"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"}, False),
        ({"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}, True),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".45"}, True),
        ({"XLA_CLIENT_MEM_FRACTION": ".6"}, False),
    ],
)
def test_sharing_gpu_respects_preallocation(environ, is_allowed):
    if is_allowed:
        gpus = get_variable("CUDA_VISIBLE_DEVICES", H100, environ=environ, process_count=2)
        assert gpus == ["0", "0"]
    else:
        with pytest.raises(UserError, match="preallocate"):
            allocate(H100, environ=environ, process_count=2)


def test_tpu_chip_with_two_devices_gets_one_process():
    stats = {"bytes_limit": 16 * GB, "bytes_in_use": 0}
    local_devices = [
        SimpleNamespace(id=i, platform="tpu", coords=[i // 2, 0, 0], memory_stats=lambda: stats)
        for i in range(8)
    ]
    device_bytes = hardware_probe.measure_chip_memory(local_devices)
    hardware = Hardware(range(96), 96, 300 * GB, "tpu", device_bytes)
    assert get_variable("TPU_VISIBLE_CHIPS", hardware) == list("0123")
    assert get_group_sizes(hardware) == [2] * 4
    with pytest.raises(UserError, match="TPU chips"):
        allocate(hardware, process_count=5)
