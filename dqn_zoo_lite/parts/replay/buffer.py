"""A replay buffer that stores each frame once, and the rule for which indices are valid.

An index denotes the transition that starts from its frame. It becomes valid when its n-step
window is complete or its episode ends, and invalid when a frame of its stack is overwritten. An
episode's last frame starts no transition, so its index is never valid.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.environments.types import LAST, TimeSteps
from dqn_zoo_lite.parts.masking import Mask
from dqn_zoo_lite.parts.replay import sum_tree
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer, FrameBufferState


class ReplayState(NamedTuple):
    frames: FrameBufferState
    # [capacity] each: of the step that produced the index's frame.
    actions: jax.Array
    rewards: jax.Array
    discounts: jax.Array
    valid: sum_tree.Tree  # 1 at each valid index.


class ValidityUpdate(NamedTuple):
    """The indices that one insertion made valid or invalid. No index is listed twice."""

    indices: jax.Array
    added: jax.Array
    removed: jax.Array

    def apply(self, values: jax.Array, if_added: jax.Array, if_removed: float) -> jax.Array:
        """New values for `indices`, from their current `values`."""
        return jnp.where(self.added, if_added, jnp.where(self.removed, if_removed, values))


def count_valid(state: ReplayState) -> jax.Array:
    return sum_tree.get_total(state.valid)


def get_min_row_count(stack_size: int, n_steps: int) -> int:
    """The number of frames of one environment that a single transition spans."""
    return stack_size + n_steps


@dataclasses.dataclass(frozen=True)
class ReplayBuffer:
    """The shape of a replay buffer, and the pure functions on its `ReplayState`."""

    frame_buffer: FrameBuffer
    n_steps: int
    discount: float
    max_abs_reward: float

    def init(self) -> ReplayState:
        def make_zeros(dtype: jax.typing.DTypeLike) -> jax.Array:
            return jnp.zeros(self.frame_buffer.capacity, dtype)

        return ReplayState(
            frames=self.frame_buffer.init(),
            actions=make_zeros(jnp.int32),
            rewards=make_zeros(float),
            discounts=make_zeros(float),
            valid=sum_tree.build_tree(make_zeros(jnp.int32)),
        )

    def insert_timesteps(
        self, state: ReplayState, timesteps: TimeSteps, mask: Mask = None
    ) -> tuple[ReplayState, ValidityUpdate]:
        """Appends one step of every environment, unless `mask` is false."""
        frames = self.frame_buffer.insert_frames(state.frames, timesteps, mask)
        update = self._compute_validity_update(frames, timesteps.step_type == LAST)
        if mask is not None:
            update = update._replace(added=update.added & mask, removed=update.removed & mask)
        valid = update.apply(sum_tree.get_leaves(state.valid, update.indices), jnp.int32(1), 0)

        def set_head_row(array: jax.Array, values: jax.Array) -> jax.Array:
            return self.frame_buffer.set_row(array, frames.head, values, mask)

        rewards = jnp.clip(timesteps.reward, -self.max_abs_reward, self.max_abs_reward)
        state = ReplayState(
            frames,
            set_head_row(state.actions, timesteps.action),
            set_head_row(state.rewards, rewards),
            set_head_row(state.discounts, timesteps.discount * self.discount),
            sum_tree.set_leaves(state.valid, update.indices, valid),
        )
        return state, update

    def _compute_validity_update(
        self, frames: FrameBufferState, episode_ended: jax.Array
    ) -> ValidityUpdate:
        """The one validity rule. It covers n rows before the new row and one stack after it."""
        latest = self.frame_buffer.get_latest_indices(frames)[None, :]
        steps = jnp.arange(-self.n_steps, self.frame_buffer.stack_size)[:, None]
        indices = self.frame_buffer.offset_indices(latest, steps)
        in_this_episode = (steps < 0) & (-steps <= frames.episode_steps[latest])
        added = in_this_episode & ((steps == -self.n_steps) | episode_ended[None, :])
        removed = (steps >= 0) & (steps <= frames.episode_steps[indices])
        return ValidityUpdate(indices.ravel(), added.ravel(), removed.ravel())
