import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments import gymnasium_wrapper
from dqn_zoo_lite.parts.environments.dm_env_wrapper import DmEnvWrapper
from dqn_zoo_lite.parts.environments.gymnasium_wrapper import GymEnvironment


class ConstantEnvironment(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, observation):
        self.observation_space, self._observation = space, observation

    def reset(self, *, seed=None, options=None):
        return self._observation, {}


@pytest.fixture(autouse=True)
def register_environment():
    original = dict(gymnasium.registry)
    gymnasium.register("Constant-v0", ConstantEnvironment, disable_env_checker=True)
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(original)


def compute_first_frame(space, observation, version=2):
    kwargs = {"space": space, "observation": observation}
    wrapper = DmEnvWrapper(
        lambda seed: GymEnvironment("Constant-v0", seed, kwargs, version), 0, 1, 0, version
    )
    wrapper.advance(0)
    frame = wrapper.compute_frame()
    assert wrapper.make_spec()[1:3] == (frame.shape, frame.dtype.name)
    return frame.tolist(), wrapper.encoder.messages


def test_discrete_entries_become_one_hot_and_text_is_dropped():
    space = spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)]),
        b=spaces.Box(0, 255, (1,), np.uint8),
        mission=spaces.Text(9),
    )
    observation = {"a": (6, np.int8([1, 0])), "b": np.uint8([255]), "mission": "exit"}
    frame, messages = compute_first_frame(space, observation)
    assert frame == [0, 1, 0, 1, 0, 1]
    assert messages == ["Non-numeric entries are dropped: mission."]


def test_version_1_flattens_without_scaling():
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 255, (1,), np.uint8)])
    assert compute_first_frame(space, (1, np.uint8([255])), version=1)[0] == [0, 1, 255]


def test_variable_size_space_raises():
    with pytest.raises(UserError, match="no fixed size"):
        compute_first_frame(spaces.Dict(a=spaces.Sequence(spaces.Discrete(2))), {"a": ()})


def test_namespace_plugin_is_loaded(tmp_path, monkeypatch):
    (tmp_path / "boards.py").write_text(
        "import gymnasium\n"
        "def register():\n"
        "    gymnasium.register('Boards/Pole-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    metadata = tmp_path / "boards-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: boards\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[gymnasium.envs]\nBoards = boards:register\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert gymnasium_wrapper.requires_import("Boards/Pole-v0") and "boards" not in sys.modules
    assert GymEnvironment("Boards/Pole-v0").reset().observation.shape == (4,)
    assert not gymnasium_wrapper.requires_import("CartPole-v1")


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Maze-v0", {}, "gym:<module>:Maze-v0"),
        ("absent_module:Maze-v0", {}, "No module named 'absent_module'"),
        ("CartPole-v1", {"size": 5}, "rejects the arguments {'size': 5}"),
        ("Pendulum-v1", {}, "continuous action space"),
    ],
)
def test_invalid_environment_raises(name, kwargs, message):
    with pytest.raises(UserError, match=message):
        GymEnvironment(name, kwargs=kwargs)
