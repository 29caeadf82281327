"""QR-DQN: DQN that learns fixed quantiles of the return.

Dabney et al. 2018 (arXiv 1710.10044).
"""

import dataclasses
import functools

import jax
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.experiment import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuantileConfig(experiment.ReplayConfig):
    """What QR-DQN and IQN share."""

    huber_param: float = setting(
        1.0, "Huber threshold of the quantile loss; 0 for none.", at_least=0
    )
    optimizer: str = "adam"
    learning_rate: float = 5e-5
    optimizer_epsilon: float = 0.01 / 32
    exploration_epsilon_end_value: float = 0.01
    eval_exploration_epsilon: float = 0.001
    final_eval_epsilon: float = 0.001


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(QuantileConfig):
    num_quantiles: int = setting(201, "Number of quantiles per action.", at_least=1)
    max_global_grad_norm: float = 10.0


PRESETS = {"small": experiment.SMALL.but(num_quantiles=21)}


def compute_quantile_losses(
    config: QuantileConfig,
    b: parts.Transitions,
    online_tm1: parts.QuantileOutputs,
    selector_t: parts.QuantileOutputs,
    target_t: parts.QuantileOutputs,
) -> parts.Losses:
    """The quantile Huber loss: a mean over target samples and a sum over predicted quantiles."""
    loss = functools.partial(rlax.quantile_q_learning, huber_param=config.huber_param)
    values = jax.vmap(loss)(
        online_tm1.q_dist,
        online_tm1.tau,
        b.a_tm1,
        b.r_t,
        b.discount_t,
        selector_t.q_dist,
        target_t.q_dist,
    )
    return parts.Losses(values, priorities=values)


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream = parts.stream(config.hidden_units)

    def apply_network(states: jax.Array) -> parts.QuantileOutputs:
        features = config.torso(states)
        return parts.quantile_head(features, stream, spec.num_actions, config.num_quantiles)

    def compute_loss(
        online: parts.Network, target: parts.Network, b: parts.Transitions
    ) -> parts.Losses:
        target_t = target(b.s_t)
        return compute_quantile_losses(config, b, online(b.s_tm1), target_t, target_t)

    return experiment.replay_agent(config, apply_network, compute_loss)


if __name__ == "__main__":
    experiment.main(__name__)
