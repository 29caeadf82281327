"""Torsos, to be called inside `hk.transform`. States are [B, *frame_shape, stack_size]."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.environments.observations import OBSERVATION_VERSION, is_image_shape
from dqn_zoo_lite.parts.networks import encoders, layers

_DIFFERENCE_GAIN = 8.0

Convolutions = Sequence[tuple[int, int, int]]  # Filters, kernel size and stride of each layer.


@dataclasses.dataclass(frozen=True)
class ImageAndVector:
    """The states that a network receives if observations have both an image and other entries."""

    image: jax.Array  # [B, *image_shape, stack_size]
    vector: jax.Array  # [B, features, stack_size] float32


def unpack_states(states: jax.Array, image_shape: Sequence[int]) -> ImageAndVector:
    """Splits [B, N, stack_size] stacks of the flat frames of `ObservationEncoder`."""
    batch_size, _, stack_size = states.shape
    image, vector = jnp.split(states, [math.prod(image_shape)], axis=1)
    if states.dtype == jnp.uint8:
        vector_bytes = vector.reshape(batch_size, -1, 4, stack_size).swapaxes(2, 3)
        vector = jax.lax.bitcast_convert_type(vector_bytes, jnp.float32)
    return ImageAndVector(image.reshape(batch_size, *image_shape, stack_size), vector)


def _scale_inputs(states: jax.Array, divisor: int = 255) -> jax.Array:
    x = states.astype(jnp.float32)
    return x / divisor if states.dtype == jnp.uint8 else x


def fill_padding(states: jax.Array) -> jax.Array:
    """Repeats the latest frame over the zeros that end an episode's first stacks: AB00 to ABBB."""
    batch_size, height, stack_size = len(states), states.shape[1], states.shape[-1]
    # Reducing over whole rows first lets a CPU vectorize this.
    is_nonzero = (states != 0).reshape(batch_size, height, -1).any(axis=1)
    is_real = is_nonzero.reshape(batch_size, -1, stack_size).any(axis=1)
    positions = jnp.arange(stack_size)[None]
    latest = jnp.where(is_real, positions, 0).max(axis=1, keepdims=True)
    sources = jnp.minimum(positions, latest).reshape(batch_size, *[1] * (states.ndim - 2), -1)
    return jnp.take_along_axis(states, sources, axis=-1, mode="promise_in_bounds")


def compute_frame_differences(x: jax.Array) -> jax.Array:
    """Each older frame minus the latest, amplified, so that motion dominates the background."""
    is_older = jnp.broadcast_to(jnp.arange(x.shape[-1]) < x.shape[-1] - 1, x.shape)
    return jnp.where(is_older, _DIFFERENCE_GAIN * (x - x[..., -1:]), x)


def scale_images(
    states: jax.Array, frame_differences: bool, observation_version: int, image_divisor: int
) -> jax.Array:
    """[B, H, W, (channels,) stack_size] states to [B, H, W, C] float32, as `torso` describes."""
    if frame_differences and observation_version > 1:
        states = fill_padding(states)
    x = _scale_inputs(states, image_divisor)
    return (compute_frame_differences(x) if frame_differences else x).reshape(*x.shape[:3], -1)


def compute_receptive_field(convolutions: Convolutions) -> tuple[int, int]:
    """The side of the input patch behind one output, and the total stride, in pixels."""
    field, total_stride = 1, 1
    for _, size, stride in convolutions:
        field, total_stride = field + (size - 1) * total_stride, total_stride * stride
    return field, total_stride


def _apply_convolutions(x: jax.Array, convolutions: Convolutions) -> jax.Array:
    field, total_stride = compute_receptive_field(convolutions)
    if field > min(x.shape[1:3]):
        raise ValidationError(
            f"An image of {x.shape[1]}x{x.shape[2]} pixels is too small for the convolutions, "
            f"which require {field}x{field}. Change the frame size, --conv_sizes or --conv_strides."
        )
    # The other pixels reach no output.
    height, width = (side - (side - field) % total_stride for side in x.shape[1:3])
    return encoders.flatten_features(
        encoders.apply_convolutions(x[:, :height, :width], convolutions)
    )


def _apply_mlp(x: jax.Array, mlp_units: Sequence[int]) -> jax.Array:
    x = x.reshape(len(x), -1)
    for number, units in enumerate(mlp_units, start=1):
        x = jax.nn.relu(layers.Linear(units, name=f"mlp{number}")(x))
    return x


def torso(
    states: jax.Array | ImageAndVector,
    convolutions: Convolutions,
    mlp_units: Sequence[int],
    frame_differences: bool = False,
    observation_version: int = OBSERVATION_VERSION,
    image_divisor: int = 255,
) -> jax.Array:
    """Returns [B, features], from convolutions for images and from an MLP for other states.

    Args:
      states: [B, *frame_shape, stack_size]. A uint8 vector is divided by 255.
      convolutions: (filters, kernel size, stride) of each layer.
      mlp_units: the width of each MLP layer.
      frame_differences: whether the convolutions receive differences from the latest frame.
      observation_version: 1 gives the network of release 0.1.0, which reads images under 20x20 as
        vectors, scales no vector, and subtracts the zero padding in `frame_differences`.
      image_divisor: a uint8 image is divided by it.
    """
    if isinstance(states, ImageAndVector):
        image_features = torso(
            states.image, convolutions, mlp_units, frame_differences, image_divisor=image_divisor
        )
        return jnp.concatenate([image_features, _apply_mlp(states.vector, mlp_units)], axis=1)
    if not is_image_shape(states.shape[1:-1], observation_version):
        x = _scale_inputs(states) if observation_version > 1 else states.astype(jnp.float32)
        return _apply_mlp(x, mlp_units)
    images = scale_images(states, frame_differences, observation_version, image_divisor)
    return _apply_convolutions(images, convolutions)
