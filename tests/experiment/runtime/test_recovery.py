"""Runs survive kills, corruption and full disks."""

import errno
import os
import shutil
import signal
import time

import jax
import numpy as np
import psutil
import pytest
import support
from run_fixtures import copy_finished_run, flip_bit, get_finished_run, read_files
from support import TINY_ATARI, assert_same_run, format_flags, train_agent

from dqn_zoo_lite import studies
from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import DirectoryLockedError, RunError, UserError
from dqn_zoo_lite.storage import array_archive, checkpoints


@pytest.fixture
def finished_dir(tmp_path_factory):
    return get_finished_run(tmp_path_factory)


@pytest.fixture
def run_dir(tmp_path, tmp_path_factory):
    return copy_finished_run(tmp_path_factory, tmp_path / "run")


def get_latest_checkpoint_number(run_dir):
    return max((int(path.stem) for path in checkpoints.list_checkpoints(run_dir)), default=-1)


def wait_for_checkpoint(process, run_dir, number):
    support.wait_until(
        lambda: get_latest_checkpoint_number(run_dir) >= number or process.poll() is not None
    )


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("prioritized", {"environment_name": "qbert", "sticky_action_probability": 0.25}),
        ("double_q", {"environment_name": "berzerk", "num_envs": 1}),
    ],
)
def test_resume_after_signals_is_exact(tmp_path, name, overrides):
    flags, run_dir = TINY_ATARI | overrides, tmp_path / "resumed"
    uninterrupted_dir = train_agent(name, tmp_path / "uninterrupted", flags)
    # It saves after every step, so a kill most likely interrupts a save.
    options = {"run_dir": run_dir, "checkpoint_period_seconds": 1e-6, "num_env_workers": 1}
    for signal_number, checkpoint_number in ((signal.SIGKILL, 25), (signal.SIGTERM, 70)):
        process = support.start_command(name, *format_flags(flags | options))
        wait_for_checkpoint(process, run_dir, checkpoint_number)
        time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
        output = process.communicate(timeout=60)[0]  # The workers hold its output open too.
        assert process.returncode == (75 if signal_number == signal.SIGTERM else -9), output
        assert len(workers) == flags["num_envs"] - 1
    assert "Run the same command again" in output and "Traceback" not in output
    assert_same_run(train_agent(name, run_dir, flags), uninterrupted_dir)


def test_dead_worker_exits_with_error(tmp_path):
    flags = TINY_ATARI | {"run_dir": tmp_path, "num_iterations": 1000, "num_env_workers": 1}
    process = support.start_command("dqn", *format_flags(flags | {"num_eval_envs": 1}))
    wait_for_checkpoint(process, tmp_path, 1)
    for worker in psutil.Process(process.pid).children():
        worker.kill()
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 1 and "worker" in output and "Traceback" not in output


def test_crash_after_last_checkpoint_loses_nothing(tmp_path, monkeypatch, finished_dir):
    with monkeypatch.context() as patch, pytest.raises(support.Crash):
        support.crash_after_saves(patch, 3)
        train_agent("dqn", tmp_path)
    with pytest.raises(UserError, match="has reached iteration 2"):  # Only its checkpoint has.
        train_agent("dqn", tmp_path, num_iterations=1)
    assert_same_run(train_agent("dqn", tmp_path), finished_dir)


@pytest.mark.parametrize(
    "corrupt_file",
    [lambda path: flip_bit(path, path.stat().st_size // 2), lambda path: os.truncate(path, 5000)],
)
def test_corruption_gives_previous_checkpoint_or_error(run_dir, finished_dir, capsys, corrupt_file):
    (run_dir / "results.csv").unlink()
    corrupt_file(checkpoints.list_checkpoints(run_dir)[-1])
    assert_same_run(train_agent("dqn", run_dir), finished_dir)
    assert "previous checkpoint" in capsys.readouterr().out
    for path in checkpoints.list_checkpoints(run_dir):
        corrupt_file(path)
    expected_files = read_files(run_dir)
    with pytest.raises(UserError, match="No valid checkpoint"):
        train_agent("dqn", run_dir, num_iterations=3)
    assert read_files(run_dir) == expected_files
    corrupt_file(run_dir / "networks/last.zip")
    with pytest.raises(UserError, match="corrupt"):
        studies.load_policy(run_dir, "last")


@pytest.mark.parametrize(
    "name", ["00000001.zip", "last.zip", "best.zip", ".results_scores.json", "results.csv"]
)
def test_full_disk_at_each_stage_of_save(tmp_path, monkeypatch, finished_dir, name):
    def fail_after_first_iteration(descriptor):
        if (tmp_path / "results.csv").exists() and any(tmp_path.rglob(f".{name}.partial")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(RunError, match=f"{name}: No space left"):
        patch.setattr(os, "fsync", fail_after_first_iteration)
        train_agent("dqn", tmp_path)
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_run(train_agent("dqn", tmp_path), finished_dir)


def test_checkpoint_of_another_run_is_rejected(tmp_path, run_dir):
    other_dir = train_agent("dqn", tmp_path / "other", seed=2)
    shutil.copytree(other_dir / "checkpoints", run_dir / "checkpoints", dirs_exist_ok=True)
    with pytest.raises(UserError, match="another run"):
        train_agent("dqn", run_dir, num_iterations=3)


def test_divergence_keeps_finite_checkpoint(tmp_path):
    with pytest.raises(RunError, match="NaN or infinite"):
        train_agent("dqn", tmp_path, learning_rate=1e30, checkpoint_period_seconds=1e-6)
    assert get_latest_checkpoint_number(tmp_path) > 5 and len(support.read_results(tmp_path)) == 1
    path = checkpoints.list_checkpoints(tmp_path)[-1]
    template = {"state": {"learned": {"learner": {"loss_sum": np.float32(0)}}}}
    assert np.isfinite(jax.tree.leaves(array_archive.restore_pytree(path, template))).all()
    with pytest.raises(UserError, match="holds a run"):  # Only the checkpoints show its training.
        train_agent("dqn", tmp_path)


def test_locked_directory_is_rejected(run_dir):
    with (
        files.lock_directory(run_dir),
        pytest.raises(DirectoryLockedError, match="Another process"),
    ):
        train_agent("dqn", run_dir)
