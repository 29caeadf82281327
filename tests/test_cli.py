"""The commands as users type them, and their validation errors."""

import json
import re
import subprocess
import sys

import pytest
import support
from support import EXAMPLE, TINY, format_flags

from dqn_zoo_lite import cli
from dqn_zoo_lite.common import fields
from dqn_zoo_lite.experiment import Options, agent_definition


def test_module_and_script_train_into_default_directories(tmp_path):
    module = ["-m", "dqn_zoo_lite.dqn.run_experiment"]
    for entry_point, flag in ((module, "--compress_state"), ([EXAMPLE], "--alpha=0.5")):
        command = [sys.executable, *entry_point, *format_flags(TINY), flag]
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert "Preset small" in output and "Evaluation score" in output
        assert "Torso: an MLP" in output and "Warning" not in output
        assert ("stored once" in output) == (flag == "--compress_state")
    run_dirs = sorted((tmp_path / "runs").iterdir())
    assert [path.name[:-9] for path in run_dirs] == ["dqn_catch_seed1", "munchausen_catch_seed1"]
    assert [len(support.read_results(path)) for path in run_dirs] == [3, 3]
    assert json.loads((run_dirs[1] / "config.json").read_text())["changed"]["alpha"] == 0.5


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and returns its exit code and output."""
    monkeypatch.chdir(tmp_path)

    def run_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["dqn-zoo-lite", *arguments])
        try:
            cli.main()
            exit_code = 0
        except SystemExit as system_exit:
            exit_code = system_exit.code
        return exit_code, "".join(capsys.readouterr())

    return run_arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("doubleq", "Did you mean double_q"),
        ("dqn --environment_name=pnog", "Did you mean 'pong'"),
        ("dqn --learning_rate=nan", "--learning_rate must be finite"),
        ("dqn --batch_size=0", "--batch_size must be at least 1"),
        ("dqn --batch_size=2.5", "batch_size"),
        ("dqn --additional_discount=1.5", "at most 1"),
        ("dqn --learnig_rate=1", "Did you mean --learning_rate?"),
        ("dqn --lr=1", "Did you mean --learning_rate?"),
        ("dqn --gamma=0.9", "Did you mean --additional_discount?"),
        ("dqn --buffer-size=9", "Did you mean --replay_capacity?"),
        ("actor_critic --buffer_size=9", "Unknown flag --buffer_size. --help lists"),
        ("dqn --dueling false", "Unexpected argument 'false'"),
        ("dqn --preset=slow", "no preset 'slow'"),
        ("dqn --conv_sizes=8,4", "conv_sizes"),
        ("dqn --environment_height=24", "too small for the convolutions"),
        ("rainbow --replay_capacity=6", "at least 7"),
        ("dqn --replay_capacity=1e9", "requires 7,076."),
        ("dqn --jax_platform_name=tpu", "tpu"),
        ("dqn --environment_name=gym:Pendulum-v1", "continuous action space"),
        ("dqn --environment_name=catch --run_dir=/dev/null/run", "Cannot write"),
        ("evaluate --run_dir=nowhere", "not a run directory"),
    ],
)
def test_validation_error_is_short_and_writes_nothing(run_cli, tmp_path, arguments, message):
    exit_code, output = run_cli(*arguments.split())
    assert exit_code == 2 and message in output and len(output.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_run_without_updates_warns_before_and_after_training(run_cli):
    exit_code, output = run_cli("dqn", *format_flags(TINY | {"num_train_frames": 4}))
    assert exit_code == 0 and output.index("too short to learn") < output.index("Iteration 0")
    assert output.index("Iteration 2") < output.index("made no update")


@pytest.mark.parametrize("name", agent_definition.BUILT_IN_AGENTS)
def test_help_lists_every_flag_under_its_topic(run_cli, name):
    exit_code, output = run_cli(name, "--help")
    _, *parts = re.split(r"^(\w+ flags|Flags of \w+):$", output, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert exit_code == 0 and "--run_dir:" in sections["Runtime flags"]
    for cls in (agent_definition.load_agent(name).config_class, Options):
        for spec in fields.get_field_specs(cls):
            heading = f"{spec.topic.capitalize()} flags" if spec.topic else f"Flags of {name}"
            assert spec.help and re.search(rf"--(\[no\])?{spec.name}:", sections[heading])
