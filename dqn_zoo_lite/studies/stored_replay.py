"""The transitions in a run's latest checkpoint, for offline analysis."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.environments.types import Spec
from dqn_zoo_lite.parts.replay.batches import BatchSource, Transitions
from dqn_zoo_lite.parts.replay.buffer import ReplayBuffer, ReplayState
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer
from dqn_zoo_lite.storage import checkpoints, run_record


def load_replay(run_dir: str | Path, batch_size: int = 1_024) -> Iterator[Transitions]:
    """Yields every valid transition once, oldest first, in batches of NumPy arrays.

    The replay buffer is held in host memory once. None of the agent's code runs.

    Args:
      run_dir: of a replay agent's run that still has a checkpoint.
      batch_size: transitions per batch. The last batch may be smaller.
    """
    run_dir = Path(run_dir).expanduser()
    record = run_record.read_record(run_dir)
    values, environment = record.settings, record.environment
    if batch_size < 1:
        raise ValidationError(f"batch_size must be at least 1, not {batch_size}.")
    if "replay_capacity" not in values:
        raise ValidationError(f"The agent of {run_dir}, {record.agent}, has no replay buffer.")
    if not checkpoints.list_checkpoints(run_dir):
        raise ValidationError(
            f"{run_dir} has no checkpoint, which holds the replay buffer. Train with "
            "--keep_checkpoints."
        )
    spec = Spec(
        environment["num_actions"], tuple(environment["frame_shape"]), environment["frame_dtype"]
    )
    frame_buffer = FrameBuffer.with_capacity(
        spec, values["replay_capacity"], values["num_envs"], values["num_stacked_frames"]
    )
    replay = ReplayBuffer(
        frame_buffer, values["n_steps"], values["additional_discount"], values["max_abs_reward"]
    )
    sharding = jax.device_put(0, jax.devices("cpu")[0]).sharding
    template = {"buffer": {"replay": jax.jit(replay.init, out_shardings=sharding)()}}
    manager = checkpoints.CheckpointManager(run_dir, record)
    restored = manager.restore_latest(
        checkpoints.CheckpointArrays(template, None, None), warnings.warn
    )
    assert restored
    return _generate_batches(replay, restored[1].state["buffer"]["replay"], batch_size)


def _generate_batches(
    replay: ReplayBuffer, state: ReplayState, batch_size: int
) -> Iterator[Transitions]:
    gather = jax.jit(
        lambda state, indices: BatchSource(replay, state, indices).gather_transitions()
    )
    indices = np.flatnonzero(state.valid[0])
    oldest_index = (int(state.frames.head) + 1) * replay.frame_buffer.num_envs
    indices = np.roll(indices, -np.searchsorted(indices, oldest_index))
    for start in range(0, len(indices), batch_size):
        yield jax.device_get(gather(state, indices[start : start + batch_size]))
