"""IQN: QR-DQN whose network gives the quantile for any quantile fraction that it receives.

Dabney et al. 2018 (arXiv 1806.06923).
"""

import dataclasses

import jax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.experiment import setting
from dqn_zoo_lite.qrdqn import run_experiment as qrdqn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(qrdqn.QuantileConfig):
    tau_latent_dim: int = setting(
        64, "Number of cosines that embed a quantile fraction.", at_least=1
    )
    tau_samples_policy: int = setting(
        64, "Quantile fractions sampled to select an action.", at_least=1
    )
    tau_samples_s_tm1: int = setting(64, "Quantile fractions sampled per prediction.", at_least=1)
    tau_samples_s_t: int = setting(64, "Quantile fractions sampled per target.", at_least=1)
    min_replay_capacity_fraction: float = 0.02


PRESETS = {
    "small": experiment.SMALL.but(
        tau_latent_dim=16, tau_samples_policy=8, tau_samples_s_tm1=8, tau_samples_s_t=8
    )
}


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream = parts.stream(config.hidden_units)

    def apply_network(
        states: jax.Array, num_samples: int = config.tau_samples_policy
    ) -> parts.QuantileOutputs:
        return parts.implicit_quantile_head(
            config.torso(states), stream, spec.num_actions, num_samples, config.tau_latent_dim
        )

    def compute_loss(
        online: parts.Network, target: parts.Network, b: parts.Transitions
    ) -> parts.Losses:
        # Three independent sets of fractions: to predict, to select the action and to evaluate it.
        online_tm1 = online(b.s_tm1, config.tau_samples_s_tm1)
        selector_t, target_t = target(b.s_t), target(b.s_t, config.tau_samples_s_t)
        return qrdqn.compute_quantile_losses(config, b, online_tm1, selector_t, target_t)

    return experiment.replay_agent(config, apply_network, compute_loss)


if __name__ == "__main__":
    experiment.main(__name__)
