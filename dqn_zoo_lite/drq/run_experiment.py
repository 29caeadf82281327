"""DrQ(eps): dueling Double DQN that learns from 100,000 steps by augmenting its states.

Kostrikov et al. 2020 (arXiv 2004.13649), with the exploration epsilons of Agarwal et al. 2021
(arXiv 2108.13264).
"""

import dataclasses

import jax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.double_q import run_experiment as double_q
from dqn_zoo_lite.experiment import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(double_q.Config):
    augmentation: bool = True
    dueling: bool = True
    shared_bias: bool = setting(False, applies_if=(lambda c: not c.dueling, "--nodueling"))
    n_steps: int = 10
    target_ema_rate: float = 1.0  # The target network equals the online network.
    optimizer: str = "adam"
    learning_rate: float = 1e-4
    optimizer_epsilon: float = 1.5e-4
    learn_period: int = 4
    replay_capacity: int = 128_000  # The whole run, with each episode's last frame.
    min_replay_capacity_fraction: float = 0.0125  # 1,600 steps.
    exploration_epsilon_decay_frames: int = 20_000
    eval_exploration_epsilon: float = 0.001
    num_iterations: int = 4
    num_train_frames: int = 100_000
    num_eval_frames: int = 20_000


PRESETS = {"small": experiment.SMALL.but(augmentation=False)}


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    def apply_stream(x: jax.Array, num_outputs: int, prefix: str = "") -> jax.Array:
        return parts.apply_output_layer(x, num_outputs, prefix, config.shared_bias)

    def apply_network(states: jax.Array) -> parts.QOutputs:
        features = parts.flatten_features(config.encode_states(states, padding="SAME"))
        # The dueling streams share their hidden layer.
        hidden = jax.nn.relu(parts.Linear(config.hidden_units, name="hidden")(features))
        return parts.q_head(hidden, apply_stream, spec.num_actions, config.dueling)

    return double_q.build(config, spec)._replace(
        network=apply_network, initializer="xavier_uniform"
    )


if __name__ == "__main__":
    experiment.main(__name__)
