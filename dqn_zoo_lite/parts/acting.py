"""Action selection, in training and in evaluation alike."""

from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.agent import Agent


class ActorKeys(NamedTuple):
    """[E, 2] each. Environments share no randomness, so none affects another's episode."""

    rng_key: jax.Array
    noise: jax.Array  # The key of the network's current noise.


def select_actions(
    agent: Agent,
    num_actions: int,
    params: hk.Params,
    keys: ActorKeys,
    states: jax.Array,
    is_first: jax.Array,
    epsilon: jax.Array,
) -> tuple[ActorKeys, jax.Array, jax.Array]:
    """Returns the next keys, [E] epsilon-greedy actions and [E] value estimates.

    Args:
      agent: gives the network and the policy.
      num_actions: the size of the action set.
      params: the network's.
      keys: each environment's random state.
      states: [E, *frame_shape, stack_size].
      is_first: [E] whether the state is the first of its episode.
      epsilon: the probability of a uniformly random action.
    """
    network = agent.transform_network()

    def select_action(
        keys: ActorKeys, state: jax.Array, is_first: jax.Array
    ) -> tuple[ActorKeys, jax.Array, jax.Array]:
        rng_key, noise, policy_key, epsilon_key = jax.random.split(keys.rng_key, 4)
        if agent.hold_noise:
            noise = jnp.where(is_first, noise, keys.noise)
        outputs = jax.tree.map(lambda x: x[0], network.apply(params, noise, state[None]))
        action, value = agent.policy(outputs, policy_key)
        explore_sample, action_sample = jax.random.uniform(epsilon_key, (2,))
        random_action = (action_sample * num_actions).astype(jnp.int32)
        action = jnp.where(explore_sample < epsilon, random_action, action)
        return ActorKeys(rng_key, noise), action, value

    if len(states) > 1:
        return jax.vmap(select_action)(keys, states, is_first)
    # Under a vmap of one, XLA's CPU backend picks a much slower kernel for the dense layers.
    outputs = select_action(*jax.tree.map(lambda x: x[0], (keys, states, is_first)))
    return jax.tree.map(lambda x: x[None], outputs)
