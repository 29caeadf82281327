"""The stages of training, composed and compiled for one run or for a batch of runs."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite.experiment.training.stages import TrainStages
from dqn_zoo_lite.experiment.training.state import AgentState, BufferState, TrainState
from dqn_zoo_lite.parts import seeds

_MAX_CACHED_COUNTS = 4096


class TrainStep:
    """The compiled functions of training. Each donates the state that it replaces.

    With several runs, every array of the state has a leading run axis. With the replay buffer on
    the device, `act` and `learn` are one dispatch each. With `replay_host`, the stages are compiled
    separately, and only states and batches cross between the two memories.

    Args:
      stages: the pure functions, which every run of the batch must share.
      device: runs the network.
      replay_host: the CPU device that holds the replay buffer, if `device` does not.
      run_count: the number of runs in the batch.
    """

    def __init__(
        self, stages: TrainStages, device: Any, replay_host: Any = None, run_count: int = 1
    ) -> None:
        self.stages, self.device, self.replay_host = stages, device, replay_host
        self.run_count = run_count
        self._buffer_device = buffer_device = replay_host or device
        insert = functools.partial(stages.insert_timesteps, is_masked=run_count > 1)
        self._insert = self._prepare_stage(insert, buffer_device)
        self._select = self._prepare_stage(stages.select_actions, device)
        self._sample = self._prepare_stage(stages.sample_batch, buffer_device)
        self._update = self._prepare_stage(stages.update_learner, device)
        self._prioritize = self._prepare_stage(stages.update_priorities, buffer_device)
        self.periodic_functions = [
            jax.jit(
                self._map_runs(functools.partial(stages.apply_periodic_update, function, index)),
                donate_argnums=0,
            )
            for index, (_, function, _) in enumerate(stages.periodic_updates)
        ]
        self._refresh = jax.jit(self._map_runs(stages.refresh_sampler), donate_argnums=0)
        self.act_function: Any = self._insert_and_select
        self.learn_function: Any = self._apply_updates
        if not replay_host:
            self.act_function = jax.jit(self._insert_and_select, donate_argnums=0)
            self.learn_function = jax.jit(self._apply_updates, donate_argnums=0)
        self._exponent: jax.Array | None = None  # Of the last step, for its updates.
        # A few values recur, so keeping them on the device saves a transfer per dispatch.
        self._get_counts = functools.lru_cache(_MAX_CACHED_COUNTS)(
            lambda counts: (
                np.int32(counts) if replay_host else jax.device_put(np.int32(counts), device)
            )
        )
        length, unit = stages.agent.learn_period
        frames_per_step = stages.config.num_envs * stages.config.num_action_repeats
        is_once_per_step = unit == "steps" or frames_per_step <= length
        self._has_single_updates = is_once_per_step and stages.agent.updates_per_period == 1

    def _map_runs(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if self.run_count == 1 else jax.vmap(function)

    def _prepare_stage(self, stage: Callable[..., Any], device: Any) -> Callable[..., Any]:
        if not self.replay_host:
            return self._map_runs(stage)
        jitted = jax.jit(self._map_runs(stage), donate_argnums=0)
        return lambda *arguments: jitted(*jax.device_put(arguments, device))

    def _insert_and_select(
        self, donated_state: Any, params: Any, loss_sum: Any, record_bytes: Any
    ) -> Any:
        actor, buffer = donated_state
        buffer, inputs, exponent, mask = self._insert(buffer, record_bytes)
        actor, output = self._select(actor, params, loss_sum, inputs, mask)
        return actor, buffer, exponent, output

    def _apply_updates(
        self, donated_state: Any, target_params: Any, replay: Any, exponent: Any, counts: Any
    ) -> Any:
        # The replay buffer is closed over, because a loop would copy it if it were in the carry.
        def apply_update(index: Any, carry: Any) -> Any:
            (learner, averaged_params), sampling = carry
            mask = None if self.run_count == 1 else index < counts
            sampling, batch = self._sample(sampling, replay, exponent, learner.update_count, mask)
            updated, priorities = self._update(
                (learner, averaged_params), target_params, batch, mask
            )
            return updated, self._prioritize(
                sampling, replay.valid, batch.indices, priorities, mask
            )

        if self._has_single_updates:
            return apply_update(0, donated_state)
        if self.replay_host:
            for index in range(counts.max()):
                donated_state = apply_update(index, donated_state)
            return donated_state
        return jax.lax.fori_loop(0, counts.max(), apply_update, donated_state)

    def init(self, run_seeds: Sequence[int]) -> TrainState:
        def init_part(init_function: Callable[..., Any], label: str, device: Any) -> Any:
            keys = np.stack([seeds.derive_key(seed, label) for seed in run_seeds])
            key = jax.device_put(keys[0] if self.run_count == 1 else keys, device)
            return jax.jit(self._map_runs(init_function), out_shardings=key.sharding)(key)

        # The labels determine each run's random streams, so they must never change.
        return TrainState(
            init_part(self.stages.init_agent_state, "learned", self.device),
            init_part(self.stages.init_buffer_state, "stored", self._buffer_device),
        )

    def act(
        self, state: TrainState, record_bytes: np.ndarray
    ) -> tuple[TrainState, list[list[int]]]:
        """Stores a step and selects actions. This is the only wait on the device.

        Args:
          state: donated.
          record_bytes: [E, record size], after a run axis if there are several runs.

        Returns:
          The next state, and for each run the output of `TrainStages.select_actions`.
        """
        actor, buffer, self._exponent, output = self.act_function(
            *self.get_act_arguments(state), record_bytes
        )
        outputs = np.asarray(output).tolist()
        state = TrainState(
            AgentState(state.agent.learner, state.agent.target_params, actor), buffer
        )
        return state, [outputs] if self.run_count == 1 else outputs

    def learn(self, state: TrainState, counts: tuple[int, ...]) -> TrainState:
        """Starts `counts[i]` updates of run i, and returns while they execute."""
        (learner, averaged_params), sampling = self.learn_function(
            *self.get_learn_arguments(state), self._exponent, self._get_counts(counts)
        )
        (_, target_params, actor), (replay, _) = state
        target_params = target_params if averaged_params is None else averaged_params
        return TrainState(AgentState(learner, target_params, actor), BufferState(replay, sampling))

    def get_act_arguments(self, state: TrainState) -> tuple[Any, ...]:
        """The parts of `state` that `act_function` takes. The first is donated."""
        params = state.agent.get_acting_params(self.stages.agent)
        return (state.agent.actor, state.buffer), params, state.agent.learner.loss_sum

    def get_learn_arguments(self, state: TrainState) -> tuple[Any, ...]:
        """The parts of `state` that `learn_function` takes. The first is donated."""
        (learner, target_params, _), (replay, sampling) = state
        if self.stages.agent.target_ema_rate:
            return ((learner, target_params), sampling), None, replay
        return ((learner, None), sampling), target_params, replay

    def _make_mask(self, is_due: Sequence[int]) -> np.ndarray | None:
        return None if self.run_count == 1 else np.array(is_due, bool)

    def apply_periodic_update(
        self, state: TrainState, index: int, is_due: Sequence[int]
    ) -> TrainState:
        """Starts `stages.periodic_updates[index]` for the runs for which it is due."""
        learner, target_params, actor = state.agent
        learner, target_params = self.periodic_functions[index](
            (learner, target_params), self._make_mask(is_due)
        )
        return state._replace(agent=AgentState(learner, target_params, actor))

    def refresh_sampler(self, state: TrainState, is_due: Sequence[int]) -> TrainState:
        sampling = self._refresh(state.buffer.sampling, self._make_mask(is_due))
        return state._replace(buffer=state.buffer._replace(sampling=sampling))

    def copy_to_host(self, tree: Any, run_index: int) -> Any:
        """A NumPy copy of one run's part of some small arrays of the state."""
        index = ... if self.run_count == 1 else run_index
        return jax.tree.map(lambda leaf: np.array(leaf)[index].copy(), tree)

    def _replace_run(self, tree: Any, run_index: int, values: Any) -> Any:
        """Some small arrays of the state, with one run's part set to `values`."""

        def replace_values(array: jax.Array, value: Any) -> jax.Array:
            host_array = np.array(array)
            host_array[... if self.run_count == 1 else run_index] = value
            return jax.device_put(host_array, self.device, may_alias=False)

        return jax.tree.map(replace_values, tree, values)

    def set_params(self, state: TrainState, run_index: int, params: Any) -> TrainState:
        """Replaces one run's online and target parameters."""
        learner, target_params, actor = state.agent
        learner = learner._replace(params=self._replace_run(learner.params, run_index, params))
        if target_params:
            target_params = self._replace_run(target_params, run_index, params)
        return state._replace(agent=AgentState(learner, target_params, actor))

    def reset_sums(self, state: TrainState, run_index: int) -> TrainState:
        """Zeroes one run's sums of the loss and of the metrics."""
        learner = state.agent.learner
        sums = (learner.loss_sum, learner.metric_sums)
        loss_sum, metric_sums = self._replace_run(sums, run_index, jax.tree.map(lambda _: 0, sums))
        learner = learner._replace(loss_sum=loss_sum, metric_sums=metric_sums)
        return state._replace(agent=state.agent._replace(learner=learner))


