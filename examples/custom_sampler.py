"""Combined experience replay: every batch includes the latest transition of each environment.

Zhang and Sutton 2017 (arXiv 1712.01275).
Try: python custom_sampler.py --environment_name=catch --preset=small
"""

import dataclasses

import jax.numpy as jnp

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.dqn import run_experiment as dqn


@dataclasses.dataclass(frozen=True, kw_only=True)
class CombinedSampler(parts.UniformSampler):
    def draw(self, state, frame_buffer, replay, key):
        indices, probabilities = super().draw(state, frame_buffer, replay, key)
        latest = frame_buffer.get_latest_indices(replay.frames)[: self.batch_size]
        # No transition ends at an episode's first frame, so those keep their uniform sample.
        is_transition = replay.frames.episode_steps[latest] > 0
        previous = frame_buffer.offset_indices(latest, -1)
        replaced = jnp.where(is_transition, previous, indices[: len(latest)])
        return parts.SampledIndices(indices.at[: len(latest)].set(replaced), probabilities)


Config, PRESETS = dqn.Config, dqn.PRESETS


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    return dqn.build(config, spec)._replace(sampler=CombinedSampler(batch_size=config.batch_size))


if __name__ == "__main__":
    experiment.main(__name__)
