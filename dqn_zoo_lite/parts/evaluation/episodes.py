"""The statistics of an evaluation episode, and the frame budget for starting another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Several games' rewards are differences of a six-digit counter, which gives about minus a million
# when it wraps. No real penalty comes near this.
_ROLLOVER_REWARD = -500_000


class Episode(NamedTuple):
    score: float  # The raw return over all lives, rollovers included, as the papers report it.
    frames: int
    truncated: bool
    score_rollovers: int
    # Sums over the states whose return was observed in full, and the number of those states.
    value_estimate_sum: float
    discounted_return_sum: float
    state_count: int


def summarize_episode(
    rewards: Sequence[float],
    discounts: Sequence[float],
    value_estimates: Sequence[float],
    *,
    frames: int,
    truncated: bool,
    discount: float,
    max_abs_reward: float,
) -> Episode:
    """Compares value estimates with the returns that training targets (van Hasselt et al. 2016).

    States after the last zero discount are excluded, since their returns were truncated.

    Args:
      rewards: [T] raw rewards. Entry t followed the state of `value_estimates[t]`.
      discounts: [T] the environment's discounts.
      value_estimates: [T] the agent's estimates.
      frames: the episode's length.
      truncated: whether it reached the time limit.
      discount: training's discount factor.
      max_abs_reward: training's reward clipping bound.
    """
    terminal_steps = np.flatnonzero(np.asarray(discounts) == 0)
    state_count = int(terminal_steps[-1]) + 1 if terminal_steps.size else 0
    discounted_return = return_sum = 0.0
    for t in reversed(range(state_count)):
        clipped = min(max(rewards[t], -max_abs_reward), max_abs_reward)
        discounted_return = clipped + discount * discounts[t] * discounted_return
        return_sum += discounted_return
    return Episode(
        score=math.fsum(rewards),
        frames=frames,
        truncated=truncated,
        score_rollovers=sum(reward <= _ROLLOVER_REWARD for reward in rewards),
        value_estimate_sum=math.fsum(value_estimates[:state_count]),
        discounted_return_sum=return_sum,
        state_count=state_count,
    )


def has_budget_left(
    budget: int,
    finished_frames: int,
    finished_count: int,
    active_frames: Sequence[int],
    expected_frames: float,
) -> bool:
    """Whether the frames spent, and those expected of the active episodes, are below `budget`.

    Args:
      budget: in frames.
      finished_frames: the total length of the finished episodes.
      finished_count: their number.
      active_frames: the length so far of each episode in progress.
      expected_frames: a prior for an episode's length, weighted as one more finished episode.
    """
    # Active episodes count towards the mean, or the short episodes that end first would set it.
    mean_length = (expected_frames + finished_frames + sum(active_frames)) / (1 + finished_count)
    return finished_frames + sum(max(frames, mean_length) for frames in active_frames) < budget
