"""One run's training as pure functions, each of which uses either the buffer or the network."""

import functools
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.training import metrics
from dqn_zoo_lite.experiment.training.state import (
    ActorState,
    AgentState,
    BufferState,
    SamplingState,
    TrainState,
)
from dqn_zoo_lite.parts import acting, learning, records
from dqn_zoo_lite.parts.agent import Agent, LearnerState, LearnerUpdate, PeriodicUpdate
from dqn_zoo_lite.parts.environments.types import FIRST, RecordLayout
from dqn_zoo_lite.parts.masking import Mask, select_tree
from dqn_zoo_lite.parts.parameter_updates import copy_target
from dqn_zoo_lite.parts.replay import batches, buffer, samplers, sum_tree
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer

_KEY_SHAPE = jax.ShapeDtypeStruct((2,), jnp.uint32)
_VALUE_DECAY_PER_FRAME = 0.999  # Of the average that DQN Zoo logs as train_state_value.


class ActorInputs(NamedTuple):
    states: jax.Array  # [E, *frame_shape, stack_size]
    is_first: jax.Array  # [E]
    epsilon: jax.Array
    valid_count: jax.Array


class SampledBatch(NamedTuple):
    indices: jax.Array  # [B]
    data: Any  # From `Agent.make_batch`.
    weights: jax.Array  # [B]


def get_periodic_updates(agent: Agent) -> tuple[PeriodicUpdate, ...]:
    """The agent's periodic updates, after its target copy if it has one."""
    if not agent.target_period:
        return agent.periodic_updates
    return (PeriodicUpdate(agent.target_period, copy_target), *agent.periodic_updates)


def _make_replay_buffer(agent: Agent, layout: RecordLayout, config: Config) -> buffer.ReplayBuffer:
    frame_buffer = FrameBuffer.with_capacity(
        layout.spec, agent.replay_capacity, config.num_envs, config.num_stacked_frames
    )
    min_row_count = buffer.get_min_row_count(config.num_stacked_frames, agent.n_steps)
    if frame_buffer.row_count < min_row_count:
        raise ValidationError(
            f"--replay_capacity={agent.replay_capacity} is too small: {config.num_envs} "
            f"environment(s) with stacks of {config.num_stacked_frames} and {agent.n_steps}-step "
            f"returns need at least {min_row_count * config.num_envs}."
        )
    return buffer.ReplayBuffer(
        frame_buffer, agent.n_steps, config.additional_discount, config.max_abs_reward
    )


