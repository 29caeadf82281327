"""Tabular Q-learning and Double Q-learning (van Hasselt 2010) as pure functions.

A table is [states, actions]. An entry of minus infinity marks an action that the state lacks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Transition(NamedTuple):
    s_tm1: ArrayLike
    a_tm1: ArrayLike
    r_t: ArrayLike
    discount_t: ArrayLike  # 0 at the end of an episode.
    s_t: ArrayLike


def q_learning_target(r_t: ArrayLike, discount_t: ArrayLike, q_t: jax.Array) -> jax.Array:
    return jnp.max(q_t) * discount_t + r_t


def double_q_target(
    r_t: ArrayLike, discount_t: ArrayLike, q_t_selector: jax.Array, q_t_value: jax.Array
) -> jax.Array:
    return q_t_value[jnp.argmax(q_t_selector)] * discount_t + r_t


def _apply_td_update(
    table: jax.Array, step: Transition, target: jax.Array, step_size: float
) -> jax.Array:
    entry = (step.s_tm1, step.a_tm1)
    return table.at[entry].add(step_size * (target - table[entry]))


def apply_q_learning_update(table: jax.Array, step: Transition, step_size: float) -> jax.Array:
    target = q_learning_target(step.r_t, step.discount_t, table[step.s_t])
    return _apply_td_update(table, step, target, step_size)


def double_q_update(
    tables: jax.Array, step: Transition, step_size: float, key: jax.Array
) -> jax.Array:
    """Updates one table, selected at random, toward a target that the other table evaluates.

    Args:
      tables: action values, [2, states, actions].
      step: one transition.
      step_size: the learning rate.
      key: the PRNG key that selects the table.
    """
    chosen = jax.random.randint(key, (), 0, 2)
    learner, other = tables[chosen], tables[1 - chosen]
    target = double_q_target(step.r_t, step.discount_t, learner[step.s_t], other[step.s_t])
    return tables.at[chosen].set(_apply_td_update(learner, step, target, step_size))


def sample_epsilon_greedy(q_values: jax.Array, epsilon: float, key: jax.Array) -> jax.Array:
    """Samples one of the state's actions, breaking ties at random."""
    available, best = jnp.isfinite(q_values), q_values == jnp.max(q_values)
    probabilities = epsilon * available / available.sum() + (1 - epsilon) * best / best.sum()
    return jax.random.choice(key, len(q_values), p=probabilities)
