"""PQN: Q(lambda) on many environments, with layer normalization and no replay or target network.

Gallici et al. 2025 (arXiv 2407.04811).
"""

import dataclasses
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.experiment import setting


def apply_activation(x: jax.Array) -> jax.Array:
    """Layer normalization over the channels alone, and a ReLU."""
    return jax.nn.relu(hk.LayerNorm(-1, create_scale=True, create_offset=True, eps=1e-6)(x))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(experiment.EpsilonGreedyConfig):
    n_steps: int = setting(32, "Rollout length, in agent steps per environment.", at_least=1)
    return_lambda: float = setting(0.65, "Lambda of the returns.", at_least=0, at_most=1)
    num_epochs: int = setting(2, "Passes over each rollout.", at_least=1)
    num_minibatches: int = setting(32, "Gradient steps in each pass.", at_least=1)
    optimizer: str = setting("radam", choices=("centered_rmsprop", "rmsprop", "adam", "radam"))
    optimizer_epsilon: float = 1e-8
    max_global_grad_norm: float = 10.0
    num_envs: int = 128
    exploration_epsilon_end_value: float = 0.001
    exploration_epsilon_decay_frame_fraction: float = 0.1
    eval_exploration_epsilon: float = 0.0
    final_eval_epsilon: float = 0.0

    def count_gradient_steps(self) -> int:
        rollout_count = self.total_frames // (
            self.num_envs * self.n_steps * self.num_action_repeats
        )
        return rollout_count * self.num_epochs * self.num_minibatches

    def torso(self, states: Any) -> jax.Array:
        if isinstance(states, parts.ImageAndVector):
            return jnp.concatenate([self.torso(states.image), self.torso(states.vector)], axis=1)
        if self.is_image_batch(states):
            images = self.scale_images(states)
            x = parts.apply_convolutions(images, self.convolutions, activation=apply_activation)
            return parts.flatten_features(x)
        x = parts.torso(states, (), (), observation_version=self.observation_version)
        for number, units in enumerate(self.mlp_units, start=1):
            x = apply_activation(parts.Linear(units, name=f"mlp{number}")(x))
        return x


PRESETS = {
    "small": experiment.Preset(
        experiment.SMALL.description,
        num_iterations=10,
        num_train_frames=50_000,
        num_eval_frames=2_000,
        num_envs=32,
        n_steps=16,
        num_epochs=4,
        num_minibatches=4,
        return_lambda=0.95,
        mlp_units=(128,),
        hidden_units=128,
        learning_rate=1e-3,
        final_learning_rate_fraction=0.0,
        exploration_epsilon_end_value=0.2,
        exploration_epsilon_decay_frame_fraction=0.2,
    )
}


class Examples(NamedTuple):
    s_tm1: jax.Array  # [B, *frame_shape, stack_size]
    a_tm1: jax.Array  # [B]
    targets: jax.Array  # [B] lambda returns


def make_batch(source: parts.BatchSource) -> tuple[parts.Transitions, jax.Array]:
    """The rollout's [T * E] steps in time order, and whether each is a transition, not a reset."""
    return source.gather_transitions(), source.gather_sequences(1).mask[:, 0]


def compute_lambda_returns(
    return_lambda: float, r_t: jax.Array, discount_t: jax.Array, v_t: jax.Array, mask: jax.Array
) -> jax.Array:
    """[T, E] each. A return bootstraps fully at the rollout's end and at a time limit."""
    lambda_t = return_lambda * jnp.roll(mask, -1, axis=0)
    return jax.vmap(rlax.lambda_returns, in_axes=1, out_axes=1)(r_t, discount_t, v_t, lambda_t)


def compute_loss(online: parts.Network, _: Any, b: Examples) -> parts.Losses:
    errors = b.targets - rlax.batched_index(online(b.s_tm1).q_values, b.a_tm1)
    return parts.Losses(rlax.l2_loss(errors), priorities=jnp.abs(errors))


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    def apply_network(states: jax.Array) -> parts.QOutputs:
        x = apply_activation(parts.Linear(config.hidden_units, name="hidden")(config.torso(states)))
        with parts.use_layer_options(initializer="lecun_normal"):
            return parts.q_head(x, parts.apply_output_layer, spec.num_actions)

    def compute_targets(online: parts.BoundNetwork, _: Any, batch: Any) -> Examples:
        b, mask = batch
        s_t = b.s_t.reshape(config.n_steps, config.num_envs, *b.s_t.shape[1:])
        v_t = online.apply_sequentially(s_t).q_values.max(axis=2)
        r_t, discount_t, mask = (x.reshape(v_t.shape) for x in (b.r_t, b.discount_t, mask))
        targets = compute_lambda_returns(config.return_lambda, r_t, discount_t, v_t, mask)
        return Examples(b.s_tm1, b.a_tm1, targets.ravel())

    return parts.Agent(
        network=apply_network,
        loss=compute_loss,
        optimizer=config.make_optimizer(),
        sampler=parts.RolloutSampler(length=config.n_steps),
        n_steps=1,
        replay_capacity=config.num_envs * (config.n_steps + config.num_stacked_frames),
        min_replay_size=1,
        learn_period=parts.Period(config.n_steps, "steps"),
        epsilon=config.make_epsilon_schedule(),
        initializer="he_normal",
        make_batch=make_batch,
        transform_batch=compute_targets,
        epoch_count=config.num_epochs,
        minibatch_count=config.num_minibatches,
    )


if __name__ == "__main__":
    experiment.main(__name__)
