"""Runs an agent of a DQN Zoo checkout on ale-py: CHECKOUT AGENT [its flags].

DQN Zoo imports gym and atari_py, which no longer install, and uses names that JAX has removed.
This supplies them, and changes nothing else. DQN Zoo also needs python-snappy and dm-tree.
"""

import runpy
import sys
from types import SimpleNamespace

import jax
import jax.extend
import numpy as np

from dqn_zoo_lite.parts.environments import atari


class GymGame:
    """One emulator frame per step, with RGB observations."""

    def __init__(self, environment_id):
        self.ale = atari.load_emulator(environment_id.split("-")[0])
        self._actions = self.ale.getMinimalActionSet()
        self.action_space = SimpleNamespace(n=len(self._actions))
        shape = (*self.ale.getScreenDims(), 3)
        self.observation_space = SimpleNamespace(shape=shape, dtype=np.uint8)

    def seed(self, seed):
        """The emulator is deterministic without sticky actions."""

    def reset(self):
        self.ale.reset_game()
        return self.ale.getScreenRGB()

    def step(self, action):
        reward = float(self.ale.act(self._actions[action]))
        return self.ale.getScreenRGB(), reward, self.ale.game_over(), {}


def main():
    checkout, agent, *flags = sys.argv[1:]
    registration = SimpleNamespace(register=lambda **_: None)
    sys.modules["gym"] = SimpleNamespace(
        make=GymGame, envs=SimpleNamespace(registration=registration)
    )
    sys.modules["atari_py"] = SimpleNamespace()
    jax.tree_map, jax.numpy.DeviceArray = jax.tree.map, jax.Array
    jax.lib = SimpleNamespace(xla_bridge=jax.extend.backend)
    sys.path.insert(0, checkout)
    sys.argv[1:] = flags
    runpy.run_module(f"dqn_zoo.{agent}.run_atari", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
