"""A ring buffer of single frames in time order, from which stacks are gathered on demand.

Each step writes one row, which holds a frame for each environment. The frame of environment `e`
in row `r` has the index `r * num_envs + e`.
"""

import dataclasses
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.environments.types import FIRST, Spec, TimeSteps
from dqn_zoo_lite.parts.masking import Mask, select_tree

_MAX_EPISODE_STEP = 2**30  # Keeps an endless episode from overflowing int32.


class FrameBufferState(NamedTuple):
    # Flat, because a TPU pads the last two axes of an array, and [84, 84] would grow by 74%.
    pixels: jax.Array  # [capacity, pixels per frame]
    episode_steps: jax.Array  # [capacity] steps since the episode's first frame
    head: jax.Array  # The row written last.


@dataclasses.dataclass(frozen=True)
class FrameBuffer:
    """The shape of a frame buffer, and the pure functions on its `FrameBufferState`."""

    spec: Spec
    row_count: int
    num_envs: int
    stack_size: int

    @classmethod
    def with_capacity(cls, spec: Spec, capacity: int, num_envs: int, stack_size: int) -> Self:
        """`capacity` is rounded up to whole rows."""
        return cls(spec, math.ceil(capacity / num_envs), num_envs, stack_size)

    @property
    def capacity(self) -> int:
        return self.row_count * self.num_envs

    def init(self) -> FrameBufferState:
        shape = (self.capacity, math.prod(self.spec.frame_shape))
        return FrameBufferState(
            pixels=jnp.zeros(shape, self.spec.frame_dtype),
            episode_steps=jnp.zeros(self.capacity, jnp.int32),
            head=jnp.int32(self.row_count - 1),
        )

    def get_latest_indices(self, state: FrameBufferState) -> jax.Array:
        """[E] the indices written last."""
        return state.head * self.num_envs + jnp.arange(self.num_envs)

    def offset_indices(self, indices: jax.Array, steps: jax.Array | int) -> jax.Array:
        """The indices of the same environments, `steps` later."""
        return (indices + steps * self.num_envs) % self.capacity

    def set_row(
        self, array: jax.Array, row: jax.Array, values: jax.Array, mask: Mask = None
    ) -> jax.Array:
        """Writes [E, ...] `values` to a [capacity, ...] array, unless `mask` is false."""
        start = row * self.num_envs
        if mask is not None:  # Selecting between whole arrays would copy them.
            values = jnp.where(
                mask, values, jax.lax.dynamic_slice_in_dim(array, start, len(values))
            )
        return jax.lax.dynamic_update_slice_in_dim(array, values, start, axis=0)

    def insert_frames(
        self, state: FrameBufferState, timesteps: TimeSteps, mask: Mask = None
    ) -> FrameBufferState:
        """Appends one row, unless `mask` is false."""
        previous_steps = state.episode_steps[self.get_latest_indices(state)]
        episode_steps = jnp.where(
            timesteps.step_type == FIRST, 0, jnp.minimum(previous_steps + 1, _MAX_EPISODE_STEP)
        )
        row = (state.head + 1) % self.row_count
        return FrameBufferState(
            self.set_row(state.pixels, row, timesteps.frame.reshape(self.num_envs, -1), mask),
            self.set_row(state.episode_steps, row, episode_steps, mask),
            select_tree(mask, row, state.head),
        )

    def gather_stacks(self, state: FrameBufferState, indices: jax.Array) -> jax.Array:
        """[B] indices to [B, *frame_shape, stack_size] states.

        The oldest frame comes first, and an episode starts with A000, AB00, ABC0, as in DQN Zoo.
        """
        earlier_count = jnp.minimum(state.episode_steps[indices], self.stack_size - 1)[:, None]
        steps = jnp.arange(self.stack_size)[None, :] - earlier_count
        frame_indices = self.offset_indices(indices[:, None], steps)
        pixels = state.pixels.at[frame_indices].get(mode="promise_in_bounds")
        pixels = jnp.where((steps <= 0)[..., None], pixels, 0)
        # On a CPU, a transpose is much faster alone than fused with its neighbors.
        barrier = jax.lax.optimization_barrier
        stacks = barrier(barrier(pixels).swapaxes(1, 2).reshape(len(indices), -1))
        return stacks.reshape(-1, *self.spec.frame_shape, self.stack_size)
