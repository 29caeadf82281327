"""Atari preprocessing in JAX, bit for bit equal to `environments/atari_preprocessing.py`."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite.parts.environments import atari_preprocessing

_FRACTION_BITS = 22  # Of Pillow's fixed-point filter weights.


def _compute_filter_taps(input_size: int, output_size: int) -> tuple[np.ndarray, np.ndarray]:
    """[taps, output_size] input indices and fixed-point weights of Pillow's bilinear filter."""
    scale = input_size / output_size
    support = max(scale, 1.0)
    centers = (np.arange(output_size) + 0.5) * scale
    first_indices = np.maximum((centers - support + 0.5).astype(int), 0)
    indices = first_indices + np.arange(math.ceil(2 * support))[:, None]
    distances = np.abs((indices - centers + 0.5) * (1 / support))
    weights = np.where(indices < input_size, np.maximum(1 - distances, 0), 0)
    fixed_point = (weights / weights.sum(axis=0) * 2**_FRACTION_BITS + 0.5).astype(np.int32)
    return np.minimum(indices, input_size - 1), fixed_point


def _resize_axis(images: jax.Array, size: int, axis: int) -> jax.Array:
    """Resizes one axis of [E, rows, columns] uint8 images."""
    shape = [size if index == axis else 1 for index in range(images.ndim)]
    total = sum(
        jnp.take(images, indices, axis, mode="clip").astype(jnp.int32) * weights.reshape(shape)
        for indices, weights in zip(*_compute_filter_taps(images.shape[axis], size), strict=True)
    )
    return jnp.asarray((total + 2 ** (_FRACTION_BITS - 1)) >> _FRACTION_BITS, jnp.uint8)


def preprocess_screens(
    screens: jax.Array, palettes: jax.Array, frame_shape: tuple[int, ...]
) -> jax.Array:
    """Returns [E, *frame_shape] uint8 frames.

    Args:
      screens: [E, 2, rows, columns] uint8 palette indices of the last two frames of a step.
      palettes: [E] indices into `atari_preprocessing.load_palettes()`.
      frame_shape: the output's (height, width).
    """
    table = jnp.asarray(atari_preprocessing.load_palettes().ravel())
    colors = jnp.take(table, 256 * palettes[:, None, None, None] + screens, mode="clip")
    luma = atari_preprocessing.compute_pooled_luma(colors[:, 0], colors[:, 1])
    # The barriers keep XLA from recomputing each pass for every tap of the next one.
    barrier = jax.lax.optimization_barrier
    resized_rows = _resize_axis(barrier(luma), frame_shape[1], axis=2)
    return _resize_axis(barrier(resized_rows), frame_shape[0], axis=1)
