"""A command resumes, extends or shortens its stored run, and never turns it into another run."""

import dataclasses
import shutil

import numpy as np
import pytest
import support
from run_fixtures import copy_finished_run, edit_record, prepare_run, read_files
from support import DATA, EXAMPLE, TINY, assert_same_run, read_results, train_agent

from dqn_zoo_lite import experiment, parts, studies
from dqn_zoo_lite.dqn import run_experiment as dqn
from dqn_zoo_lite.errors import RunError, UserError, ValidationError
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.runtime import resume
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment
from dqn_zoo_lite.storage import checkpoints, run_record
from dqn_zoo_lite.studies.evaluation import command as evaluation_command
from dqn_zoo_lite.studies.report.command import write_report


@pytest.fixture
def run_dir(tmp_path, tmp_path_factory):
    return copy_finished_run(tmp_path_factory, tmp_path / "run")


def test_finished_run_needs_no_checkpoint_unless_extended(run_dir, capsys):
    expected_table = (run_dir / "results.csv").read_bytes()
    train_agent("dqn", run_dir, keep_checkpoints=False, num_env_workers=3)
    train_agent("dqn", run_dir)
    assert capsys.readouterr().out.count("is finished") == 2
    assert (run_dir / "results.csv").read_bytes() == expected_table
    assert not (run_dir / "checkpoints").exists()
    with pytest.raises(UserError, match="no checkpoint"):
        train_agent("dqn", run_dir, num_iterations=3)


def test_resume_is_logged_before_environments_are_restored(run_dir, monkeypatch, capsys):
    outputs = []
    monkeypatch.setattr(
        VectorEnvironment, "restore_states", lambda *_: outputs.append(capsys.readouterr().out)
    )
    train_agent("dqn", run_dir, num_iterations=3)
    assert "Resuming from frame" in outputs[0]


def test_extension_keeps_schedules_and_is_recorded(tmp_path):
    earlier_rows = read_results(train_agent("prioritized", tmp_path))
    rows = read_results(train_agent("prioritized", tmp_path, num_iterations=4))
    assert rows[:3] == earlier_rows
    assert [row["importance_sampling_exponent"] for row in rows[2:]] == ["1.0"] * 3
    record = run_record.read_record(tmp_path)
    assert (record.settings["num_iterations"], record.schedule_frames) == (4, 600)
    assert record.extensions == [{"from_iterations": 2, "to_iterations": 4}]


def test_mistyped_extension_can_be_lowered(tmp_path, run_dir, monkeypatch):
    expected_dir = shutil.copytree(run_dir, tmp_path / "expected")
    with monkeypatch.context() as patch, pytest.raises(support.Crash):
        support.crash_after_saves(patch, 20)
        train_agent("dqn", run_dir, num_iterations=2000, checkpoint_period_seconds=1e-6)
    train_agent("dqn", run_dir, num_iterations=2)
    assert run_record.read_record(run_dir).settings["num_iterations"] == 2
    assert_same_run(run_dir, expected_dir)
    for directory in (run_dir, expected_dir):
        train_agent("dqn", directory, num_iterations=3)
    assert_same_run(run_dir, expected_dir)


@pytest.mark.parametrize(
    ("name", "overrides", "omitted", "message"),
    [
        ("dqn", {"learning_rate": 0.5}, "", "--learning_rate=0.002.*--learning_rate=0.5"),
        ("dqn", {"num_iterations": 1}, "", "--num_iterations=2.*--num_iterations=1"),
        ("dqn", {}, "num_envs", "--num_envs=2.*--num_envs=4"),
        ("dqn", {}, "num_iterations", "--num_iterations=2.*--num_iterations=10"),
        ("dqn", {}, "environment_name", "--environment_name=catch.*--environment_name=pong"),
        ("dqn", {}, "preset", "holds a run with --"),
        ("double_q", {}, "", "agent=dqn.*agent=double_q"),
    ],
)
def test_conflict_is_rejected_with_both_values(run_dir, name, overrides, omitted, message):
    flags = {key: value for key, value in TINY.items() if key != omitted}
    expected_files = read_files(run_dir)
    with pytest.raises(ValidationError, match=message):
        train_agent(name, run_dir, flags, **overrides)
    assert read_files(run_dir) == expected_files


