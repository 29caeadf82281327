"""BTR: Munchausen IQN with a spectrally normalized residual torso and Rainbow's other parts.

Beyond The Rainbow: Clark et al. 2025 (arXiv 2411.03820).
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.experiment import derived, setting
from dqn_zoo_lite.iqn import run_experiment as iqn
from dqn_zoo_lite.noisy import run_experiment as noisy
from dqn_zoo_lite.prioritized import run_experiment as prioritized

_MIN_PRIORITY = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(iqn.Config, prioritized.Config, noisy.Config):
    temperature: float = setting(0.03, "Temperature (tau) of the softmax policy.", above=0)
    munchausen_scale: float = setting(0.9, "Weight (alpha) of the log-policy bonus.", at_least=0)
    min_log_policy: float = setting(-1.0, "Lower bound of the scaled log-policy.", at_most=0)
    spectral_norm: bool = setting(
        True,
        "Spectral normalization of the residual convolutions.",
        applies_if=(lambda c: c.torso_name == "impala", "--torso=impala"),
    )
    exploration_epsilon_decay_frames: int = setting(
        8_000_000, "Time constant of epsilon's exponential decay, in frames.", at_least=1
    )
    exploration_end_frame: int = setting(
        100_000_000,
        "Frame from which the exploration epsilon is 0.",
        at_least=0,
        topic="exploration",
    )
    grad_error_bound: float = setting(1.0, applies_if=(lambda c: False, "another agent"))
    sticky_action_probability: float = derived(
        lambda c: 0.25 * parts.is_atari(c.environment_name), "0.25 on Atari"
    )
    terminal_on_life_loss: bool = False
    num_envs: int = 64
    num_eval_envs: int = 64
    torso_name: str = "impala"
    impala_channels: tuple[int, ...] = (32, 64, 64)
    dueling: bool = True
    shared_bias: bool = False
    tau_samples_policy: int = 8
    tau_samples_s_tm1: int = 8
    tau_samples_s_t: int = 8
    n_steps: int = 3
    additional_discount: float = 0.997
    optimizer: str = "adam"
    learning_rate: float = 1e-4
    optimizer_epsilon: float = 0.005 / 256
    max_global_grad_norm: float = 10.0
    batch_size: int = 256
    learn_period: int = 256
    target_network_update_period: int = 500 * 256
    replay_capacity: int = 2**20
    min_replay_capacity_fraction: float = 200_000 / 2**20
    priority_exponent: float = 0.2
    importance_sampling_exponent_begin_value: float = 0.45
    importance_sampling_exponent_end_value: float = 0.45
    uniform_sample_probability: float = 0.0
    exploration_epsilon_begin_value: float = 1.0
    exploration_epsilon_end_value: float = 0.01
    eval_noise: bool = False
    eval_exploration_epsilon: float = 0.01
    final_eval_epsilon: float = 0.0


PRESETS = {
    "small": iqn.PRESETS["small"].but(
        torso="nature", n_steps=3, exploration_epsilon_decay_frames=3_000
    )
}


def make_loss(config: Config) -> parts.Loss:
    """The quantile Huber loss towards Munchausen's soft target (Vieillard et al. 2020)."""

    def compute_log_policy(q_values: jax.Array) -> jax.Array:
        return config.temperature * jax.nn.log_softmax(q_values / config.temperature)

    def compute_loss(online: Any, target: Any, b: parts.Transitions) -> parts.Losses:
        online_tm1 = online(b.s_tm1, config.tau_samples_s_tm1, is_training=True)
        log_policy_tm1 = rlax.batched_index(compute_log_policy(target(b.s_tm1).q_values), b.a_tm1)
        bonus = config.munchausen_scale * jnp.maximum(log_policy_tm1, config.min_log_policy)
        q_t, dist_t, _ = target(b.s_t, config.tau_samples_s_t)
        policy_t = jax.nn.softmax(q_t / config.temperature)[:, None]
        soft_values = jnp.sum(policy_t * (dist_t - compute_log_policy(q_t)[:, None]), axis=-1)
        targets = (b.r_t + bonus)[:, None] + b.discount_t[:, None] * soft_values
        quantiles = jnp.take_along_axis(online_tm1.q_dist, b.a_tm1[:, None, None], axis=2)[..., 0]
        quantile_loss = functools.partial(
            rlax.quantile_regression_loss, huber_param=config.huber_param
        )
        errors = jnp.abs(targets[:, None] - quantiles[:, :, None]).mean(axis=2).sum(axis=1)
        values = jax.vmap(quantile_loss)(quantiles, online_tm1.tau, targets)
        return parts.Losses(values, priorities=errors + _MIN_PRIORITY)

    return compute_loss


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream = noisy.make_stream(config)

    def apply_network(
        states: jax.Array, num_samples: int = config.tau_samples_policy, is_training: bool = False
    ) -> parts.QuantileOutputs:
        x = config.encode_states(
            states, spectral_norm=config.spectral_norm, is_training=is_training
        )
        features = parts.flatten_features(parts.apply_max_pool(x))  # On Atari, 11x11 to 6x6.
        return parts.implicit_quantile_head(
            features,
            stream,
            spec.num_actions,
            num_samples,
            config.tau_latent_dim,
            config.dueling,
            first_frequency=0,
        )

    epsilon = parts.ExponentialSchedule(
        config.exploration_epsilon_begin_value,
        config.exploration_epsilon_end_value,
        config.exploration_epsilon_decay_frames,
        config.exploration_end_frame,
    )
    sampler = prioritized.make_sampler(config)
    agent = experiment.replay_agent(
        config, apply_network, make_loss(config), sampler=sampler, epsilon=epsilon
    )
    return noisy.explore_with_noise(agent, config)


if __name__ == "__main__":
    experiment.main(__name__)
