"""From accumulated statistics to the columns of `results.csv`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.training.state import TrainerCounters
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments import baselines
from dqn_zoo_lite.parts.evaluation.episodes import Episode

IterationSums = dict[str, np.ndarray]  # [2] each: a sum and its total weight.

_RESERVED_METRIC_NAMES = (
    *("episode_return", "num_episodes", "frame_rate", "num_frames", "num_updates"),
    *("loss", "exploration_epsilon", "state_value", "gradient_norm"),
)


def check_metric_names(names: Iterable[str]) -> None:
    """Raises if a key of `Losses.metrics` would not give a new, plain column name."""
    for name in names:
        if name in _RESERVED_METRIC_NAMES:
            raise ValidationError(
                f"Rename the metric {name!r}: every run has a column train_{name}."
            )
        if not f"train_{name}".isidentifier():
            raise ValidationError(
                f"Rename the metric {name!r}: use letters, digits and underscores."
            )


def divide_or_nan(numerator: float, denominator: float) -> float:
    """NaN where there was nothing to average."""
    return numerator / denominator if denominator else math.nan


def compute_scalars(agent: Agent, frames: int, sums: IterationSums) -> dict[str, float]:
    """The means of `sums`, and the schedules' values at `frames`, by column name."""
    scalars = {f"train_{name}": divide_or_nan(*pair.tolist()) for name, pair in sums.items()}
    if agent.epsilon:
        scalars["train_exploration_epsilon"] = agent.epsilon(frames)
    if exponent := agent.sampler.importance_exponent:
        scalars["importance_sampling_exponent"] = exponent(frames)
    return scalars


def compute_training_columns(
    agent: Agent, counters: TrainerCounters, sums: IterationSums, sampler_state: Any
) -> dict[str, float]:
    return {
        "train_num_episodes": counters.iteration_episodes,
        "train_num_frames": counters.iteration_frames,
        "train_num_updates": counters.iteration_updates,
        **compute_scalars(agent, counters.frames, sums),
        **{name: float(value) for name, value in agent.sampler.statistics(sampler_state).items()},
    }


def compute_evaluation_columns(
    game: str, episodes: Sequence[Episode], seconds: float
) -> dict[str, float]:
    total = Episode(*(sum(getattr(e, field) for e in episodes) for field in Episode._fields))  # type: ignore[arg-type]
    score = divide_or_nan(total.score, len(episodes))
    reference = baselines.load_baselines().get(game)
    normalized = baselines.normalize_score(score, *reference) if reference else math.nan
    clipped = 1.0 if normalized > 1 else normalized
    return {
        "eval_episode_return": score,
        "eval_num_episodes": len(episodes),
        "eval_frame_rate": total.frames / seconds if episodes else math.nan,
        "normalized_return": normalized,
        "capped_normalized_return": clipped,
        "human_gap": 1 - clipped,
        "eval_value_estimate": divide_or_nan(total.value_estimate_sum, total.state_count),
        "eval_discounted_return": divide_or_nan(total.discounted_return_sum, total.state_count),
        "eval_num_frames": total.frames,
        "eval_capped_episodes": total.truncated,
        "eval_score_rollovers": total.score_rollovers,
    }
