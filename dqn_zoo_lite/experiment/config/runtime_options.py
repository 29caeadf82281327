"""Options that do not affect a run's results, and so may change when it resumes."""

import dataclasses
import functools

from dqn_zoo_lite.common.fields import ValidatedDataclass, setting

_declare_option = functools.partial(setting, topic="runtime")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceOptions(ValidatedDataclass):
    """The options of every command that runs a network."""

    jax_platform_name: str = _declare_option(
        "",
        "JAX platform; by default a GPU or TPU if present.",
        choices=("", "cpu", "gpu", "cuda", "tpu"),
    )
    deterministic: bool = _declare_option(
        False, "Use only deterministic GPU kernels. CPU runs are always deterministic."
    )
    num_env_workers: int | None = _declare_option(
        None,
        "Worker processes that step Atari emulators; by default derived from the core count.",
        at_least=0,
    )
    preprocessing_device: str = _declare_option(
        "auto",
        "Where Atari screens are preprocessed, with identical results; auto is a GPU or TPU if "
        "one is used.",
        choices=("auto", "device", "host"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(DeviceOptions):
    """The options of training."""

    run_dir: str = _declare_option(
        "", "Run directory; by default the one under runs/ with the same config, or a new one."
    )
    results_csv_path: str = _declare_option("", "Path of a second copy of results.csv.")
    allow_code_change: bool = _declare_option(
        False, "Resume a run although the source code has changed; config.json records it."
    )
    replay_device: str = _declare_option(
        "auto",
        "Memory that holds the replay buffer; auto is the device's if the buffer fits.",
        choices=("auto", "device", "host"),
    )
    overlap_evaluation: bool | None = _declare_option(
        None,
        "Train while the last iteration is evaluated, with identical results; by default on a GPU "
        "or TPU.",
    )
    checkpoint_period_seconds: float = _declare_option(
        540.0, "Maximum time between checkpoints within an iteration, in seconds.", above=0
    )
    log_period_frames: int = _declare_option(
        50_000,
        "Period of TensorBoard's training scalars within an iteration; 0 for none.",
        at_least=0,
    )
    keep_checkpoints: bool = _declare_option(
        True,
        "Keep the checkpoints, which include the replay buffer, when the run finishes. Extending "
        "it requires them.",
    )
    compress_state: bool | None = _declare_option(
        None, "Accepted for compatibility with DQN Zoo; each frame is stored once either way."
    )
