"""Double DQN whose features pass through a residual block with layer normalization.

Try: python custom_torso.py --environment_name=catch --preset=small
"""

import dataclasses

import haiku as hk
import jax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.double_q import run_experiment as double_q


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(double_q.Config):
    block_units: int = experiment.setting(256, "Hidden units of the residual block.", at_least=1)

    def torso(self, states: jax.Array) -> jax.Array:
        features = super().torso(states)
        x = hk.LayerNorm(-1, create_scale=True, create_offset=True)(features)
        x = jax.nn.relu(parts.Linear(self.block_units, name="block_hidden")(x))
        return features + parts.Linear(features.shape[-1], name="block_output")(x)


PRESETS = double_q.PRESETS
build = double_q.build

if __name__ == "__main__":
    experiment.main(__name__)
