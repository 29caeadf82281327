"""The one definition of a convolution and of a dense product, with an implementation per backend.

Every implementation is correct on any device, so the choice is made when a function is traced.
"""

import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.networks import winograd
from dqn_zoo_lite.parts.networks.layer_options import get_layer_options

_MIN_WINOGRAD_BATCH = 16  # With fewer images, transforming the kernel costs more than it saves.
_MAX_SMALL_ROW_COUNT = 128


def is_cpu_backend() -> bool:
    return jax.default_backend() == "cpu"


def _use_cpu_implementation() -> bool:
    return is_cpu_backend() and get_layer_options().compute_dtype == "float32"


def convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: str = "VALID") -> jax.Array:
    """[B, H, W, C] and [size, size, C, filters] to [B, H', W', filters]."""
    suits_winograd = len(x) >= _MIN_WINOGRAD_BATCH and len(kernel) <= winograd.MAX_TAPS * stride
    if suits_winograd and _use_cpu_implementation():
        if padding != "VALID":
            widths = jax.lax.padtype_to_pads(
                x.shape[1:3], kernel.shape[:2], (stride, stride), padding
            )
            x = jnp.pad(x, [(0, 0), *widths, (0, 0)])
        return winograd.convolve(x, kernel, stride)
    dtype = get_layer_options().compute_dtype
    return jax.lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    ).astype(kernel.dtype)


def apply_dense(x: jax.Array, weights: jax.Array) -> jax.Array:
    """[..., inputs] and [outputs, inputs] to [..., outputs]."""
    if not _use_cpu_implementation():
        dtype = get_layer_options().compute_dtype
        return (x.astype(dtype) @ weights.astype(dtype).T).astype(weights.dtype)
    # The barriers keep XLA from fusing neighboring operations into a slower kernel.
    barrier = jax.lax.optimization_barrier
    rows = barrier(x).reshape(-1, x.shape[-1])
    # IQN's samples are many rows too, once acting maps them over environments.
    if len(rows) > _MAX_SMALL_ROW_COUNT or x.ndim > 2:
        y = barrier(rows @ weights.T)
    else:  # The kernel repacks its right operand at each call, so that should be the small one.
        y = barrier(weights @ barrier(rows.T)).T
    return y.reshape(*x.shape[:-1], -1)
