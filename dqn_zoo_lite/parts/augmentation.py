"""DrQ's image augmentation (Kostrikov et al. 2020, arXiv 2004.13649)."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.agent import BoundNetwork
from dqn_zoo_lite.parts.replay.batches import Transitions

_MAX_SHIFT = 4  # Pixels.
_INTENSITY_SCALE = 0.05


def augment_states(states: jax.Array, key: jax.Array) -> jax.Array:
    """Shifts each [B, H, W, ...] state by up to 4 pixels, repeating its edges, and scales it.

    The factor is 1 + 0.05 n, with n standard normal and clipped to [-2, 2]. uint8 states are
    rounded back to uint8, so that a network scales them as it scales every other state.
    """
    if states.ndim < 4 or min(states.shape[1:3]) <= 2 * _MAX_SHIFT:
        raise ValidationError(
            f"Augmentation requires images with sides over {2 * _MAX_SHIFT} pixels, but states "
            f"have the shape {states.shape[1:]}. Use --noaugmentation."
        )
    shift_key, intensity_key = jax.random.split(key)
    offsets = jax.random.randint(shift_key, (len(states), 2), 0, 2 * _MAX_SHIFT + 1)
    factors = 1 + _INTENSITY_SCALE * jnp.clip(
        jax.random.normal(intensity_key, (len(states),)), -2, 2
    )

    def augment_state(state: jax.Array, offset: jax.Array, factor: jax.Array) -> jax.Array:
        height, width, depth = *state.shape[:2], math.prod(state.shape[2:])
        padding = [(_MAX_SHIFT, _MAX_SHIFT)] * 2 + [(0, 0)]
        padded = jnp.pad(state.reshape(height, width, depth), padding, "edge")
        shifted = jax.lax.dynamic_slice(padded, (*offset, 0), (height, width, depth))
        return shifted.reshape(state.shape) * factor

    augmented = jax.vmap(augment_state)(states, offsets, factors)
    if states.dtype == jnp.uint8:
        augmented = jnp.minimum(jnp.round(augmented), 255)
    return augmented.astype(states.dtype)


def augment_transitions(online: BoundNetwork, _: Any, batch: Transitions) -> Transitions:
    """An `Agent.transform_batch` that augments `s_tm1` and `s_t` independently."""
    s_tm1, s_t = (augment_states(s, online.next_rng_key()) for s in (batch.s_tm1, batch.s_t))
    return batch._replace(s_tm1=s_tm1, s_t=s_t)
