"""SPR: data-efficient Rainbow that also predicts its own latent states several steps ahead.

Schwarzer et al. 2021 (arXiv 2007.05929).
"""

import dataclasses
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.c51 import run_experiment as c51
from dqn_zoo_lite.experiment import setting
from dqn_zoo_lite.rainbow import run_experiment as rainbow
from dqn_zoo_lite.spr import networks


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(rainbow.Config):
    prediction_steps: int = setting(5, "Steps ahead whose latent states are predicted.", at_least=1)
    prediction_weight: float = setting(5.0, "Weight of the mean prediction loss.", at_least=0)
    transition_batch_norm: bool = setting(True, "Batch normalization in the transition model.")
    shared_hidden_layer: bool = setting(
        False,
        "The dueling streams share one hidden layer.",
        applies_if=(lambda c: c.dueling, "--dueling"),
    )
    shared_bias: bool = setting(False, applies_if=(lambda c: False, "another agent"))
    augmentation: bool = True
    hidden_units: int = 256
    noisy_weight_init: float = 0.5
    n_steps: int = 10
    target_ema_rate: float = 1.0  # The target network equals the online network.
    learning_rate: float = 1e-4
    optimizer_epsilon: float = 1.5e-4
    learn_period: int = 4
    updates_per_period: int = 2
    replay_capacity: int = 128_000  # The whole run, with each episode's last frame.
    min_replay_capacity_fraction: float = 2_000 / 128_000
    exploration_epsilon_begin_value: float = 1.0
    exploration_epsilon_end_value: float = 0.0
    exploration_epsilon_decay_frames: int = 4 * 2_001
    eval_noise: bool = False
    eval_exploration_epsilon: float = 0.001
    final_eval_epsilon: float = 0.001
    num_iterations: int = 4
    num_train_frames: int = 100_000
    num_eval_frames: int = 20_000


PRESETS = {
    "small": experiment.SMALL.but(augmentation=False, updates_per_period=1, prediction_steps=2)
}


class Batch(NamedTuple):
    transitions: parts.Transitions
    sequences: parts.Sequences  # The steps that follow `transitions.s_tm1`.


def make_network(config: Config, spec: parts.Spec) -> parts.Network:
    support = c51.make_support(config)
    noise_scale = config.noisy_weight_init if config.noisy else None

    def apply_network(states: jax.Array, actions: jax.Array | None = None) -> networks.Outputs:
        latent = parts.normalize_min_max(config.encode_states(states))
        hidden = networks.HiddenLayers(config.hidden_units, noise_scale, config.shared_hidden_layer)
        features = parts.flatten_features(latent)
        head_arguments = (features, hidden.apply_stream, spec.num_actions)
        if config.distributional:
            q_values, q_logits, value = parts.categorical_head(
                *head_arguments, support, config.dueling
            )
        else:
            (q_values, value), q_logits = parts.q_head(*head_arguments, config.dueling), None
        projection, predictions = hidden.project_features(features), None
        if hk.running_init():  # Creates the parameters that only the loss uses.
            actions = jnp.zeros((len(latent), 1), jnp.int32)
        if actions is not None:
            latents = networks.predict_latents(
                latent, actions, spec.num_actions, config.transition_batch_norm
            )
            projections = hidden.project_features(latents.reshape(*actions.shape, -1))
            predictions = parts.Linear(projection.shape[-1], name="predictor")(projections)
        return networks.Outputs(q_values, q_logits, value, projection, predictions)

    return apply_network


def flatten_time(x: jax.Array) -> jax.Array:
    return x.reshape(-1, *x.shape[2:])


def make_loss(q_loss: parts.Loss, prediction_weight: float) -> parts.Loss:
    def compute_loss(online: parts.Network, target: parts.Network, batch: Batch) -> parts.Losses:
        transitions, sequences = batch
        outputs = online(transitions.s_tm1, sequences.a_tm1)

        def apply_online(states: jax.Array) -> Any:  # Both losses share one pass of the encoder.
            return outputs if states is transitions.s_tm1 else online(states)

        losses = q_loss(apply_online, target, transitions)
        targets = target(flatten_time(sequences.s_t)).projection.reshape(outputs.predictions.shape)
        # The squared distance between unit vectors.
        distances = 2 * optax.cosine_distance(outputs.predictions, targets, epsilon=1e-6)
        is_before_terminal = jnp.cumprod(sequences.discount_t > 0, axis=1)
        prediction_loss = jnp.mean(distances * (sequences.mask & is_before_terminal), axis=1)
        return losses._replace(
            values=losses.values + prediction_weight * prediction_loss,
            metrics={**(losses.metrics or {}), "prediction_loss": prediction_loss},
        )

    return compute_loss


def augment_batch(online: parts.BoundNetwork, target: Any, batch: Batch) -> Batch:
    s_t = batch.sequences.s_t
    s_t = parts.augment_states(flatten_time(s_t), online.next_rng_key()).reshape(s_t.shape)
    transitions = parts.augment_transitions(online, target, batch.transitions)
    return Batch(transitions, batch.sequences._replace(s_t=s_t))


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    def make_batch(source: parts.BatchSource) -> Batch:
        return Batch(source.gather_transitions(), source.gather_sequences(config.prediction_steps))

    agent = rainbow.build(config, spec)
    return agent._replace(
        network=make_network(config, spec),
        loss=make_loss(agent.loss, config.prediction_weight),
        make_batch=make_batch,
        transform_batch=augment_batch if config.augmentation else None,
    )


if __name__ == "__main__":
    experiment.main(__name__)
