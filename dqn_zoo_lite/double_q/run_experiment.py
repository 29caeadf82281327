"""Double DQN: the online network selects the next action, and the target network evaluates it.

The defaults are the tuned agent of van Hasselt et al. 2016 (arXiv 1509.06461).
"""

import dataclasses

import jax
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.dqn import run_experiment as dqn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(dqn.Config):
    shared_bias: bool = True
    target_network_update_period: int = 120_000
    exploration_epsilon_end_value: float = 0.01
    eval_exploration_epsilon: float = 0.01
    final_eval_epsilon: float = 0.001


PRESETS = dqn.PRESETS | {
    "untuned": experiment.Preset(
        "The Double DQN of the paper's Table 1: DQN with only the target changed.",
        **{name: getattr(dqn.Config, name) for name in Config.__annotations__},
    ),
}


def make_loss(grad_error_bound: float) -> parts.Loss:
    def compute_loss(
        online: parts.Network, target: parts.Network, b: parts.Transitions
    ) -> parts.Losses:
        q_tm1 = online(b.s_tm1).q_values
        q_t_value, q_t_selector = target(b.s_t).q_values, online(b.s_t).q_values
        td_errors = jax.vmap(rlax.double_q_learning)(
            q_tm1, b.a_tm1, b.r_t, b.discount_t, q_t_value, q_t_selector
        )
        return dqn.td_losses(td_errors, grad_error_bound)

    return compute_loss


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    return dqn.build(config, spec)._replace(loss=make_loss(config.grad_error_bound))


if __name__ == "__main__":
    experiment.main(__name__)
