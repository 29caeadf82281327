"""SPR's network: a Q-network whose first hidden layer also projects predicted latent states."""

from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from dqn_zoo_lite import parts


class Outputs(NamedTuple):
    q_values: jax.Array  # [B, actions]
    q_logits: jax.Array | None  # [B, actions, atoms]
    state_value: jax.Array | None  # [B]
    projection: jax.Array  # [B, P] of the state's latent.
    predictions: jax.Array | None  # [B, K, P] of the projections after each of K actions.


class HiddenLayers:
    """The Q head's streams. Their hidden layers, without noise or ReLU, are the projection.

    Args:
      units: of each hidden layer.
      noise_scale: the initial scale of noisy layers, or None for plain layers.
      is_shared: whether the dueling streams share one hidden layer.
    """

    def __init__(self, units: int, noise_scale: float | None, is_shared: bool) -> None:
        self._units, self._noise_scale, self._is_shared = units, noise_scale, is_shared
        self._layers: dict[str, Any] = {}
        self._activations: dict[str, jax.Array] = {}

    def _make_layer(self, units: int, name: str) -> Any:
        if self._noise_scale is None:
            return parts.Linear(units, name=name)
        return parts.NoisyLinear(units, self._noise_scale, name=name)

    def apply_stream(self, features: jax.Array, num_outputs: int, prefix: str = "") -> jax.Array:
        """A `parts.Stream`, to be called with the same `features` for each `prefix`."""
        name = "hidden" if self._is_shared else f"{prefix}hidden"
        if name not in self._layers:
            self._layers[name] = self._make_layer(self._units, name)
            self._activations[name] = jax.nn.relu(self._layers[name](features))
        with parts.use_layer_options(compute_dtype="float32"):
            return self._make_layer(num_outputs, f"{prefix}output")(self._activations[name])

    def project_features(self, features: jax.Array) -> jax.Array:
        with parts.use_layer_options(use_noise=False):
            return jnp.concatenate([layer(features) for layer in self._layers.values()], axis=-1)


def predict_latents(
    latent: jax.Array, actions: jax.Array, num_actions: int, use_batch_norm: bool
) -> jax.Array:
    """Applies the transition model for each of [B, K] actions: [B, H, W, C] to [B, K, H, W, C].

    It runs in updates only, so batch normalization always uses the batch's statistics.
    """
    channels, size = latent.shape[-1], min(3, latent.shape[1])
    first, second = (
        parts.Conv(channels, size, 1, f"transition{number}", padding="SAME") for number in (1, 2)
    )
    batch_norm = hk.BatchNorm(True, True, decay_rate=0.9, name="transition_norm")
    latents = []
    for action in actions.T:
        one_hot = jax.nn.one_hot(action, num_actions)[:, None, None]
        planes = jnp.broadcast_to(one_hot, (*latent.shape[:-1], num_actions))
        x = jax.nn.relu(first(jnp.concatenate([latent, planes], axis=-1)))
        x = batch_norm(x, is_training=True) if use_batch_norm else x
        latent = parts.normalize_min_max(jax.nn.relu(second(x)))
        latents.append(latent)
    return jnp.stack(latents, axis=1)
