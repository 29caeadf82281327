"""Munchausen DQN: adds the scaled log-policy to the reward (Vieillard et al. 2020).

The paper is arXiv 2007.14430. Try: python munchausen.py --environment_name=catch --preset=small
"""

import dataclasses

import jax
import jax.numpy as jnp
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.dqn import run_experiment as dqn


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(dqn.Config):
    temperature: float = experiment.setting(0.03, "Of the softmax policy.", above=0)
    alpha: float = experiment.setting(0.9, "Weight of the log-policy bonus.", at_least=0)
    min_bonus: float = experiment.setting(-1.0, "The scaled log-policy is clipped here.", at_most=0)
    optimizer: str = "adam"
    learning_rate: float = 5e-5
    optimizer_epsilon: float = 0.01 / 32


PRESETS = {"small": experiment.SMALL.but(n_steps=1)}  # The bonus is defined for one step.


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    tau = config.temperature

    def td_error(q_tm1, target_tm1, a_tm1, r_t, discount_t, target_t):
        log_policy = tau * jax.nn.log_softmax(target_tm1 / tau)[a_tm1]
        bonus = config.alpha * jnp.clip(log_policy, config.min_bonus, 0)
        soft_value = tau * jax.nn.logsumexp(target_t / tau)
        return rlax.td_learning(q_tm1[a_tm1], r_t + bonus, discount_t, soft_value)

    def loss(online, target, b):
        q_tm1 = online(b.s_tm1).q_values
        target_tm1, target_t = target(b.s_tm1).q_values, target(b.s_t).q_values
        errors = jax.vmap(td_error)(q_tm1, target_tm1, b.a_tm1, b.r_t, b.discount_t, target_t)
        return dqn.td_losses(errors, config.grad_error_bound)

    return dqn.build(config, spec)._replace(loss=loss)


if __name__ == "__main__":
    experiment.main(__name__)
