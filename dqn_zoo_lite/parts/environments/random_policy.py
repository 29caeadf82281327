"""The scale of an environment's returns and observations, from a uniformly random policy."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from dqn_zoo_lite.parts.environments.types import FIRST, EnvironmentFactory

_MIN_STEP_COUNT = 1_000


class RandomPolicyExtremes(NamedTuple):
    """Extremes over the steps taken. Clipping and discounting are training's."""

    min_return: float
    max_return: float
    min_reward: float
    max_reward: float
    max_frame_value: float = 0  # Of the image alone, if a frame packs an image and a vector.


def run_random_policy(
    factory: EnvironmentFactory, step_count: int, discount: float, max_abs_reward: float
) -> RandomPolicyExtremes:
    """Takes at least `step_count` steps. The seed is fixed, so all seeds of an agent agree."""
    spec, steps, frame_maxima = factory.spec, [], []
    actions = np.random.default_rng(0).integers(
        spec.num_actions, size=max(step_count, _MIN_STEP_COUNT) + 1
    )
    image_size = math.prod(spec.image_shape or spec.frame_shape)
    with contextlib.closing(factory.make_environment(0)) as environment:
        for action in actions.tolist():
            steps.append(environment.advance(action))
            frame_maxima.append(float(environment.compute_frame().flat[:image_size].max()))
    rewards, returns, discounted_return = [], [], 0.0
    for step_type, reward, step_discount in reversed(steps):
        if step_type == FIRST:
            discounted_return = 0.0
        else:
            rewards.append(min(max(reward, -max_abs_reward), max_abs_reward))
            discounted_return = rewards[-1] + discount * step_discount * discounted_return
            returns.append(discounted_return)
    return RandomPolicyExtremes(
        min(returns), max(returns), min(rewards), max(rewards), max(frame_maxima)
    )
