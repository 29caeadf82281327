"""A task on which Q-learning prefers the worse action (after Sutton and Barto 2018, Example 6.7).

In the start state, one action ends the episode with reward 0. The noisy action leads to a state
whose ten actions each end it with a reward of mean -0.1 and variance 1, so that the maximum of
their estimates is usually positive.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite.studies.theory import tabular

START, NOISY_REWARD_STATE = 0, 1
NOISY_ACTION = 0  # The start state's other action ends the episode.
NUM_ACTIONS = 10
MEAN_REWARD = -0.1
EPSILON = 0.1
LEARNING_RATE = 0.1


class LearningCurves(NamedTuple):
    """Means over runs, for each episode."""

    noisy_action_fraction: np.ndarray
    noisy_action_value: np.ndarray  # Estimated after the episode; the true value is `MEAN_REWARD`.


def train_runs(double: bool, num_runs: int, num_episodes: int, seed: int) -> LearningCurves:
    """Trains independent runs of Double Q-learning if `double`, and otherwise of Q-learning."""

    def update_tables(tables: jax.Array, step: tabular.Transition, key: jax.Array) -> jax.Array:
        if double:
            return tabular.double_q_update(tables, step, LEARNING_RATE, key)
        return tabular.apply_q_learning_update(tables[0], step, LEARNING_RATE)[None]

    def run_episode(tables: jax.Array, key: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        first_key, second_key, reward_key, *update_keys = jax.random.split(key, 5)
        first_action = tabular.sample_epsilon_greedy(tables[:, START].mean(0), EPSILON, first_key)
        is_noisy = first_action == NOISY_ACTION
        first_step = tabular.Transition(
            START, first_action, 0.0, jnp.where(is_noisy, 1.0, 0.0), NOISY_REWARD_STATE
        )
        tables = update_tables(tables, first_step, update_keys[0])
        second_action = tabular.sample_epsilon_greedy(
            tables[:, NOISY_REWARD_STATE].mean(0), EPSILON, second_key
        )
        reward = MEAN_REWARD + jax.random.normal(reward_key)
        last_step = tabular.Transition(NOISY_REWARD_STATE, second_action, reward, 0.0, START)
        tables = jnp.where(is_noisy, update_tables(tables, last_step, update_keys[1]), tables)
        return tables, (is_noisy, tables[:, START, NOISY_ACTION].mean())

    def train_run(key: jax.Array) -> tuple[jax.Array, ...]:
        tables = jnp.zeros((2 if double else 1, 2, NUM_ACTIONS)).at[:, START, 2:].set(-jnp.inf)
        return jax.lax.scan(run_episode, tables, jax.random.split(key, num_episodes))[1]

    histories = jax.jit(jax.vmap(train_run))(jax.random.split(jax.random.key(seed), num_runs))
    return LearningCurves(*(np.mean(np.asarray(history, float), axis=0) for history in histories))
