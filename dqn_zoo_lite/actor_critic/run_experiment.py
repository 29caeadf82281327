"""Advantage actor-critic: the synchronous form of A3C (Mnih et al. 2016, arXiv 1602.01783).

It updates once per rollout, from the latest steps of all environments.
"""

import dataclasses

import jax
import jax.numpy as jnp
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.experiment import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(experiment.Config):
    n_steps: int = setting(5, "Rollout length, in agent steps per environment.", at_least=1)
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus, per nat.", at_least=0)
    value_weight: float = setting(0.5, "Weight of the squared value error.", at_least=0)
    num_envs: int = 16
    optimizer: str = "rmsprop"
    learning_rate: float = 7e-4
    optimizer_epsilon: float = 1e-5
    max_global_grad_norm: float = 0.5
    eval_exploration_epsilon: float = 0.0
    final_eval_epsilon: float = 0.0


_SHARED = {field.name for field in dataclasses.fields(experiment.Config)}
PRESETS = {
    "small": experiment.Preset(
        experiment.SMALL.description,
        **{name: value for name, value in experiment.SMALL.settings.items() if name in _SHARED},
    ).but(num_envs=16, learning_rate=3e-3)
}


def sample_action(outputs: parts.PolicyOutputs, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.random.categorical(key, outputs.logits), outputs.value


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream = parts.stream(config.hidden_units)

    def apply_network(states: jax.Array) -> parts.PolicyOutputs:
        outputs = stream(config.torso(states), spec.num_actions + 1)
        return parts.PolicyOutputs(logits=outputs[:, :-1], value=outputs[:, -1])

    def compute_loss(online: parts.Network, _: parts.Network, b: parts.Transitions) -> parts.Losses:
        # Each return runs to the end of the rollout or of its episode, and bootstraps there.
        logits, v_tm1 = online(b.s_tm1)
        advantages = jax.vmap(rlax.td_learning)(v_tm1, b.r_t, b.discount_t, online(b.s_t).value)
        # rlax averages these two over time, so each example is given as a sequence of one step.
        logits, ones = logits[:, None], jnp.ones_like(v_tm1)[:, None]
        policy_loss = jax.vmap(rlax.policy_gradient_loss)(
            logits, b.a_tm1[:, None], advantages[:, None], ones
        )
        entropy_loss = config.entropy_weight * jax.vmap(rlax.entropy_loss)(logits, ones)
        value_loss = config.value_weight * advantages**2
        return parts.Losses(policy_loss + entropy_loss + value_loss, jnp.abs(advantages))

    return parts.Agent(
        network=apply_network,
        loss=compute_loss,
        optimizer=config.make_optimizer(),
        sampler=parts.RolloutSampler(length=config.n_steps),
        n_steps=config.n_steps,
        replay_capacity=config.num_envs * (config.n_steps + config.num_stacked_frames),
        min_replay_size=1,
        learn_period=parts.Period(config.n_steps, "steps"),
        policy=sample_action,
    )


if __name__ == "__main__":
    experiment.main(__name__)
