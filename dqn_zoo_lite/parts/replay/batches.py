"""From indices of a replay buffer to batches of n-step transitions or of sequences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.replay.buffer import ReplayBuffer, ReplayState


class Transitions(NamedTuple):
    """A batch of n-step transitions: `s_t` is n steps after `s_tm1`, or the episode's end."""

    s_tm1: jax.Array  # [B, *frame_shape, stack_size]
    a_tm1: jax.Array  # [B]
    r_t: jax.Array  # [B] the discounted sum of the clipped rewards
    discount_t: jax.Array  # [B] the product of the discounts, the agent's included
    s_t: jax.Array  # [B, *frame_shape, stack_size]


class Sequences(NamedTuple):
    """The T steps that follow each index. Step t applies `a_tm1[t]` and results in `s_t[t]`."""

    a_tm1: jax.Array  # [B, T]
    r_t: jax.Array  # [B, T] clipped
    discount_t: jax.Array  # [B, T] the agent's discount factor included
    s_t: jax.Array  # [B, T, *frame_shape, stack_size]
    mask: jax.Array  # [B, T] false for steps past the episode's end or the latest insertion


class BatchSource(NamedTuple):
    """The sampled indices of a replay buffer, from which `Agent.make_batch` gathers a batch."""

    replay: ReplayBuffer
    state: ReplayState
    indices: jax.Array  # [B]
    update_count: ArrayLike = 0  # The learner's, for schedules.

    def _get_window(self, length: int) -> tuple[jax.Array, jax.Array]:
        """[B, length] indices of the following steps, and whether each exists."""
        frame_buffer, frames = self.replay.frame_buffer, self.state.frames
        steps = jnp.arange(1, length + 1)[None, :]
        window = frame_buffer.offset_indices(self.indices[:, None], steps)
        rows = self.indices[:, None] // frame_buffer.num_envs
        is_written = steps <= (frames.head - rows) % frame_buffer.row_count
        return window, is_written & (frames.episode_steps[window] >= steps)

    def _gather_states(self, indices: jax.Array) -> jax.Array:
        return self.replay.frame_buffer.gather_stacks(self.state.frames, indices)

    def gather_transitions(
        self, n_steps: ArrayLike | None = None, discount: ArrayLike | None = None
    ) -> Transitions:
        """A return ends early with its episode or at the latest insertion.

        Args:
          n_steps: a scheduled length of the returns, from 1 to the agent's `n_steps`.
          discount: a scheduled discount factor, instead of `additional_discount`.
        """
        replay, state = self.replay, self.state
        window, in_window = self._get_window(replay.n_steps)
        if n_steps is not None:
            in_window &= jnp.arange(replay.n_steps)[None, :] < n_steps
        discounts = state.discounts[window]
        if discount is not None:
            if not replay.discount:
                raise ValidationError(
                    "A scheduled discount requires an additional_discount above 0."
                )
            discounts *= discount / jnp.float32(replay.discount)  # They were stored multiplied.
        discounts = jnp.cumprod(jnp.where(in_window, discounts, 1.0), axis=1)
        weights = jnp.concatenate([jnp.ones_like(discounts[:, :1]), discounts[:, :-1]], axis=1)
        last_indices = replay.frame_buffer.offset_indices(self.indices, in_window.sum(axis=1))
        return Transitions(
            s_tm1=self._gather_states(self.indices),
            a_tm1=state.actions[window[:, 0]],
            r_t=jnp.sum(jnp.where(in_window, weights * state.rewards[window], 0.0), axis=1),
            discount_t=discounts[:, -1],
            s_t=self._gather_states(last_indices),
        )

    def gather_sequences(self, length: int) -> Sequences:
        """Masked steps have zero actions, rewards and discounts, and arbitrary states."""
        state = self.state
        window, mask = self._get_window(length)
        scalars = (
            jnp.where(mask, x[window], 0) for x in (state.actions, state.rewards, state.discounts)
        )
        states = self._gather_states(window.ravel())
        a_tm1, r_t, discount_t = scalars
        return Sequences(
            a_tm1, r_t, discount_t, states.reshape(window.shape + states.shape[1:]), mask
        )
