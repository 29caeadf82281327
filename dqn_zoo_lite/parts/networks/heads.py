"""Network outputs, streams and heads, to be called inside `hk.transform`."""

from collections.abc import Callable
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite.parts.networks import layers
from dqn_zoo_lite.parts.networks.layer_options import use_layer_options

# Action values often differ by less than bfloat16 resolves, so output layers never use it.
_OUTPUT_DTYPE = "float32"


class QOutputs(NamedTuple):
    q_values: jax.Array  # [B, actions]
    state_value: jax.Array | None = None  # [B] from the value stream of a dueling network.


class CategoricalOutputs(NamedTuple):
    q_values: jax.Array  # [B, actions]
    q_logits: jax.Array  # [B, actions, atoms]
    state_value: jax.Array | None = None


class QuantileOutputs(NamedTuple):
    q_values: jax.Array  # [B, actions]
    q_dist: jax.Array  # [B, quantiles, actions]
    tau: jax.Array  # [B, quantiles]


class PolicyOutputs(NamedTuple):
    logits: jax.Array  # [B, actions]
    value: jax.Array  # [B]


Stream = Callable[..., jax.Array]  # (features, num_outputs, prefix="") to [..., num_outputs]


def apply_output_layer(
    x: jax.Array, num_outputs: int, prefix: str = "", shared_bias: bool = False
) -> jax.Array:
    """A `Stream` without a hidden layer, for dueling streams that share one."""
    with use_layer_options(compute_dtype=_OUTPUT_DTYPE):
        return layers.Linear(num_outputs, shared_bias, name=f"{prefix}output")(x)


def stream(hidden_units: int, shared_bias: bool = False) -> Stream:
    """A hidden layer and an output layer."""

    def apply_stream(x: jax.Array, num_outputs: int, prefix: str = "") -> jax.Array:
        x = jax.nn.relu(layers.Linear(hidden_units, name=f"{prefix}hidden")(x))
        return apply_output_layer(x, num_outputs, prefix, shared_bias)

    return apply_stream


def noisy_stream(hidden_units: int, initial_scale: float, output_mean_bias: bool = True) -> Stream:
    """A hidden layer and an output layer, both noisy."""

    def apply_stream(x: jax.Array, num_outputs: int, prefix: str = "") -> jax.Array:
        hidden = layers.NoisyLinear(hidden_units, initial_scale, name=f"{prefix}hidden")
        output = layers.NoisyLinear(num_outputs, initial_scale, output_mean_bias, f"{prefix}output")
        x = jax.nn.relu(hidden(x))
        with use_layer_options(compute_dtype=_OUTPUT_DTYPE):
            return output(x)

    return apply_stream


def _compute_action_outputs(
    features: jax.Array, stream: Stream, num_actions: int, width: int, dueling: bool
) -> tuple[jax.Array, jax.Array | None]:
    """[..., actions, width] outputs and, if `dueling`, the value stream's [..., width] output."""
    prefix = "advantage_" if dueling else ""
    outputs = stream(features, num_actions * width, prefix)
    outputs = outputs.reshape(*features.shape[:-1], num_actions, width)
    if not dueling:
        return outputs, None
    value = stream(features, width, "value_")
    return value[..., None, :] + outputs - outputs.mean(axis=-2, keepdims=True), value


def q_head(
    features: jax.Array, stream: Stream, num_actions: int, dueling: bool = False
) -> QOutputs:
    """Action values; if `dueling`, V + A - mean(A) (Wang et al. 2016, equation 9)."""
    q_values, value = _compute_action_outputs(features, stream, num_actions, 1, dueling)
    return QOutputs(q_values[..., 0], None if value is None else value[..., 0])


def categorical_head(
    features: jax.Array,
    stream: Stream,
    num_actions: int,
    support: np.ndarray,
    dueling: bool = False,
) -> CategoricalOutputs:
    """A distribution over `support` for each action. Dueling streams add as logits."""

    def compute_mean(logits: jax.Array) -> jax.Array:
        return jnp.sum(jax.nn.softmax(logits) * jnp.broadcast_to(support, logits.shape), axis=-1)

    logits, value = _compute_action_outputs(features, stream, num_actions, len(support), dueling)
    return CategoricalOutputs(
        compute_mean(logits), logits, None if value is None else compute_mean(value)
    )


def quantile_head(
    features: jax.Array, stream: Stream, num_actions: int, num_quantiles: int
) -> QuantileOutputs:
    """Quantiles at the midpoints (i + 0.5) / N (Dabney et al. 2018, arXiv 1710.10044)."""
    q_dist = stream(features, num_quantiles * num_actions).reshape(-1, num_quantiles, num_actions)
    tau = (jnp.arange(num_quantiles) + 0.5) / num_quantiles
    return QuantileOutputs(q_dist.mean(axis=1), q_dist, jnp.broadcast_to(tau, q_dist.shape[:2]))


def implicit_quantile_head(
    features: jax.Array,
    stream: Stream,
    num_actions: int,
    num_samples: int,
    latent_dim: int,
    dueling: bool = False,
    first_frequency: int = 1,
) -> QuantileOutputs:
    """Quantiles at random fractions (Dabney et al. 2018, arXiv 1806.06923).

    Args:
      features: [B, features] from the torso.
      stream: applied to the features times each fraction's embedding.
      num_actions: the size of the action set.
      num_samples: fractions per state.
      latent_dim: cosines per fraction.
      dueling: whether there are separate value and advantage streams.
      first_frequency: of the cosines cos(pi i tau). DQN Zoo starts at 1, and the paper at 0.
    """
    tau = jax.random.uniform(hk.next_rng_key(), (len(features), num_samples))
    cosines = jnp.cos(
        jnp.pi * tau[..., None] * (first_frequency + jnp.arange(latent_dim))[None, None]
    )
    embedding = jax.nn.relu(layers.Linear(features.shape[-1], name="tau_embedding")(cosines))
    q_dist = q_head(embedding * features[:, None], stream, num_actions, dueling).q_values
    return QuantileOutputs(q_dist.mean(axis=1), q_dist, tau)