@dataclasses.dataclass(frozen=True, kw_only=True)
class NextReleaseConfig(dqn.Config):
    additional_discount: float = 0.5
    grad_error_bound: float = experiment.derived(lambda c: 2 / c.batch_size, "2/batch_size")
    added_scale: float = experiment.setting(3.0, "Added.", value_if_absent=1.0)


def test_stored_values_outlast_changed_defaults(tmp_path, run_dir, monkeypatch, capsys):
    expected_dir = shutil.copytree(run_dir, tmp_path / "expected")
    train_agent("dqn", expected_dir, num_iterations=3)
    monkeypatch.setattr(dqn, "Config", NextReleaseConfig)
    monkeypatch.setitem(dqn.PRESETS, "small", experiment.SMALL.but(learning_rate=0.1))
    assert prepare_run(run_dir=run_dir).spec.config.added_scale == 1.0
    assert prepare_run(run_dir=tmp_path / "new").spec.config.added_scale == 3.0
    with pytest.raises(ValidationError, match=r"--added_scale=1\.0.*--added_scale=3\.0"):
        prepare_run(run_dir=run_dir, added_scale=3.0)
    assert_same_run(train_agent("dqn", run_dir, num_iterations=3), expected_dir)
    assert "keeps --additional_discount=0.99" in capsys.readouterr().out
    edit_record(run_dir, lambda record: record["flag_names"].append("additional_discount"))
    with pytest.raises(ValidationError, match=r"discount=0\.99.*discount=0\.5"):
        prepare_run(run_dir=run_dir, num_iterations=3)


def test_library_versions_are_recorded_once_per_change(run_dir):
    edit_record(run_dir, lambda record: record["versions"].update(jax="0.0.1"))
    record = run_record.read_record(train_agent("dqn", run_dir, num_iterations=3))
    assert record.versions["jax"] == "0.0.1"
    assert record.version_changes == [{"versions": resume.get_library_versions(), "frame": 600}]
    assert len(prepare_run(run_dir=run_dir, num_iterations=4).record.version_changes) == 1


def test_edit_of_user_agent_requires_allow_code_change(tmp_path, capsys):
    agent, helper, run_dir = tmp_path / "mine.py", tmp_path / "my_helper.py", tmp_path / "run"
    source = EXAMPLE.read_text().replace("import rlax", "import rlax, my_helper")
    # With no schedule that depends on its length, an extended run equals a longer one.
    agent.write_text(source.replace("n_steps=1", "n_steps=1, final_learning_rate_fraction=1"))
    helper.write_text("")
    uninterrupted_dir = train_agent(agent, tmp_path / "uninterrupted", num_iterations=3)
    train_agent(agent, run_dir)
    helper.write_text("# A comment.")
    assert_same_run(train_agent(agent, run_dir, num_iterations=3), uninterrupted_dir, agent)

    helper.write_text("edited = True")
    train_agent(agent, run_dir, num_iterations=3)
    assert "source code has changed" in capsys.readouterr().out
    definition = agent_definition.load_agent(str(agent))
    with pytest.raises(ValidationError, match="--allow_code_change"):
        resume.check_agent_source(run_record.read_record(run_dir), definition)
    with pytest.raises(ValidationError, match="--allow_code_change"):
        train_agent(agent, run_dir, num_iterations=4)
    train_agent(agent, run_dir, num_iterations=4, allow_code_change=True)
    resume.check_agent_source(run_record.read_record(run_dir), definition)
    record = prepare_run(agent, run_dir=run_dir, num_iterations=5).record
    assert [change["frame"] for change in record.code_changes] == [900]

    agent.write_text(agent.read_text().replace("setting(0.9,", "setting(0.25,"))
    with pytest.raises(ValidationError, match=r"--alpha=0\.9.*--alpha=0\.25"):
        prepare_run(agent, run_dir=run_dir, num_iterations=4)


