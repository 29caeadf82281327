"""Encoders of [B, H, W, C] images whose outputs keep their spatial axes."""

import functools
from collections.abc import Callable, Sequence

import haiku as hk
import jax

from dqn_zoo_lite.parts.networks import layers

_MIN_RANGE = 1e-5


def flatten_features(x: jax.Array) -> jax.Array:
    """[B, ...] to [B, features]."""
    # Without the barrier, XLA finishes the last convolution again for each of IQN's samples.
    return jax.lax.optimization_barrier(x).reshape(len(x), -1)


def apply_convolutions(
    images: jax.Array,
    convolutions: Sequence[tuple[int, int, int]],
    padding: str = "VALID",
    activation: Callable[[jax.Array], jax.Array] = jax.nn.relu,
) -> jax.Array:
    """Applies each (filters, kernel size, stride) convolution, followed by `activation`."""
    for number, (filters, size, stride) in enumerate(convolutions, start=1):
        layer = layers.Conv(filters, size, stride, f"conv{number}", padding=padding)
        images = activation(layer(images))
    return images


def apply_max_pool(images: jax.Array) -> jax.Array:
    """3x3 with stride 2, which halves each side, rounding up."""
    return hk.max_pool(images, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def apply_impala(
    images: jax.Array,
    stage_channels: Sequence[int],
    *,
    spectral_norm: bool = False,
    is_training: bool = False,
) -> jax.Array:
    """The residual encoder of Espeholt et al. 2018 (arXiv 1802.01561), with a final ReLU.

    Args:
      images: [B, H, W, C].
      stage_channels: of each stage: a convolution, a max-pool and two residual blocks.
      spectral_norm: whether the residual blocks' kernels are divided by their spectral norm.
      is_training: whether the estimates of those norms advance by one power iteration.
    """

    def make_convolution(channels: int, name: str, is_residual: bool) -> layers.Conv:
        normalize = None
        if spectral_norm and is_residual:
            normalize = functools.partial(
                hk.SpectralNorm(name=f"{name}_norm"), update_stats=is_training
            )
        return layers.Conv(channels, 3, 1, name, padding="SAME", transform_kernel=normalize)

    x = images
    for stage, channels in enumerate(stage_channels, start=1):
        x = apply_max_pool(make_convolution(channels, f"conv{stage}", False)(x))
        for block in (1, 2):
            residual = x
            for layer in (1, 2):
                convolution = make_convolution(channels, f"conv{stage}_{block}_{layer}", True)
                residual = convolution(jax.nn.relu(residual))
            x += residual
    return jax.nn.relu(x)


def normalize_min_max(x: jax.Array) -> jax.Array:
    """Rescales each example of [B, ...] to [0, 1]."""
    axes = tuple(range(1, x.ndim))
    minimum = x.min(axes, keepdims=True)
    return (x - minimum) / (x.max(axes, keepdims=True) - minimum + _MIN_RANGE)
