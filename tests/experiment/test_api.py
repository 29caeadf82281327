"""Training from scripts and notebooks."""

import re
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

import jax
import numpy as np
import pytest
import support
from run_fixtures import get_finished_run
from support import EXAMPLE, TINY

from dqn_zoo_lite import experiment
from dqn_zoo_lite.dqn import run_experiment as dqn
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import agent_definition, api
from dqn_zoo_lite.experiment.runtime import source_hash
from dqn_zoo_lite.storage import run_record

NOTEBOOK_CELL = """
import dataclasses
from dqn_zoo_lite import experiment
from dqn_zoo_lite.dqn import run_experiment as dqn

SCALE = 1.0

@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(dqn.Config):
    gain_value: float = experiment.setting(2.0, "Input gain.", flag_name="gain")

    def torso(self, states):
        return super().torso(states * self.gain_value)

def scale_states(states):
    return states * SCALE

def build(config, spec):
    agent = dqn.build(config, spec)
    return agent._replace(network=lambda states: agent.network(scale_states(states)))
"""


def execute_cell(monkeypatch, source):
    """Like a notebook's namespace, the module has no file."""
    module = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    exec(source, vars(module))
    return module.Config, module.build


def test_notebook_agent_trains_with_callbacks(tmp_path, tmp_path_factory, monkeypatch):
    config_class, build = execute_cell(monkeypatch, NOTEBOOK_CELL)
    frames, weights = [], []

    def record_and_overwrite(row, params):
        frames.append(row.pop("frame"))
        weights.append(np.concatenate(jax.tree.leaves(params), axis=None))
        jax.tree.map(lambda leaf: leaf.fill(0), params)

    flags = TINY | {"num_train_frames": 3e2, "replay_capacity": "2e2", "run_dir": tmp_path}
    experiment.train(config_class, build, gain=1, callbacks=[record_and_overwrite], **flags)
    assert frames == [0, 300, 600] and run_record.read_record(tmp_path).changed["gain"] == 1
    expected_dir = get_finished_run(tmp_path_factory)
    assert support.read_results(tmp_path) == support.read_results(expected_dir)
    assert weights[-1].tobytes() == b"".join(support.read_network_bytes(expected_dir))
    agent = agent_definition.define_agent(config_class, build)
    actual = support.read_network_bytes(tmp_path, "best", agent)
    assert actual == support.read_network_bytes(expected_dir, "best")


@pytest.mark.parametrize(
    ("old", "new", "is_code_change"),
    [
        ("SCALE = 1.0", "UNUSED = 2\n\nSCALE = 1.0  # A comment.", False),
        ("SCALE = 1.0", "SCALE = 0.5", True),
        ("states * SCALE", "states / SCALE", True),
        ("states * self", "states + self", True),
        ("setting(2.0", "setting(3.0", True),
    ],
)
def test_notebook_agent_hash_follows_its_code(monkeypatch, old, new, is_code_change):
    before, after = (
        source_hash.compute_source_hashes(
            api.make_request(*execute_cell(monkeypatch, source)).definition
        )
        for source in (NOTEBOOK_CELL, NOTEBOOK_CELL.replace(old, new))
    )
    assert (before.agent_hash != after.agent_hash) == is_code_change


def test_agent_is_name_file_or_module():
    names = [api.make_request(agent).definition.name for agent in ("dqn", dqn, EXAMPLE)]
    assert names == ["dqn", "dqn", "munchausen"]


@pytest.mark.parametrize(
    ("arguments", "flags", "message"),
    [
        (["dqm"], {}, "Unknown agent 'dqm'"),
        ([None], {}, "agent=None"),
        ([dqn.Config], {}, "together with a build function"),
        ([dict, dqn.build], {}, "subclass of experiment.Config"),
        ([np], {}, "does not define Config"),
        (["dqn"], {"gamma": 0.9}, "Did you mean --additional_discount"),
        (["dqn"], {"batch_size": "many"}, "--batch_size=many"),
        (["dqn"], {"conv_filters": None}, "--conv_filters must be of type int"),
        (["dqn"], {"preset": None}, "preset must be"),
        (["dqn"], {"callbacks": print}, "list of functions"),
        (["dqn"], {"make_environment": 3}, "make_environment must be"),
    ],
)
def test_invalid_argument_raises_validation_error(tmp_path, arguments, flags, message):
    with pytest.raises(ValidationError, match=message):
        experiment.train(*arguments, run_dir=tmp_path, **flags)


def test_config_without_decorator_is_rejected(tmp_path):
    source = EXAMPLE.read_text().replace("@dataclasses.dataclass(frozen=True, kw_only=True)", "")
    (tmp_path / "undecorated.py").write_text(source)
    with pytest.raises(ValidationError, match="dataclass"):
        experiment.train(tmp_path / "undecorated.py")


def test_documented_wandb_snippet_logs_every_row(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/runs.md").read_text()
    (snippet,) = re.findall(r"```python\n(import wandb.*?)```", manual, re.DOTALL)
    wandb, train = mock.MagicMock(), experiment.train
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr(experiment, "train", lambda *args, **flags: train(*args, **flags | TINY))
    monkeypatch.chdir(tmp_path)
    exec(snippet, {})
    calls = wandb.init.return_value.__enter__.return_value.log.call_args_list
    assert [call.kwargs["step"] for call in calls] == [0, 300, 600]
    expected = [
        row["eval_episode_return"] for row in support.read_results(*tmp_path.glob("runs/*"))
    ]
    assert [str(call.args[0]["eval_episode_return"]) for call in calls] == expected
