"""The one update, which every agent's loss goes through."""

from collections.abc import Iterable
from typing import Any

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import optax

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.agent import (
    Agent,
    BoundNetwork,
    LearnerState,
    Losses,
    merge_network_state,
    split_network_state,
)
from dqn_zoo_lite.parts.environments.types import Spec


def init_params(agent: Agent, spec: Spec, stack_size: int, key: jax.Array) -> hk.Params:
    states = jnp.zeros((1, *spec.frame_shape, stack_size), spec.frame_dtype)
    return agent.transform_network().init(key, states)


def init_learner(
    agent: Agent, params: hk.Params, key: jax.Array, metric_names: Iterable[str] = ()
) -> LearnerState:
    """`metric_names` are the keys of `Losses.metrics` to accumulate."""
    opt_state = agent.optimizer.init(split_network_state(params)[0])
    metric_sums = {name: jnp.zeros(2) for name in ("gradient_norm", *metric_names)}
    return LearnerState(params, opt_state, key, jnp.int32(0), jnp.float32(0), metric_sums)


def bind_networks(
    agent: Agent, params: hk.Params, target_params: hk.Params, key: jax.Array, update_count: Any = 0
) -> tuple[BoundNetwork, BoundNetwork]:
    """The online and target networks, which share one sequence of keys."""
    keys = hk.PRNGSequence(key)
    keys.reserve(4)  # One split serves the usual passes.
    online = BoundNetwork(agent, params, keys, update_count)
    return online, BoundNetwork(agent, target_params, keys, update_count)


def compute_weighted_loss(
    agent: Agent, online: BoundNetwork, target: BoundNetwork, batch: Any, weights: jax.Array
) -> tuple[jax.Array, Losses]:
    """The mean of the per-example losses times the [B] `weights`, and the losses themselves."""
    losses = agent.loss(online, target, batch)
    chex.assert_shape([losses.values, losses.priorities, weights], (len(weights),))
    return jnp.mean(weights * losses.values), losses


def _apply_gradient_step(
    agent: Agent, state: LearnerState, target_params: hk.Params, batch: Any, weights: jax.Array
) -> tuple[LearnerState, jax.Array]:
    key, loss_key = jax.random.split(state.key)
    trainable, network_state = split_network_state(state.params)

    def compute_loss(trainable: hk.Params) -> tuple[jax.Array, tuple[Losses, hk.State]]:
        params = merge_network_state(trainable, network_state)
        online, target = bind_networks(agent, params, target_params, loss_key, state.update_count)
        loss, losses = compute_weighted_loss(agent, online, target, batch, weights)
        return loss, (losses, online.state)

    (loss, (losses, new_state)), gradients = jax.value_and_grad(compute_loss, has_aux=True)(
        trainable
    )
    updates, opt_state = agent.optimizer.update(gradients, state.opt_state, trainable)
    updated: Any = optax.apply_updates(trainable, updates)
    metrics = {"gradient_norm": optax.tree.norm(gradients), **(losses.metrics or {})}
    state = LearnerState(
        params=merge_network_state(updated, new_state),
        opt_state=opt_state,
        key=key,
        update_count=state.update_count + 1,
        loss_sum=state.loss_sum + loss / (agent.epoch_count * agent.minibatch_count),
        metric_sums={
            name: total + jnp.stack([jnp.mean(metrics[name], dtype=jnp.float32), 1.0])
            for name, total in state.metric_sums.items()
        },
    )
    return state, losses.priorities


def _apply_minibatch_steps(
    agent: Agent, state: LearnerState, target_params: hk.Params, batch: Any, weights: jax.Array
) -> tuple[LearnerState, jax.Array]:
    size = len(weights)
    if size % agent.minibatch_count:
        raise ValidationError(
            f"{agent.minibatch_count} minibatches do not divide a batch of {size}."
        )
    key, shuffle_key = jax.random.split(state.key)
    orders = jnp.tile(jnp.arange(size), (agent.epoch_count, 1))
    orders = jax.random.permutation(shuffle_key, orders, axis=1, independent=True)

    def apply_step(state: LearnerState, indices: jax.Array) -> tuple[LearnerState, jax.Array]:
        minibatch = jax.tree.map(lambda x: x[indices], batch)
        return _apply_gradient_step(agent, state, target_params, minibatch, weights[indices])

    minibatch_indices = orders.reshape(-1, size // agent.minibatch_count)
    state, priorities = jax.lax.scan(apply_step, state._replace(key=key), minibatch_indices)
    return state, jnp.zeros(size).at[orders[-1]].set(priorities.reshape(-1, size)[-1])


def update_learner(
    agent: Agent, state: LearnerState, target_params: hk.Params, batch: Any, weights: jax.Array
) -> tuple[LearnerState, jax.Array]:
    """One update: a gradient step, or several epochs of them.

    Args:
      agent: gives the network, the loss and the optimizer.
      state: the learner's.
      target_params: the target network's.
      batch: from `agent.make_batch`, with B examples.
      weights: [B] importance weights.

    Returns:
      The next state, and [B] priorities.
    """
    if agent.transform_batch:
        key, batch_key = jax.random.split(state.key)
        networks = bind_networks(agent, state.params, target_params, batch_key, state.update_count)
        state, batch = state._replace(key=key), agent.transform_batch(*networks, batch)
    is_one_step = agent.epoch_count == agent.minibatch_count == 1
    apply_steps = _apply_gradient_step if is_one_step else _apply_minibatch_steps
    return apply_steps(agent, state, target_params, batch, weights)


def average_target(params: hk.Params, target_params: hk.Params, rate: float) -> hk.Params:
    """Moves the target's parameters by `rate` towards `params`, and copies the network's state."""
    trainable, network_state = split_network_state(params)
    averaged: Any = optax.incremental_update(trainable, split_network_state(target_params)[0], rate)
    return merge_network_state(averaged, network_state)