def trace_program(stages: TrainStages) -> list[jax.stages.Traced]:
    """Traces every function of one run's training, which raises if the agent's code fails."""
    train_step, config = TrainStep(stages, device=None), stages.config
    state = stages.compute_state_shapes()
    record_bytes = jax.ShapeDtypeStruct((config.num_envs, stages.dtype.itemsize), jnp.uint8)
    act = train_step.act_function.trace(*train_step.get_act_arguments(state), record_bytes)
    learn = train_step.learn_function.trace(
        *train_step.get_learn_arguments(state), act.out_info[2], np.int32([1])
    )
    key = jax.ShapeDtypeStruct((2,), jnp.uint32)
    return [
        act,
        learn,
        jax.jit(stages.refresh_sampler).trace(state.buffer.sampling, None),
        *(function.trace(state.agent[:2], None) for function in train_step.periodic_functions),
        *(jax.jit(f).trace(key) for f in (stages.init_agent_state, stages.init_buffer_state)),
    ]


def hash_program(stages: TrainStages) -> str:
    """Runs with equal hashes compute the same functions, so they can share a `TrainStep`.

    Comparing configs would not be enough: an agent's `build` may read the seed or the game.
    """
    text = "".join(traced.lower().as_text() for traced in trace_program(stages))
    return hashlib.sha256(text.encode()).hexdigest()
