"""The default run directory, fields without effect, and the prediction of the first update."""

import dataclasses
from pathlib import Path

import pytest
import support
from run_fixtures import copy_finished_run, edit_record, prepare_run
from support import TINY

from dqn_zoo_lite import experiment
from dqn_zoo_lite.dqn import run_experiment as dqn
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.runtime import preparation
from dqn_zoo_lite.experiment.training.train_step import TrainStep

STORED_DIR = Path("runs/dqn_catch_seed1_0123abcd")


@pytest.fixture
def stored_dir(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return copy_finished_run(tmp_path_factory, STORED_DIR)


def test_default_directory_is_found_by_stored_config(stored_dir):
    assert prepare_run().is_finished
    extended_run = prepare_run(num_iterations=5)
    assert extended_run.run_dir == stored_dir and extended_run.record.schedule_frames == 600
    assert prepare_run(learning_rate=0.002).run_dir == stored_dir


def test_other_configs_get_distinct_directories(stored_dir):
    overrides = [{"learning_rate": 0.1}, {"learning_rate": 0.2}, {"num_iterations": 1}, {"seed": 2}]
    run_dirs = {prepare_run(**flags).run_dir for flags in overrides}
    # A short trial is not extended by the full-length command, which needs other schedules.
    run_dirs.add(prepare_run(base={k: v for k, v in TINY.items() if k != "num_iterations"}).run_dir)
    assert len(run_dirs - {stored_dir}) == 5


def test_first_command_still_finds_extended_run(stored_dir):
    def extend_run(record):
        record["settings"]["num_iterations"] = 2000
        record["extensions"] = [{"from_iterations": 2, "to_iterations": 2000}]

    edit_record(stored_dir, extend_run)
    assert [prepare_run(num_iterations=count).run_dir for count in (2, 20)] == [stored_dir] * 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConditionalConfig(dqn.Config):
    replay_capacity: int = experiment.setting(500, applies_if=(lambda c: c.dueling, "--dueling"))


def test_flag_without_effect_is_rejected_only_for_new_runs(stored_dir, monkeypatch):
    monkeypatch.setattr(dqn, "Config", ConditionalConfig)
    assert prepare_run().is_finished
    with pytest.raises(ValidationError, match=r"--replay_capacity=200 has no effect.*--dueling"):
        prepare_run(seed=2)
    for flags in ({"dueling": True}, {"replay_capacity": 500}, {"replay_capacity": 50_000}):
        assert not prepare_run(seed=2, **flags).is_finished


@pytest.mark.parametrize(
    ("name", "overrides", "min_frames"),
    [
        # 64 environments complete their 5-step windows in step 5.
        ("dqn", {"num_envs": 64, "replay_capacity": 640}, 257),
        # Warm-up ends at frame 20, and the next multiple of 7 is in the step from 20 to 24.
        ("dqn", {"replay_capacity": 200, "learn_period": 7}, 21),
        # The buffer is full after 6 steps, with fewer valid transitions than the minimum.
        ("dqn", {"replay_capacity": 24, "min_replay_capacity_fraction": 1}, 21),
        ("actor_critic", {"num_envs": 16}, 65),
    ],
)
def test_update_prediction_matches_training(tmp_path, monkeypatch, name, overrides, min_frames):
    # The host counts the updates, so they need not be compiled.
    monkeypatch.setattr(TrainStep, "learn", lambda self, state, counts: state)
    flags = {"preset": "small", "environment_name": "catch", "num_eval_frames": 0} | overrides
    for num_iterations, has_update in ((min_frames - 1, False), (min_frames, True)):
        run = prepare_run(
            name, flags, num_iterations=num_iterations, num_train_frames=1, run_dir=tmp_path
        )
        assert preparation.makes_no_update(run.agent, run.spec.config) != has_update
    # With one step per iteration, only the last row has an update.
    step_count = -(-min_frames // run.spec.config.num_envs)
    frames_per_step = run.spec.config.num_envs
    support.train_agent(
        name, tmp_path, flags, num_iterations=step_count, num_train_frames=frames_per_step
    )
    update_counts = [int(row["train_num_updates"]) for row in support.read_results(tmp_path)]
    assert not any(update_counts[:-1]) and update_counts[-1]
