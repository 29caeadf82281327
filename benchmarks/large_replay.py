"""A full replay buffer of 1,000,000 real frames: the cost of saving, restoring and sampling.

It needs 9 GB of memory. The buffer is tiled from 10,000 steps of a random policy.
"""

import argparse
import contextlib
import gc
import statistics
import tempfile
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from trainers import make_trainer

from dqn_zoo_lite import parts
from dqn_zoo_lite.experiment.training.state import BufferState
from dqn_zoo_lite.parts.replay import sum_tree
from dqn_zoo_lite.storage import array_archive

TILE, FULL = 10_000, 1_000_000
SAMPLERS = {
    "uniform": {"prioritized": False},
    "proportional": {},
    "rank": {"priority_scheme": "rank"},
}


def make_replay_trainer(game, capacity, overrides):
    return make_trainer("prioritized", environment_name=game, replay_capacity=capacity, **overrides)


def record_random_frames(game):
    environment = parts.make_atari(game)
    actions = np.random.default_rng(0).integers(len(environment.action_codes), size=TILE)
    return np.stack([environment.step(action).observation.ravel() for action in actions])


def fill_buffer(trainer, tile):
    """Makes every index hold a real frame, be valid and have a priority."""
    replay, sampling = trainer.state.buffer
    pixels, size = replay.frames.pixels, len(replay.actions)
    write = jax.jit(lambda a, b, i: jax.lax.dynamic_update_slice(a, b, (i, 0)), donate_argnums=0)
    for start in range(0, size, TILE):
        pixels = write(pixels, tile, start).block_until_ready()
    frames = replay.frames._replace(pixels=pixels, episode_steps=jnp.arange(size) + 10)
    replay = replay._replace(frames=frames, valid=sum_tree.build_tree(jnp.ones(size, jnp.int32)))
    if state := sampling.sampler_state:
        priorities = jax.random.uniform(jax.random.PRNGKey(0), (size,))
        state = state._replace(priority_tree=sum_tree.build_tree(priorities))
        state = state._replace(priorities=priorities) if hasattr(state, "priorities") else state
    buffer = BufferState(replay, sampling._replace(sampler_state=state))
    trainer.state = trainer.state._replace(buffer=jax.device_put(buffer, pixels.sharding))


@contextlib.contextmanager
def measure_time_and_memory(label):
    process, done = psutil.Process(), threading.Event()
    sizes, start_time = [process.memory_info().rss], time.perf_counter()

    def sample_memory():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    yield
    done.set()
    seconds, extra = time.perf_counter() - start_time, (max(sizes) - sizes[0]) / 1e9
    print(f"{label}: {seconds:.1f} s, {extra:.2f} GB more memory, {max(sizes) / 1e9:.2f} GB in all")


def measure_checkpoint(game, tile):
    trainer = make_replay_trainer(game, FULL, {})
    fill_buffer(trainer, tile)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "checkpoint.zip"
        with measure_time_and_memory(f"{game}: save"):
            array_archive.write_pytree(path, {}, trainer.state)
        print(f"{game}: {path.stat().st_size / 1e9:.2f} GB on disk")
        fill_buffer(trainer, 0 * tile)
        with measure_time_and_memory(f"{game}: restore"):
            array_archive.read_header(path)
            state = jax.block_until_ready(array_archive.restore_pytree(path, trainer.state))
    indices = np.array([7, 304_400, FULL - 1])  # The last two are past 2^31 bytes.
    gather_stacks = jax.jit(trainer.train_step.stages.replay.frame_buffer.gather_stacks)
    stacks = gather_stacks(state.buffer.replay.frames, indices)
    np.testing.assert_array_equal(stacks[..., -1].reshape(3, -1), tile[indices % TILE])


def measure_steps(trainer, step_count):
    start_time = time.perf_counter()
    for _ in range(step_count):
        trainer.step()
    jax.block_until_ready(trainer.state)
    return time.perf_counter() - start_time


def compare_speeds(game, tile, name):
    trainers = [make_replay_trainer(game, capacity, SAMPLERS[name]) for capacity in (TILE, FULL)]
    for trainer in trainers:
        fill_buffer(trainer, tile)
        measure_steps(trainer, 12)
    turns = [[measure_steps(trainer, 16) for trainer in trainers] for _ in range(40)]
    ratio = statistics.median(small / large for small, large in turns)
    if name == "rank":  # Its sort, once in 4,000 steps, is too rare for those turns to include.
        for _ in range(2):
            start_time = time.perf_counter()
            trainer.state = jax.block_until_ready(
                trainer.train_step.refresh_sampler(trainer.state, [1])
            )
        period_seconds = statistics.median(large for _, large in turns) * 4_000 / 16
        ratio *= period_seconds / (period_seconds + time.perf_counter() - start_time)
    print(f"{name}: frames/s with {FULL:,} is {ratio:.2f} of that with {TILE:,}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", default="pong,zaxxon")
    parser.add_argument("--samplers", default=",".join(SAMPLERS))
    arguments = parser.parse_args()
    for game in arguments.games.split(","):
        tile = record_random_frames(game)
        measure_checkpoint(game, tile)
        gc.collect()
    for name in filter(None, arguments.samplers.split(",")):
        compare_speeds(game, tile, name)
        gc.collect()


if __name__ == "__main__":
    main()
