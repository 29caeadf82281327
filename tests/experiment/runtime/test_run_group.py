"""Several runs in one process, and evaluation that overlaps training."""

import io
import shutil

import jax
import numpy as np
import pytest
from support import (
    EXAMPLE,
    TINY,
    TINY_ATARI,
    Crash,
    assert_same_run,
    crash_after_saves,
    load_module,
    load_params,
    read_results,
    train_agent,
)

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import RunError, UserError
from dqn_zoo_lite.experiment import api
from dqn_zoo_lite.experiment.runtime import run_group
from dqn_zoo_lite.storage import array_archive, checkpoints

SEEDS = (1, 2, 3, 4)


def train_group(directory, variations, name="prioritized", base=TINY, **changes):
    requests = [
        api.make_request(
            load_module(name), run_dir=directory / str(index), **base | changes | variation
        )._replace(log_file=io.StringIO())
        for index, variation in enumerate(variations)
    ]
    return run_group.train_runs(requests)


def train_seeds(directory, seeds=SEEDS, **changes):
    return train_group(directory, [{"seed": seed} for seed in seeds], **changes)


def assert_close_run(actual_dir, expected_dir, agent=None):
    """Equal to rounding, which leaves every count and score of these short runs unchanged."""
    for actual, expected in zip(read_results(actual_dir), read_results(expected_dir), strict=True):
        np.testing.assert_allclose(*np.float64([[*actual.values()], [*expected.values()]]), 1e-3)
    actual, expected = (load_params(run_dir, agent=agent) for run_dir in (actual_dir, expected_dir))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), actual, expected)


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    return train_seeds(tmp_path_factory.mktemp("group"))


@pytest.mark.parametrize(
    ("hashes", "expected"),
    [
        ("a", [[0]]),
        ("aaaaa", [[0, 1, 2], [3, 4]]),
        ("abab", [[0, 2], [1, 3]]),
        ("aaba", [[0, 1], [3], [2]]),
    ],
)
def test_batches_hold_equal_programs_and_at_most_half_of_the_runs(hashes, expected):
    assert run_group.split_into_batches(hashes) == expected


def test_run_in_a_group_equals_that_run_alone(tmp_path, group):
    assert_close_run(group[3], train_agent("prioritized", tmp_path, seed=4))
    assert len({str(read_results(run_dir)) for run_dir in group}) == len(SEEDS)


def test_group_with_a_host_replay_buffer_gives_the_same_results(tmp_path, group):
    for actual, expected in zip(train_seeds(tmp_path, replay_device="host"), group, strict=True):
        assert_close_run(actual, expected)


@pytest.mark.parametrize("overlap", [False, True])
def test_killed_group_resumes_bit_for_bit(tmp_path, monkeypatch, group, overlap):
    for save_count in (2, 150, 70):  # Before some runs have a checkpoint, and then mid-iteration.
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr("os.fsync", lambda descriptor: None)
            crash_after_saves(patch, save_count)
            train_seeds(tmp_path, checkpoint_period_seconds=1e-6, overlap_evaluation=overlap)
    for actual, expected in zip(train_seeds(tmp_path), group, strict=True):
        assert_same_run(actual, expected)


def test_run_resumes_alone_or_in_another_group(tmp_path, monkeypatch, group):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crash_after_saves(patch, 8)
        train_seeds(tmp_path / "first")
    for source, target in (("3", "0"), ("0", "1")):
        shutil.copytree(tmp_path / "first" / source, tmp_path / "second" / target)
    assert_close_run(train_agent("prioritized", tmp_path / "first/1", seed=2), group[1])
    for actual, seed in zip(train_seeds(tmp_path / "second", (4, 1, 3)), (4, 1, 3), strict=True):
        assert_close_run(actual, group[seed - 1])


def test_training_continues_during_evaluation_and_resumes_from_there(tmp_path, monkeypatch):
    expected = train_agent("prioritized", tmp_path / "expected", num_eval_frames=100)
    options = {
        "num_eval_frames": 100,
        "overlap_evaluation": True,
        "checkpoint_period_seconds": 1e-6,
    }
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("os.fsync", lambda descriptor: None)
        crash_after_saves(patch, 130)
        train_agent("prioritized", tmp_path / "run", **options)
    header = array_archive.read_header(checkpoints.list_checkpoints(tmp_path / "run")[-1])
    assert header["pending_row"]["frame"] == 300 < header["progress"]["frames"]
    assert_same_run(train_agent("prioritized", tmp_path / "run", num_eval_frames=100), expected)


class FaultyCatch(parts.Catch):
    """Catch that, after 100 steps, applies `fault` to each timestep."""

    def __init__(self, seed, fault):
        super().__init__(seed)
        self._fault, self._step_count = fault, 0

    def step(self, action):
        self._step_count += 1
        timestep = super().step(action)
        return self._fault(timestep) if self._step_count > 100 else timestep


def test_failed_runs_do_not_stop_the_others(tmp_path, group):
    def make_variation(fault):
        return {
            "environment_name": "custom:faulty",
            "make_environment": lambda seed: FaultyCatch(seed, fault),
        }

    diverging = make_variation(lambda t: t._replace(observation=t.observation * np.nan))
    raising = make_variation(lambda t: 1 / 0)
    outcomes = train_group(tmp_path, [diverging, {"seed": 2}, {"seed": 3}, raising, {"n_steps": 0}])
    assert isinstance(outcomes[0], RunError) and "NaN" in str(outcomes[0])
    assert isinstance(outcomes[3], ZeroDivisionError) and isinstance(outcomes[4], UserError)
    assert_same_run(outcomes[1], group[1])
    assert_same_run(outcomes[2], group[2])


def test_agent_that_reads_its_seed_is_not_batched_with_other_seeds(tmp_path):
    agent = tmp_path / "seeded.py"
    agent.write_text(EXAMPLE.read_text().replace("= config.temperature", "= 0.03 * config.seed"))
    outcomes = train_seeds(tmp_path, (1, 9, 1), name=agent, num_iterations=1)
    expected = train_agent(agent, tmp_path / "alone", seed=9, num_iterations=1)
    assert_close_run(outcomes[1], expected, agent)


def test_games_with_different_action_counts_share_a_group_on_the_accelerator_path(tmp_path):
    games = [{"environment_name": game} for game in ("qbert", "breakout", "pong")]
    short = {"num_iterations": 1, "num_train_frames": 300, "max_frames_per_episode": 200}
    options = {"preprocessing_device": "device", "overlap_evaluation": True, "num_env_workers": 1}
    outcomes = train_group(tmp_path, games, "double_q", TINY_ATARI | short | options)
    for index in (1, 2):
        expected = train_agent(
            "double_q", tmp_path / f"alone{index}", TINY_ATARI | short | games[index]
        )
        assert_close_run(outcomes[index], expected)
