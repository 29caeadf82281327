"""Frame stacking and action selection without learning."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite.parts import acting
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments.types import FIRST, RecordLayout
from dqn_zoo_lite.parts.records import unpack_records, view_bytes
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer, FrameBufferState

# With fewer values in a frame, a smaller batch saves less time than compiling it costs.
_MIN_LARGE_FRAME_SIZE = 1_000


class EvaluationActorState(NamedTuple):
    frames: FrameBufferState
    keys: acting.ActorKeys


class EvaluationActor:
    """Stacks frames and selects actions for `num_envs` environments.

    Attributes:
      dtype: the record that `select_actions` takes for each environment. Besides the step, the
        caller sets `epsilon`, and the `episode_key` from which the episode's randomness derives.
    """

    def __init__(self, agent: Agent, layout: RecordLayout, stack_size: int, num_envs: int) -> None:
        agent = agent.prepare_for_evaluation()
        self._spec = layout.spec
        extra_fields = [("episode_key", "u4", (2,)), ("epsilon", "f4"), ("index", "i4")]
        self.dtype = layout.make_dtype(extra_fields)
        self.frame_buffer = FrameBuffer(layout.spec, stack_size, num_envs, stack_size)
        self._select = functools.partial(acting.select_actions, agent, layout.spec.num_actions)
        self._step = jax.jit(self._compute_step, donate_argnames="state")

    def init(self) -> EvaluationActorState:
        shape = (self.frame_buffer.num_envs, 2)
        keys = acting.ActorKeys(jnp.zeros(shape, jnp.uint32), jnp.zeros(shape, jnp.uint32))
        return EvaluationActorState(self.frame_buffer.init(), keys)

    def _compute_step(
        self, params: hk.Params, state: EvaluationActorState, record_bytes: jax.Array
    ) -> tuple[EvaluationActorState, jax.Array]:
        timesteps, extras = unpack_records(record_bytes, self.dtype, self._spec)
        frame_buffer, indices = self.frame_buffer, extras["index"]

        def scatter_rows(values: jax.Array) -> jax.Array:
            # The other environments' episodes have ended, so their frames are never read.
            zeros = jnp.zeros_like(values, shape=(frame_buffer.num_envs, *values.shape[1:]))
            return zeros.at[indices].set(values)

        frames = frame_buffer.insert_frames(state.frames, jax.tree.map(scatter_rows, timesteps))
        states = frame_buffer.gather_stacks(
            frames, frame_buffer.get_latest_indices(frames)[indices]
        )
        is_first = timesteps.step_type == FIRST
        rng_key = jnp.where(is_first[:, None], extras["episode_key"], state.keys.rng_key[indices])
        keys = acting.ActorKeys(rng_key, state.keys.noise[indices])
        keys, actions, values = self._select(params, keys, states, is_first, extras["epsilon"][0])
        state = EvaluationActorState(frames, jax.tree.map(scatter_rows, keys))
        return state, jnp.stack([actions.astype(values.dtype), values])

    def select_actions(
        self,
        params: hk.Params,
        state: EvaluationActorState,
        records: np.ndarray,
        indices: Sequence[int],
    ) -> tuple[EvaluationActorState, list[int], list[float]]:
        """Returns the next state, and an action and a value estimate for each of `indices`.

        Args:
          params: the network's.
          state: donated.
          records: [num_envs] of `dtype`.
          indices: the environments whose episodes are in progress.
        """
        size = len(records)
        if math.prod(self._spec.frame_shape) >= _MIN_LARGE_FRAME_SIZE:
            # Idle environments then cost little, yet few batch sizes are ever compiled.
            size = min(size, 1 << (len(indices) - 1).bit_length())
        records["index"] = np.arange(len(records))
        record_bytes, positions = view_bytes(records), indices
        if size < len(records):
            record_bytes = record_bytes[[*indices, *[indices[0]] * (size - len(indices))]]
            positions = range(len(indices))
        state, output = self._step(params, state, record_bytes)
        actions, values = np.asarray(output).tolist()
        return state, [int(actions[i]) for i in positions], [values[i] for i in positions]

    def get_latest_state(self, state: EvaluationActorState) -> np.ndarray:
        """[*frame_shape, stack_size] the state that environment 0 last acted on."""
        indices = self.frame_buffer.get_latest_indices(state.frames)[:1]
        return np.array(self.frame_buffer.gather_stacks(state.frames, indices)[0])
