"""DQN that logs the fraction of dormant torso features as train_dormant_fraction.

Sokar et al. 2023 (arXiv 2302.12902).
Try: python dormant_neurons.py --environment_name=catch --preset=small
"""

import dataclasses

import jax.numpy as jnp

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.dqn import run_experiment as dqn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(dqn.Config):
    dormant_threshold: float = experiment.setting(
        0.025, "Relative mean activation up to which a feature is dormant.", at_least=0
    )


PRESETS = dqn.PRESETS


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    agent = dqn.build(config, spec)

    def apply_network(states, return_features=False):
        return config.torso(states) if return_features else agent.network(states)

    def compute_loss(online, target, batch):
        activity = jnp.abs(online(batch.s_tm1, return_features=True)).mean(axis=0)
        is_dormant = activity <= config.dormant_threshold * activity.mean()
        return agent.loss(online, target, batch)._replace(metrics={"dormant_fraction": is_dormant})

    return agent._replace(network=apply_network, loss=compute_loss)


if __name__ == "__main__":
    experiment.main(__name__)
