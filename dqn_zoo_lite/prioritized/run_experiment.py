"""Prioritized replay: Double DQN that replays surprising transitions more often.

Schaul et al. 2016 (arXiv 1511.05952).
"""

import dataclasses
from typing import Any

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.double_q import run_experiment as double_q
from dqn_zoo_lite.experiment import derived, setting


def by_scheme(proportional: float, rank: float) -> Any:
    description = f"{proportional}, or {rank} with --priority_scheme=rank"
    return derived(lambda c: rank if c.priority_scheme == "rank" else proportional, description)


def _declare_priority_setting(default: Any, help: str, **constraints: Any) -> Any:
    condition = (lambda c: c.prioritized, "--prioritized")
    return setting(default, help, topic="replay", applies_if=condition, **constraints)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(double_q.Config):
    # A quarter of the learning rate, with the same learning_rate / sqrt(optimizer_epsilon).
    learning_rate: float = 2.5e-4 / 4
    optimizer_epsilon: float = 0.01 / 32**2 / 16

    prioritized: bool = setting(
        True, "Prioritized replay, instead of uniform sampling.", topic="replay"
    )
    priority_scheme: str = _declare_priority_setting(
        "proportional",
        "Whether a priority is the TD error, or 1/rank by TD error.",
        choices=("proportional", "rank"),
    )
    priority_exponent: float = _declare_priority_setting(
        by_scheme(0.6, 0.7),
        "Priority exponent (alpha): 0 samples uniformly, 1 in proportion to priority.",
        at_least=0,
    )
    importance_sampling_exponent_begin_value: float = _declare_priority_setting(
        by_scheme(0.4, 0.5),
        "Importance sampling exponent (beta) when learning starts.",
        at_least=0,
        at_most=1,
    )
    importance_sampling_exponent_end_value: float = _declare_priority_setting(
        1.0, "Importance sampling exponent (beta) at the end of the run.", at_least=0, at_most=1
    )
    uniform_sample_probability: float = _declare_priority_setting(
        by_scheme(0.001, 0.0),
        "Probability that a sample ignores priorities.",
        at_least=0,
        at_most=1,
    )
    normalize_weights: bool = _declare_priority_setting(
        True, "Divide importance weights by the batch's largest."
    )
    rank_refresh_period: int = setting(
        16_000,
        "Period of sorting the priorities, in frames.",
        at_least=1,
        topic="replay",
        applies_if=(
            lambda c: c.prioritized and c.priority_scheme == "rank",
            "--prioritized and --priority_scheme=rank",
        ),
    )


PRESETS = {
    "small": experiment.SMALL.but(rank_refresh_period=400),
    "quick": double_q.PRESETS["quick"],
}


def make_sampler(config: Config) -> parts.Sampler:
    if not config.prioritized:
        return parts.UniformSampler(batch_size=config.batch_size)
    by_rank = config.priority_scheme == "rank"
    return (parts.RankSampler if by_rank else parts.ProportionalSampler)(
        batch_size=config.batch_size,
        exponent=config.priority_exponent,
        uniform_probability=config.uniform_sample_probability,
        importance_exponent=parts.LinearSchedule(
            config.importance_sampling_exponent_begin_value,
            config.importance_sampling_exponent_end_value,
            config.warm_up_frames,
            config.total_frames,
        ),
        normalize_weights=config.normalize_weights,
        refresh_period=parts.Period(config.rank_refresh_period) if by_rank else None,
    )


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    return double_q.build(config, spec)._replace(sampler=make_sampler(config))


if __name__ == "__main__":
    experiment.main(__name__)
