"""C51: DQN that learns a distribution of returns over fixed atoms.

Bellemare et al. 2017 (arXiv 1707.06887).
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rlax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.c51 import support as support_bounds
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import derived, setting

_MAX_PRIORITY = 100.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(experiment.ReplayConfig):
    vmax: float = setting(
        derived(lambda c: 10.0, "10 on Atari, else from a random policy's returns"),
        "Upper bound of the categorical support, in discounted return.",
        topic="network",
    )
    vmin: float = setting(
        derived(lambda c: -c.vmax, "-vmax, or from a random policy's returns if vmax is"),
        "Lower bound of the categorical support, in discounted return.",
        topic="network",
    )
    check_support: bool = setting(
        derived(lambda c: False, "true if vmax is from a random policy's returns"),
        "Stop with an error if over 10% of an iteration's targets lie outside the support.",
        topic="network",
    )
    num_atoms: int = setting(51, "Atoms in each distribution.", at_least=2, topic="network")
    optimizer: str = "adam"
    optimizer_epsilon: float = 0.01 / 32
    max_global_grad_norm: float = 10.0
    exploration_epsilon_end_value: float = 0.01
    eval_exploration_epsilon: float = 0.001
    final_eval_epsilon: float = 0.001

    def choose_environment_defaults(
        self, spec: parts.Spec, run_random_policy: Callable[[int], Any]
    ) -> dict[str, Any]:
        defaults = super().choose_environment_defaults(spec, run_random_policy)
        if self.vmax is not Config.vmax:
            return defaults
        config = self.resolve_defaults()
        returns = run_random_policy(config.min_replay_size)
        if bounds := support_bounds.choose_bounds(returns, config.additional_discount):
            defaults |= {"vmin": bounds[0]} if self.vmin is Config.vmin else {}
            defaults["vmax"] = bounds[1]
        return defaults | {"check_support": True}


PRESETS = {"small": experiment.SMALL}


def make_support(config: Config) -> np.ndarray:
    if config.vmin >= config.vmax:
        raise ValidationError(f"vmin ({config.vmin:g}) must be below vmax ({config.vmax:g}).")
    return np.linspace(config.vmin, config.vmax, config.num_atoms, dtype=np.float32)


def add_support_check(agent: parts.Agent, config: Config) -> parts.Agent:
    """Applies `check_support` to an agent whose loss comes from `make_loss`."""
    check = functools.partial(support_bounds.check_clipping, config.vmin, config.vmax)
    return agent._replace(check_iteration=check) if config.check_support else agent


def make_loss(support: np.ndarray, double_q: bool = False) -> parts.Loss:
    """The cross-entropy to the projected target. With `double_q`, the online network selects."""

    def compute_loss(
        online: parts.Network, target: parts.Network, b: parts.Transitions
    ) -> parts.Losses:
        logits_tm1, target_t = online(b.s_tm1).q_logits, target(b.s_t)
        selector = online(b.s_t) if double_q else target_t
        atoms = jnp.broadcast_to(support, (len(b.r_t), len(support)))
        cross_entropy = jax.vmap(rlax.categorical_double_q_learning)(
            atoms,
            logits_tm1,
            b.a_tm1,
            b.r_t,
            b.discount_t,
            atoms,
            target_t.q_logits,
            selector.q_values,
        )
        value_t = rlax.batched_index(target_t.q_values, selector.q_values.argmax(axis=1))
        metrics = support_bounds.compute_clipping_metrics(support, b, value_t)
        return parts.Losses(cross_entropy, jnp.clip(cross_entropy, 0, _MAX_PRIORITY), metrics)

    return compute_loss


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream, support = parts.stream(config.hidden_units), make_support(config)

    def apply_network(states: jax.Array) -> parts.CategoricalOutputs:
        return parts.categorical_head(config.torso(states), stream, spec.num_actions, support)

    agent = experiment.replay_agent(config, apply_network, make_loss(support))
    return add_support_check(agent, config)


if __name__ == "__main__":
    experiment.main(__name__)
