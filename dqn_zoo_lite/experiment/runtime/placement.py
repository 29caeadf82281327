"""Which processes step the emulators, and whether they or the device preprocess the frames."""

import math
from typing import Any, NamedTuple

from dqn_zoo_lite.common import host_resources
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.parts.environments.types import EnvironmentFactory, RecordLayout


class WorkerPlan(NamedTuple):
    """Arguments of `VectorEnvironment`."""

    worker_count: int
    use_main_process: bool


def select_record_layout(
    factory: EnvironmentFactory, options: DeviceOptions, device: Any
) -> RecordLayout:
    """Applies `--preprocessing_device`. On a CPU, Pillow is faster than XLA."""
    choice = options.preprocessing_device
    on_device = device.platform != "cpu" if choice == "auto" else choice == "device"
    return RecordLayout(factory.spec, factory.screen_shape if on_device else None)


def _get_worker_count(factory: EnvironmentFactory, options: DeviceOptions, default: int) -> int:
    if not factory.is_atari:  # Other environments are cheap, and may not be picklable.
        return 0
    return max(0, default) if options.num_env_workers is None else options.num_env_workers


def plan_training_workers(
    factory: EnvironmentFactory, options: DeviceOptions, device: Any, total_env_count: int
) -> WorkerPlan:
    """`total_env_count` is the number of training environments of all runs in this process."""
    spare_core_count = len(host_resources.get_usable_cores()) - 1
    # The main process dispatches to an accelerator while workers step, unless there is one stream.
    use_main_process = device.platform == "cpu" or total_env_count == 1
    return WorkerPlan(_get_worker_count(factory, options, spare_core_count), use_main_process)


def plan_evaluation_workers(
    factory: EnvironmentFactory, options: DeviceOptions, concurrent_run_count: int
) -> WorkerPlan:
    """The runs of a group evaluate at about the same time, so each gets part of the cores."""
    spare_core_count = len(host_resources.get_usable_cores()) - 1
    # Twice an equal part, because evaluations end at different times.
    default = math.ceil(spare_core_count * min(1, 2 / max(1, concurrent_run_count)))
    return WorkerPlan(_get_worker_count(factory, options, default), not concurrent_run_count)
