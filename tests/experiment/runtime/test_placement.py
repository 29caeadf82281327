"""How many processes step the emulators."""

from types import SimpleNamespace

import pytest

from dqn_zoo_lite.common import host_resources
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import placement


@pytest.mark.parametrize(
    ("platform", "is_atari", "env_count", "requested", "expected"),
    [
        ("cpu", True, 8, None, (3, True)),
        ("gpu", True, 8, None, (3, False)),
        ("gpu", True, 1, None, (3, True)),
        ("cpu", True, 8, 0, (0, True)),
        ("cpu", False, 8, 2, (0, True)),
    ],
)
def test_atari_gets_a_worker_per_spare_core(
    monkeypatch, platform, is_atari, env_count, requested, expected
):
    monkeypatch.setattr(host_resources, "get_usable_cores", lambda: [0, 1, 2, 3])
    factory, device = SimpleNamespace(is_atari=is_atari), SimpleNamespace(platform=platform)
    options = DeviceOptions(num_env_workers=requested)
    assert placement.plan_training_workers(factory, options, device, env_count) == expected
