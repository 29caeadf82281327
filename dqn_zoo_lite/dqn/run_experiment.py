"""DQN: Q-learning with a replay buffer and a target network (Mnih et al. 2015, Nature 518)."""

import dataclasses

import jax
import jax.numpy as jnp
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.experiment import derived, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(experiment.ReplayConfig):
    grad_error_bound: float = setting(
        derived(lambda c: 1 / c.batch_size, "1/batch_size, a Huber threshold of 1"),
        "Bound on the gradient that reaches each TD error, after the mean over the batch.",
        above=0,
        topic="optimizer",
    )
    shared_bias: bool = setting(False, "One output bias for all actions.", topic="network")
    dueling: bool = setting(
        False, "Dueling network: separate value and advantage streams.", topic="network"
    )


PRESETS = {
    "small": experiment.SMALL,
    "quick": experiment.Preset(
        "A small network that learns in minutes on a CPU. These are not the paper's settings.",
        num_iterations=10,
        num_train_frames=100_000,
        num_eval_frames=24_000,
        num_envs=8,
        eval_exploration_epsilon=0.001,
        final_eval_epsilon=0.001,
        environment_height=52,
        environment_width=52,
        frame_differences=True,
        conv_filters=(16, 32),
        conv_sizes=(8, 4),
        conv_strides=(4, 2),
        hidden_units=128,
        dueling=True,
        shared_bias=False,
        optimizer="adam",
        learning_rate=1e-3,
        final_learning_rate_fraction=0.1,
        optimizer_epsilon=1.5e-4,
        n_steps=10,
        additional_discount=0.985,
        learn_period=16,
        target_network_update_period=2_000,
        replay_capacity=100_000,
        min_replay_capacity_fraction=0.04,
        exploration_epsilon_end_value=0.01,
        exploration_epsilon_decay_frames=80_000,
    ),
}


def make_network(config: Config, spec: parts.Spec) -> parts.Network:
    stream = parts.stream(config.hidden_units, config.shared_bias)
    return lambda s: parts.q_head(config.torso(s), stream, spec.num_actions, config.dueling)


def td_losses(td_errors: jax.Array, grad_error_bound: float) -> parts.Losses:
    """Half the squared error, with its gradient clipped.

    The clip acts on the way back, so after any importance weight and the mean over the batch.
    """
    clipped = rlax.clip_gradient(td_errors, -grad_error_bound, grad_error_bound)
    return parts.Losses(rlax.l2_loss(clipped), priorities=jnp.abs(td_errors))


def make_loss(grad_error_bound: float) -> parts.Loss:
    def compute_loss(
        online: parts.Network, target: parts.Network, b: parts.Transitions
    ) -> parts.Losses:
        q_tm1, q_t = online(b.s_tm1).q_values, target(b.s_t).q_values
        td_errors = jax.vmap(rlax.q_learning)(q_tm1, b.a_tm1, b.r_t, b.discount_t, q_t)
        return td_losses(td_errors, grad_error_bound)

    return compute_loss


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    network = make_network(config, spec)
    return experiment.replay_agent(config, network, make_loss(config.grad_error_bound))


if __name__ == "__main__":
    experiment.main(__name__)
