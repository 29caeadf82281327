"""Helpers that several test modules share."""

import csv
import functools
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.common import flags
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.parts import learning
from dqn_zoo_lite.parts.environments.types import TimeSteps
from dqn_zoo_lite.parts.replay import buffer
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer
from dqn_zoo_lite.storage import checkpoints
from dqn_zoo_lite.studies.evaluation import trained_agent

DATA = Path(__file__).parent / "data"
EXAMPLE = Path(__file__).parent.parent / "examples" / "munchausen.py"
ATARI_SPEC = parts.Spec(6, (84, 84), "uint8")
VECTOR_SPEC = parts.Spec(3, (5,), "float32")
KEY = np.array([0, 1], np.uint32)
GAMMA = 0.9

# Runs of about a second, in which the replay buffer wraps around and the target is copied.
TINY = {
    "preset": "small",
    "environment_name": "catch",
    "num_iterations": 2,
    "num_train_frames": 300,
    "num_eval_frames": 30,
    "num_eval_envs": 1,
    "num_envs": 2,
    "replay_capacity": 200,
    "min_replay_capacity_fraction": 0.1,
    "target_network_update_period": 50,
}
TINY_ATARI = TINY | {
    "environment_name": "qbert",
    "num_train_frames": 600,
    "max_frames_per_episode": 400,
    "replay_capacity": 100,
    "learn_period": 32,
    "batch_size": 4,
    "conv_filters": (4, 4),
    "conv_sizes": (8, 4),
    "conv_strides": (4, 2),
    "hidden_units": 8,
}


def load_module(name):
    return agent_definition.load_agent(str(name)).module


def build_agent(name, spec=ATARI_SPEC, presets=(), **overrides):
    definition = agent_definition.load_agent(str(name))
    config = definition.make_config(presets, overrides).resolve_defaults()
    return definition.build_agent(config, spec), config


def build_small_agent(name, **overrides):
    """An agent for `VECTOR_SPEC`, with online and target parameters."""
    agent, _ = build_agent(name, VECTOR_SPEC, hidden_units=8, mlp_units=(8,), **overrides)
    init = jax.jit(functools.partial(learning.init_params, agent, VECTOR_SPEC, 1))
    return agent, init(KEY), init(KEY + 1)


def make_random_batch(size=8):
    random = np.random.default_rng(0)
    s_tm1, s_t = np.float32(random.normal(size=(2, size, 5, 1)))
    r_t, discount_t = np.float32(random.normal(size=size)), np.float32(random.random(size))
    return parts.Transitions(s_tm1, random.integers(3, size=size), r_t, discount_t, s_t)


def make_replay_buffer(row_count, num_envs, stack_size, n_steps):
    frame_buffer = FrameBuffer(parts.Spec(9, (2,), "float32"), row_count, num_envs, stack_size)
    return buffer.ReplayBuffer(frame_buffer, n_steps, GAMMA, 1.0)


def stack_timesteps(steps):
    dtypes = (np.int32, np.int32, np.float32, np.float32, np.float32)
    return TimeSteps(*map(np.array, zip(*steps, strict=True), dtypes))


def train_agent(name, run_dir, base=TINY, **overrides):
    return experiment.train(load_module(name), run_dir=run_dir, **base | overrides)


def format_flags(values):
    return [flags.format_flag(name, value) for name, value in values.items()]


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "dqn_zoo_lite", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def run_command(*arguments, **options):
    """Returns the command's exit code and output."""
    process = start_command(*arguments, **options)
    output = process.communicate(timeout=400)[0]
    return process.returncode, output


def wait_until(condition, timeout=240):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_results(run_dir):
    """The rows of results.csv as text, without the frame rates."""
    rows = read_csv(run_dir / "results.csv")
    return [{name: row[name] for name in row if "frame_rate" not in name} for row in rows]


def load_params(run_dir, snapshot="last", agent=None):
    return trained_agent.load_trained_agent(run_dir, snapshot, agent).snapshot.params


def read_network_bytes(run_dir, snapshot="last", agent=None):
    leaves = jax.tree.leaves(load_params(run_dir, snapshot, agent))
    return [np.asarray(leaf).tobytes() for leaf in leaves]


def assert_same_run(actual_dir, expected_dir, agent=None):
    assert read_results(actual_dir) == read_results(expected_dir)
    for snapshot in ("last", "best"):
        actual = read_network_bytes(actual_dir, snapshot, agent)
        assert actual == read_network_bytes(expected_dir, snapshot, agent)


class Crash(BaseException):
    pass


def crash_after_saves(monkeypatch, count):
    """Simulates a kill between a checkpoint and the files that derive from it."""
    original, calls = checkpoints.CheckpointManager.save_checkpoint, []

    def save_and_crash(*arguments):
        original(*arguments)
        calls.append(None)
        if len(calls) == count:
            raise Crash

    monkeypatch.setattr(checkpoints.CheckpointManager, "save_checkpoint", save_and_crash)
