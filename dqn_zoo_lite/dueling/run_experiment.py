"""Dueling DQN: Double DQN with separate streams for the state's value and each action's advantage.

Wang et al. 2016 (arXiv 1511.06581).
"""

import dataclasses
import math

import jax
import optax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.prioritized import run_experiment as prioritized


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(prioritized.Config):
    dueling: bool = True
    shared_bias: bool = False  # Subtracting the mean advantage would cancel it.
    prioritized: bool = False
    max_global_grad_norm: float = 10.0
    # The paper says only "slightly lower" than Double DQN's 2.5e-4, so this value is a choice.
    learning_rate: float = 2e-4
    optimizer_epsilon: float = 0.01 / 32**2


PRESETS = prioritized.PRESETS | {
    "prioritized": experiment.Preset(
        "The paper's prioritized dueling agent, with rank-based replay.",
        prioritized=True,
        priority_scheme="rank",
        learning_rate=prioritized.Config.learning_rate,
        optimizer_epsilon=prioritized.Config.optimizer_epsilon,
    ),
}


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream = parts.stream(config.hidden_units, config.shared_bias)

    def apply_network(states: jax.Array) -> parts.QOutputs:
        # Both streams send their gradients into the torso, so the paper scales their sum down.
        scale = 1 / math.sqrt(2) if config.dueling else 1.0
        features = optax.scale_gradient(config.torso(states), scale)
        return parts.q_head(features, stream, spec.num_actions, config.dueling)  # type: ignore[arg-type]

    return prioritized.build(config, spec)._replace(network=apply_network)


if __name__ == "__main__":
    experiment.main(__name__)
