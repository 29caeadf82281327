"""The expansion and validation of a sweep's flags. Nothing is trained."""

import shlex
from pathlib import Path

import pytest
from support import EXAMPLE

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.sweep import command
from dqn_zoo_lite.studies.sweep.options import expand_seeds


def list_groups(capsys, *arguments):
    """Returns the run directories of each printed command, relative to the root."""
    command.main(["--root_dir=/sweep", "--print_commands", *arguments])
    return [
        list(
            dict.fromkeys(
                str(Path(word.removeprefix("--run_dir=")).relative_to("/sweep"))
                for word in shlex.split(line)
                if word.startswith("--run_dir=")
            )
        )
        for line in capsys.readouterr().out.splitlines()
    ]


@pytest.mark.parametrize(
    ("name", "run_count", "snapshot"),
    [
        ("double_q_table1", 2 * 49, "best"),
        ("double_q_overestimation", 2 * 6 * 6, "best"),
        ("rainbow_comparison", 8 * 57, "best"),
        ("rainbow_ablations", 7 * 57, "best"),
        ("atari100k", 26 * 5, "last"),
    ],
)
def test_paper_experiment_has_expected_budget(capsys, name, run_count, snapshot):
    sweep_flags = [f"--experiment={name}", f"--snapshot={snapshot}", "--dry_run"]
    command.main([*sweep_flags, "--", "--jax_platform_name=tpu"])
    output = capsys.readouterr().out
    frames = run_count * (400_000 if name == "atari100k" else 200_000_000)
    assert f"\n{run_count} runs, {frames:,} training frames" in output
    assert "Not the paper" not in output  # It would name a snapshot other than the paper's.


def test_reduced_paper_experiment_is_labeled(capsys):
    sweep_flags = ["--experiment=atari100k", "--games=Pong,pong", "--seeds=1-2", "--dry_run"]
    command.main([*sweep_flags, "--", "--batch_size=8"])
    output = capsys.readouterr().out
    assert "2 runs" in output
    assert "budget: atari100k with --games=Pong,pong --seeds=1-2 --batch_size=8." in output


def test_default_snapshot_is_last(capsys):
    command.main(["--agents=dqn", "--games=catch", "--root_dir=/sweep", "--print_commands"])
    assert "--snapshot=last" in capsys.readouterr().out


def test_seed_ranges_are_inclusive():
    assert expand_seeds(["3-5", "0", "4-6", "1_000"]) == [3, 4, 5, 0, 6, 1000]


def test_swept_flag_applies_to_agents_that_have_it(capsys):
    groups = list_groups(capsys, "--agents=dqn,c51", "--games=catch", "--", "--num_atoms=11,21")
    names = ("dqn", "c51-num_atoms=11", "c51-num_atoms=21")
    assert groups == [[f"{name}/catch/seed1"] for name in names]


def test_entry_flag_overrides_common_flag(capsys):
    sweep_flags = ["--agents=dqn,dqn:n_steps=2", "--games=catch", "--root_dir=/sweep"]
    command.main([*sweep_flags, "--print_commands", "--", "--n_steps=3"])
    first, second = capsys.readouterr().out.splitlines()
    assert " --n_steps=3 " in first and " --n_steps=2 " in second


def test_json_value_is_not_swept(tmp_path, capsys):
    source = EXAMPLE.read_text().replace("    alpha:", '    layout: str = ""\n    alpha:', 1)
    (tmp_path / "custom.py").write_text(source)
    sweep_flags = [f"--agents={tmp_path}/custom.py", "--games=catch"]
    groups = list_groups(capsys, *sweep_flags, "--", '--layout={"rows": 1, "columns": 2}')
    assert groups == [["custom/catch/seed1"]]


def test_groups_collect_equal_action_counts(capsys):
    games = "--games=pong,breakout,qbert"  # 6, 4 and 6 actions.
    groups = list_groups(capsys, "--agents=dqn", games, "--seeds=1-2", "--runs_per_group=4")
    assert groups == [
        ["dqn/breakout/seed1", "dqn/breakout/seed2", "dqn/pong/seed1", "dqn/qbert/seed1"],
        ["dqn/pong/seed2", "dqn/qbert/seed2"],
    ]


def test_groups_separate_user_files_and_device_options(capsys):
    agents = f"--agents=dqn,{EXAMPLE},double_q,dqn:deterministic"
    groups = list_groups(capsys, agents, "--games=catch", "--runs_per_group=4")
    assert sorted([path.split("/")[0] for path in group] for group in groups) == [
        ["dqn", "double_q"],
        ["dqn-deterministic"],
        ["munchausen"],
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--experiment=double_q_table2", "--starts_dir"),
        ("--experiment=double_q_table2 --starts_dir=nowhere", "nowhere"),
        ("--agents=dqn --games=pnog", "pong"),
        ("--agents=dqn:slow --games=pong", "dqn:slow"),
        ("--agents=dqn,double_q --games=pong -- --vmax=5", "dqn: .*vmax"),
        ("--agents=dqn --games=pong -- --learning_rate=1e-4,-1", "at least 0"),
        ("--agents=dqn --games=pong -- --num_train_frames=1,000,000", "without commas"),
        ("--agents=dqn --games=pong -- --seed=3", "--seeds"),
        ("--agents=dqn --games=pong --snapshot=best -- --num_eval_frames=0", "--snapshot=last"),
        ("--agents=dqn --games=pong -- --num_iterations=1 --num_train_frames=1e5", "no update"),
        ("--agents=dqn --games=catch -- --num_iterations=1,0", "num_iterations=0 .* no update"),
        ("--agents=dqn --games=pong --published=nobody", "nobody"),
        ("--agents=dqn --games=pong --seeds=5-1", "ascending"),
        ("--agents=dqn --games=pong --seeds=-1", "non-negative"),
        ("--agents=dqn --games=pong --seeds=1-99999999999", "100,000"),
        ("--agents=dqn:n_steps=1 --games=pong -- --n_steps=3", "no effect"),
        ("--agents=rainbow:nodueling --games=pong -- --dueling=true,false", "no effect"),
        ("--agents=dqn,dqn:n_steps=1 --games=pong -- --n_steps=3,5", "identical runs"),
        ("--agents=dqn --games=pong -- --n_steps=3,5 --n_steps=1", "identical runs"),
        ("--agents=dqn --games=pong -- --learning_rate=1e-4,0.0001", "identical runs"),
    ],
)
def test_invalid_flags_are_rejected(flags, message):
    with pytest.raises(UserError, match=message):
        command.main(["--dry_run", *flags.split()])
