"""Periodic updates of the learner's state other than gradient steps."""

from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.agent import LearnerState, LearnerUpdate


def copy_target(learner: LearnerState, *_: Any) -> tuple[LearnerState, hk.Params]:
    return learner, jax.tree.map(jnp.copy, learner.params)


def make_reset(get_kept_fraction: Callable[[str], float]) -> LearnerUpdate:
    """Shrink and perturb (Ash and Adams 2020, arXiv 1910.08475), for a `PeriodicUpdate`.

    The online and target networks each move towards a separate new initialization. The optimizer's
    state and `update_count` restart, and so does any schedule that reads the count.

    Args:
      get_kept_fraction: from a module's name to the weight of its old values. 0 reinitializes it.
    """

    def interpolate_params(old_params: hk.Params, new_params: hk.Params) -> hk.Params:
        def interpolate(module: str, name: str, old: jax.Array) -> jax.Array:
            fraction = get_kept_fraction(module)
            return (fraction * old + (1 - fraction) * new_params[module][name]).astype(old.dtype)

        return hk.data_structures.map(interpolate, old_params)

    def reset_learner(
        learner: LearnerState,
        target_params: hk.Params,
        key: jax.Array,
        init_learner: Callable[[jax.Array], LearnerState],
    ) -> tuple[LearnerState, hk.Params]:
        new_online, new_target = map(init_learner, jax.random.split(key))
        learner = learner._replace(
            params=interpolate_params(learner.params, new_online.params),
            opt_state=new_online.opt_state,
            update_count=new_online.update_count,
        )
        return learner, interpolate_params(target_params, new_target.params)

    return reset_learner