def test_run_without_training_is_replaced(tmp_path, tmp_path_factory):
    run_dir, copy_path = tmp_path / "run", tmp_path / "copy.csv"
    with pytest.raises(RunError, match="NaN or infinite"):
        train_agent("dqn", run_dir, learning_rate=1e30, seed=2, results_csv_path=copy_path)
    assert len(checkpoints.list_checkpoints(run_dir)) == 1
    train_agent("dqn", run_dir, results_csv_path=copy_path)
    assert_same_run(run_dir, copy_finished_run(tmp_path_factory, tmp_path / "expected"))
    assert copy_path.read_bytes() == (run_dir / "results.csv").read_bytes()


def test_extension_of_zero_iterations_gets_full_schedules(tmp_path, run_dir):
    train_agent("dqn", tmp_path / "empty", num_iterations=0)
    assert_same_run(train_agent("dqn", tmp_path / "empty"), run_dir)


def test_loss_that_fails_to_trace_leaves_no_directory(tmp_path):
    def build(config, spec):
        return dqn.build(config, spec)._replace(loss=lambda online, target, batch: batch.missing)

    with pytest.raises(AttributeError, match="missing"):
        experiment.train(dqn.Config, build, run_dir=tmp_path / "run", **TINY)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["config.json", "results.csv", "learning_curve.png"])
def test_unrelated_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match="does not belong"):
        train_agent("dqn", tmp_path)
    with pytest.raises(UserError, match="not this run's"):
        train_agent("dqn", tmp_path / "run", results_csv_path=tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_results_copy_is_updated(tmp_path, run_dir):
    copy_path = tmp_path / "copy.csv"
    for num_iterations in (2, 3):
        train_agent("dqn", run_dir, results_csv_path=copy_path, num_iterations=num_iterations)
        assert copy_path.read_bytes() == (run_dir / "results.csv").read_bytes()


def test_finished_run_of_format_1_evaluates_and_extends(tmp_path):
    run_dir = shutil.copytree(DATA / "run_format_1", tmp_path / "run")
    expected_rows, flags = read_results(run_dir), run_record.read_record(run_dir).settings
    policy, environment = studies.load_policy(run_dir), parts.Catch(seed=3)
    for _ in range(10):
        timestep = environment.reset()
        while not timestep.last():
            timestep = environment.step(policy(timestep))
        assert timestep.reward == 1
    train_agent("prioritized", run_dir, flags, num_iterations=2, allow_code_change=True)
    *rows, added_row = read_results(run_dir)
    assert [{name: row[name] for name in expected_rows[0]} for row in rows] == expected_rows
    assert float(added_row["train_episode_return"]) > 0.5


def test_unfinished_rank_run_of_format_1_resumes_to_stored_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = run_record.read_record(DATA / "run_format_1_rank")
    name = f"prioritized_catch_seed1_{run_record.hash_json(record.settings)[:8]}"  # As 0.1.0 does.
    run_dir = shutil.copytree(DATA / "run_format_1_rank", tmp_path / "runs" / name)
    evaluation_command.main([f"--run_dir={run_dir}", "--snapshot=last", "--num_episodes=2"])
    episodes = support.read_csv(next(run_dir.glob("evaluation_*.csv")))
    assert [episode["frames"] for episode in episodes] == ["9", "9"]
    assert "iteration 1 of 3" in write_report([run_dir], tmp_path / "report")

    flags = record.changed | {"preset": "small", "environment_name": "catch"}
    assert experiment.train("prioritized", allow_code_change=True, **flags).name == name
    actual, expected = (
        read_results(run_dir),
        support.read_csv(DATA / "run_format_1_rank_results.csv"),
    )
    for column in expected[0].keys() - {"eval_frame_rate", "train_frame_rate"}:
        columns = ([float(row[column]) for row in rows] for rows in (actual, expected))
        np.testing.assert_allclose(*columns, rtol=1e-3, atol=1e-4, err_msg=column)
    assert [change["frame"] for change in run_record.read_record(run_dir).code_changes] == [450]
