"""Rainbow: six improvements to DQN in one agent, each of which can be disabled.

Hessel et al. 2018 (arXiv 1710.02298). The ablations are --nodouble_q, --noprioritized,
--nodueling, --n_steps=1, --nodistributional and --nonoisy.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.c51 import run_experiment as c51
from dqn_zoo_lite.double_q import run_experiment as double_q
from dqn_zoo_lite.dqn import run_experiment as dqn
from dqn_zoo_lite.experiment import derived, setting
from dqn_zoo_lite.noisy import run_experiment as noisy
from dqn_zoo_lite.prioritized import run_experiment as prioritized

_IF_DISTRIBUTIONAL = (lambda c: c.distributional, "--distributional")
_IF_NOISY = (lambda c: c.noisy, "--noisy")


def _derive_epsilon(value: float) -> Any:
    return derived(lambda c: 0.0 if c.noisy else value, f"0, or {value} with --nonoisy")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(prioritized.Config, noisy.Config, c51.Config):
    double_q: bool = setting(True, "The online network selects the next action.", topic="network")
    distributional: bool = setting(
        True, "Learn a distribution of returns, as C51 does.", topic="network"
    )
    noisy: bool = setting(
        True, "Explore with noisy layers instead of random actions.", topic="exploration"
    )
    vmax: float = setting(c51.Config.vmax, applies_if=_IF_DISTRIBUTIONAL)
    vmin: float = setting(c51.Config.vmin, applies_if=_IF_DISTRIBUTIONAL)
    check_support: bool = setting(c51.Config.check_support, applies_if=_IF_DISTRIBUTIONAL)
    num_atoms: int = setting(c51.Config.num_atoms, applies_if=_IF_DISTRIBUTIONAL)
    grad_error_bound: float = setting(
        dqn.Config.grad_error_bound,
        applies_if=(lambda c: not c.distributional, "--nodistributional"),
    )
    noisy_weight_init: float = setting(0.1, applies_if=_IF_NOISY)
    noise_period: str = setting("step", applies_if=_IF_NOISY)
    eval_noise: bool = setting(True, applies_if=_IF_NOISY)
    dueling: bool = True
    n_steps: int = 3
    shared_bias: bool = False
    priority_exponent: float = prioritized.by_scheme(0.5, 0.7)
    min_replay_capacity_fraction: float = 0.02
    target_network_update_period: int = 32_000
    optimizer: str = "adam"
    optimizer_epsilon: float = 0.005 / 32
    max_global_grad_norm: float = 10.0
    exploration_epsilon_begin_value: float = _derive_epsilon(1.0)
    exploration_epsilon_end_value: float = _derive_epsilon(0.01)
    exploration_epsilon_decay_frames: int = 250_000
    eval_exploration_epsilon: float = _derive_epsilon(0.001)
    final_eval_epsilon: float = _derive_epsilon(0.001)

    def choose_environment_defaults(
        self, spec: parts.Spec, run_random_policy: Callable[[int], Any]
    ) -> dict[str, Any]:
        parent = c51.Config if self.distributional else experiment.ReplayConfig
        return parent.choose_environment_defaults(self, spec, run_random_policy)


PRESETS = {
    "small": prioritized.PRESETS["small"].but(
        noisy_weight_init=0.5, exploration_epsilon_end_value=_derive_epsilon(0.02)
    ),
    "data_efficient": experiment.Preset(
        "Data-efficient Rainbow for Atari 100k (van Hasselt et al. 2019, arXiv 1906.05243).",
        num_iterations=4,
        num_train_frames=100_000,
        num_eval_frames=20_000,
        eval_noise=False,
        eval_exploration_epsilon=0.001,
        final_eval_epsilon=0.001,
        conv_filters=(32, 64),
        conv_sizes=(5, 5),
        conv_strides=(5, 5),
        hidden_units=256,
        learning_rate=1e-4,
        optimizer_epsilon=1.5e-4,
        n_steps=20,
        learn_period=4,
        target_network_update_period=8_000,
        replay_capacity=128_000,  # The whole run, with each episode's last frame.
        min_replay_capacity_fraction=0.0125,  # 1,600 steps.
    ),
}


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    support = c51.make_support(config)
    stream = parts.stream(config.hidden_units, config.shared_bias)
    if config.noisy:
        stream = noisy.make_stream(config, output_mean_bias=False)

    def apply_network(states: jax.Array) -> parts.QOutputs | parts.CategoricalOutputs:
        features, num_actions = config.torso(states), spec.num_actions
        if config.distributional:
            return parts.categorical_head(features, stream, num_actions, support, config.dueling)
        return parts.q_head(features, stream, num_actions, config.dueling)

    if config.distributional:
        loss = c51.make_loss(support, config.double_q)
    else:
        loss = (double_q if config.double_q else dqn).make_loss(config.grad_error_bound)
    sampler = prioritized.make_sampler(config)
    agent = experiment.replay_agent(config, apply_network, loss, sampler=sampler)
    return noisy.explore_with_noise(c51.add_support_check(agent, config), config)


if __name__ == "__main__":
    experiment.main(__name__)