class TrainStages:
    """The stages of a training step. A stage leaves its state unchanged if its `mask` is false.

    Attributes:
      dtype: the record of one environment's step. The first environment's also carries the
        schedules' current values and whether the run stepped, so a step is one transfer.
    """

    def __init__(self, agent: Agent, layout: RecordLayout, config: Config) -> None:
        self.agent, self.layout, self.config = agent, layout, config
        self.replay = _make_replay_buffer(agent, layout, config)
        self.periodic_updates = get_periodic_updates(agent)
        self.dtype = layout.make_dtype(
            [("epsilon", "f4"), ("importance_exponent", "f4"), ("has_stepped", "i4")]
        )

    @functools.cached_property
    def _metric_names(self) -> list[str]:
        def compute_metrics(key: jax.Array) -> Any:
            agent, params = self.agent, self._init_params(key)
            replay, sampling = self.init_buffer_state(key)
            _, (_, batch, weights) = self.sample_batch(sampling, replay, None, jnp.int32(0), None)
            target_params = params if agent.has_target_network else {}
            networks = learning.bind_networks(agent, params, target_params, key, jnp.int32(0))
            batch = agent.transform_batch(*networks, batch) if agent.transform_batch else batch
            _, losses = learning.compute_weighted_loss(agent, *networks, batch, weights)
            return dict(losses.metrics or {})

        names = list(jax.eval_shape(compute_metrics, _KEY_SHAPE))
        metrics.check_metric_names(names)
        return names

    def _init_params(self, key: jax.Array) -> hk.Params:
        return learning.init_params(
            self.agent, self.layout.spec, self.config.num_stacked_frames, key
        )

    def init_agent_state(self, key: jax.Array) -> AgentState:
        params_key, learner_key, actor_key = jax.random.split(key, 3)
        params = self._init_params(params_key)
        target_params = jax.tree.map(jnp.copy, params) if self.agent.has_target_network else {}
        keys = acting.ActorKeys(*jax.random.split(actor_key, (2, self.config.num_envs)))
        learner = learning.init_learner(self.agent, params, learner_key, self._metric_names)
        return AgentState(learner, target_params, ActorState(keys, jnp.zeros(2)))

    def init_buffer_state(self, key: jax.Array) -> BufferState:
        sampler_state = self.agent.sampler.init(self.replay.frame_buffer.capacity)
        return BufferState(self.replay.init(), SamplingState(sampler_state, key))

    def compute_state_shapes(self) -> TrainState:
        return TrainState(
            jax.eval_shape(self.init_agent_state, _KEY_SHAPE),
            jax.eval_shape(self.init_buffer_state, _KEY_SHAPE),
        )

    def insert_timesteps(
        self, state: BufferState, record_bytes: jax.Array, *, is_masked: bool
    ) -> tuple[BufferState, ActorInputs, jax.Array | None, Mask]:
        """Stores a step. Also returns the actor's inputs, the importance exponent and the mask."""
        timesteps, extras = records.unpack_records(record_bytes, self.dtype, self.layout.spec)
        mask = extras["has_stepped"][0] != 0 if is_masked else None
        replay, validity_update = self.replay.insert_timesteps(state.replay, timesteps, mask)
        sampler, frame_buffer = self.agent.sampler, self.replay.frame_buffer
        # A masked insertion adds and removes no index, so the sampler needs no mask.
        sampler_state = sampler.admit(state.sampling.sampler_state, validity_update)
        latest_indices = frame_buffer.get_latest_indices(replay.frames)
        inputs = ActorInputs(
            states=frame_buffer.gather_stacks(replay.frames, latest_indices),
            is_first=timesteps.step_type == FIRST,
            epsilon=extras["epsilon"][0],
            valid_count=buffer.count_valid(replay),
        )
        exponent = extras["importance_exponent"][0] if sampler.importance_exponent else None
        state = BufferState(replay, state.sampling._replace(sampler_state=sampler_state))
        return state, inputs, exponent, mask

    def select_actions(
        self,
        actor: ActorState,
        params: hk.Params,
        loss_sum: jax.Array,
        inputs: ActorInputs,
        mask: Mask,
    ) -> tuple[ActorState, jax.Array]:
        """Also returns [E + 2] int32: the actions, the valid count and whether the loss is finite.

        That is all that the host needs, so a step is one transfer back.
        """
        keys, actions, values = acting.select_actions(
            self.agent,
            self.layout.spec.num_actions,
            params,
            actor.keys,
            inputs.states,
            inputs.is_first,
            inputs.epsilon,
        )
        decay = _VALUE_DECAY_PER_FRAME ** (self.config.num_action_repeats * len(values))
        average = decay * actor.value_average + (1 - decay) * jnp.stack([values.mean(), 1.0])
        output = jnp.hstack([actions, inputs.valid_count, jnp.isfinite(loss_sum)], dtype=jnp.int32)
        return select_tree(mask, ActorState(keys, average), actor), output

    def sample_batch(
        self,
        sampling: SamplingState,
        replay: buffer.ReplayState,
        exponent: jax.Array | None,
        update_count: jax.Array,
        mask: Mask,
    ) -> tuple[SamplingState, SampledBatch]:
        sampler = self.agent.sampler
        key, sample_key = jax.random.split(sampling.key)
        indices, probabilities = sampler.draw(
            sampling.sampler_state, self.replay.frame_buffer, replay, sample_key
        )
        weights = samplers.compute_importance_weights(
            probabilities,
            buffer.count_valid(replay),
            jnp.float32(0) if exponent is None else exponent,
            sampler.normalize_weights,
        )
        data = self.agent.make_batch(
            batches.BatchSource(self.replay, replay, indices, update_count)
        )
        sampling = sampling._replace(key=select_tree(mask, key, sampling.key))
        return sampling, SampledBatch(indices, data, weights)

    def update_learner(
        self,
        state: tuple[LearnerState, hk.Params | None],
        fixed_target_params: hk.Params | None,
        batch: SampledBatch,
        mask: Mask,
    ) -> tuple[tuple[LearnerState, hk.Params | None], jax.Array]:
        """One update. Also returns the batch's [B] priorities.

        The target parameters are part of `state` if they are a moving average, and otherwise
        `fixed_target_params`, so that they are neither donated nor copied.
        """
        learner, averaged_params = state
        target_params: Any = fixed_target_params if averaged_params is None else averaged_params
        learner, priorities = learning.update_learner(
            self.agent, learner, target_params, batch.data, batch.weights
        )
        if averaged_params is not None:
            rate = self.agent.target_ema_rate
            averaged_params = learning.average_target(learner.params, averaged_params, rate)
        return select_tree(mask, (learner, averaged_params), state), priorities

    def update_priorities(
        self,
        sampling: SamplingState,
        valid: sum_tree.Tree,
        indices: jax.Array,
        priorities: jax.Array,
        mask: Mask,
    ) -> SamplingState:
        updated = self.agent.sampler.update(sampling.sampler_state, valid, indices, priorities)
        return sampling._replace(sampler_state=select_tree(mask, updated, sampling.sampler_state))

    def refresh_sampler(self, sampling: SamplingState, mask: Mask) -> SamplingState:
        refreshed = self.agent.sampler.refresh(sampling.sampler_state)
        return sampling._replace(sampler_state=select_tree(mask, refreshed, sampling.sampler_state))

    def apply_periodic_update(
        self, function: LearnerUpdate, index: int, state: tuple[LearnerState, hk.Params], mask: Mask
    ) -> tuple[LearnerState, hk.Params]:
        """Applies the `index`-th periodic function to the learner and the target parameters."""
        learner, target_params = state
        # Derived without advancing the learner's key. Splits use the lowest indices.
        key = jax.random.fold_in(learner.key, np.uint32(2**31 + index))

        def init_learner(key: jax.Array) -> LearnerState:
            return self.init_agent_state(key).learner

        return select_tree(mask, function(learner, target_params, key, init_learner), state)
