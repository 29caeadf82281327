"""The body of the one training loop: step the environments, act, and start the due updates."""

import collections
import dataclasses
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dqn_zoo_lite.errors import RunError
from dqn_zoo_lite.experiment.training import metrics
from dqn_zoo_lite.experiment.training.stages import get_periodic_updates
from dqn_zoo_lite.experiment.training.state import TrainerCounters
from dqn_zoo_lite.experiment.training.train_step import TrainStep
from dqn_zoo_lite.parts import schedules, seeds
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments.types import FIRST, IDLE, LAST
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment
from dqn_zoo_lite.parts.records import view_bytes

_RECENT_RETURN_COUNT = 10


# Events are numbered in the order in which simultaneous ones happen. Periodic updates have their
# index as their number.
_UPDATE, _REFRESH_SAMPLER = -1, sys.maxsize


@dataclasses.dataclass(eq=False)
class RunProgress:
    """The host's state of one run in a `Trainer`.

    Attributes:
      index: on the run axis.
      environment_indices: its environments in the `VectorEnvironment`.
      agent: gives the schedules and periods.
      seed: of its environments.
      counters: what a checkpoint stores.
      frame_limit: the run pauses at the first step that reaches this frame count.
      error: why the run has stopped, if it has failed.
      due_events: those of the last step that are not yet dispatched.
    """

    index: int
    environment_indices: range
    agent: Agent
    seed: int
    counters: TrainerCounters
    frame_limit: int = 0
    error: Exception | None = None
    due_events: collections.deque[int] = dataclasses.field(default_factory=collections.deque)

    def __post_init__(self) -> None:
        agent = self.agent
        updates = dict(enumerate(get_periodic_updates(agent)))
        periods = {
            _UPDATE: agent.learn_period,
            **{event: update.period for event, update in updates.items()},
            _REFRESH_SAMPLER: agent.sampler.refresh_period,
        }
        self.periods = {event: period for event, period in periods.items() if period}
        self.end_frames = {event: update.end_frame for event, update in updates.items()}

    def can_step(self) -> bool:
        return self.counters.frames < self.frame_limit and not self.error


class Trainer:
    """Advances a batch of runs, one step of all their environments at a time.

    Each run sees the events that it would see alone, in the same order. A run that is paused, has
    failed or waits for the others is masked.

    Args:
      train_step: the compiled functions.
      environments: `num_envs` for each run, in run order, with records of `stages.dtype`.
      agents: each run's agent.
      run_seeds: each run's seed.
    """

    def __init__(
        self,
        train_step: TrainStep,
        environments: VectorEnvironment,
        agents: Sequence[Agent],
        run_seeds: Sequence[int],
    ) -> None:
        self.train_step, self.environments = train_step, environments
        self.state = train_step.init(run_seeds)
        config = train_step.stages.config
        size, self._frames_per_transition = config.num_envs, config.num_action_repeats
        self._row_count = train_step.stages.replay.frame_buffer.row_count
        self.runs = [
            RunProgress(
                index,
                range(index * size, (index + 1) * size),
                agent,
                seed,
                TrainerCounters([0] * size, [0.0] * size),
            )
            for index, (agent, seed) in enumerate(zip(agents, run_seeds, strict=True))
        ]
        records = environments.records.reshape(len(self.runs), size)
        self._record_bytes = view_bytes(records[0] if len(self.runs) == 1 else records)
        self._step_types, self._rewards = records["step_type"], records["reward"]
        self._epsilons, self._exponents, self._has_stepped = (
            records[name][:, 0] for name in ("epsilon", "importance_exponent", "has_stepped")
        )
        self._stepping_runs: list[RunProgress] = []  # Those with an environment step in progress.
        self._clock = 0.0
        for run in self.runs:
            self.restart_environments(run)

    def restart_environments(self, run: RunProgress) -> None:
        for offset, index in enumerate(run.environment_indices):
            seed = seeds.derive_seed(run.seed, "training", run.counters.frames, offset)
            self.environments.restart_environment(index, seed)
            run.counters.episode_returns[offset] = 0.0

    def step(self) -> bool:
        """Completes one step and starts the next. Returns whether any run could step.

        On return, the device is applying this step's updates while the environments take the next
        step. That is the papers' order of events, so the overlap changes no result.
        """
        if not self._stepping_runs:
            self._clock = time.perf_counter()
            self._start_step()
            if not self._stepping_runs:
                return False
        self._finish_step()
        self._start_step()
        return True

    def synchronize(self) -> None:
        """Completes the step in progress, so that the state can be saved."""
        if self._stepping_runs:
            self._finish_step()
        self._dispatch_events()

    def _start_step(self) -> None:
        runs = [run for run in self.runs if run.can_step()]
        # Resets count no frames, so runs fall out of phase. Those with a due update wait until all
        # have one, because a batched update costs the same however many runs it applies to.
        should_wait = any(run.counters.warmed_up and not run.due_events for run in runs)
        should_wait = should_wait and not any(
            run.due_events and not run.can_step() for run in self.runs
        )
        self._stepping_runs = [run for run in runs if not (should_wait and run.due_events)]
        if self._stepping_runs:
            actions = [IDLE] * self.environments.size
            for run in self._stepping_runs:
                indices = run.environment_indices
                actions[indices.start : indices.stop] = run.counters.actions
            self.environments.step_async(actions)
        if not should_wait:
            self._dispatch_events()

    def _finish_step(self) -> None:
        for index, error in self.environments.step_wait().items():
            self.runs[index // len(self.runs[0].environment_indices)].error = error
        runs, self._stepping_runs = [run for run in self._stepping_runs if not run.error], []
        step_types, rewards = self._step_types.tolist(), self._rewards.tolist()
        previous_counters = []
        self._has_stepped.fill(0)
        for run in runs:
            counters, agent, index = run.counters, run.agent, run.index
            previous_counters.append(schedules.StepCounters(counters.frames, counters.steps))
            self._count_step(counters, step_types[index], rewards[index])
            self._has_stepped[index] = 1
            if agent.epsilon:
                self._epsilons[index] = agent.epsilon(counters.frames)
            if exponent := agent.sampler.importance_exponent:
                self._exponents[index] = exponent(counters.frames)
        if not runs:
            return
        self.state, outputs = self.train_step.act(self.state, self._record_bytes)
        for run, previous in zip(runs, previous_counters, strict=True):
            *run.counters.actions, valid_count, is_loss_finite = outputs[run.index]
            if is_loss_finite:
                self._queue_events(run, previous, valid_count)
            else:
                run.error = _make_divergence_error(run)
        now = time.perf_counter()
        for run in self.runs:
            if run in runs or run.due_events:
                run.counters.iteration_seconds += now - self._clock
        self._clock = now

    def _count_step(
        self, counters: TrainerCounters, step_types: list[int], rewards: list[float]
    ) -> None:
        returns = counters.episode_returns
        for index, step_type in enumerate(step_types):
            returns[index] += rewards[index]
            if step_type == LAST:
                counters.iteration_episodes += 1
                counters.iteration_return_sum += returns[index]
                counters.recent_returns.append(returns[index])
                del counters.recent_returns[:-_RECENT_RETURN_COUNT]
                returns[index] = 0.0
        frames = (len(step_types) - step_types.count(FIRST)) * self._frames_per_transition
        if counters.frames or frames:  # The initial reset is not a step.
            counters.steps += 1
        counters.frames += frames
        counters.iteration_frames += frames

    def _queue_events(
        self, run: RunProgress, previous: schedules.StepCounters, valid_count: int
    ) -> None:
        counters = run.counters
        # A tiny buffer can be empty again, once a few short episodes have passed through it.
        if not valid_count:
            return
        # Episodes' last frames occupy indices, so a full buffer may hold fewer than the minimum.
        if valid_count >= run.agent.min_replay_size or counters.steps >= self._row_count:
            counters.warmed_up = True
        if counters.warmed_up:
            current = schedules.StepCounters(counters.frames, counters.steps)
            for event in schedules.get_due_events(run.periods, previous, current):
                if event == _UPDATE:
                    run.due_events += [event] * run.agent.updates_per_period
                elif counters.frames < run.end_frames.get(event, math.inf):
                    run.due_events.append(event)

    def _dispatch_events(self) -> None:
        """Consecutive updates are one dispatch. Any other event separates them."""
        while due := [run.due_events[0] for run in self.runs if run.due_events]:
            event = min(due)
            counts = tuple(_pop_events(run.due_events, event) for run in self.runs)
            if event == _UPDATE:
                self.state = self.train_step.learn(self.state, counts)
                for run, count in zip(self.runs, counts, strict=True):
                    run.counters.iteration_updates += count
            elif event == _REFRESH_SAMPLER:
                self.state = self.train_step.refresh_sampler(self.state, counts)
            else:
                self.state = self.train_step.apply_periodic_update(self.state, event, counts)

    def wait_for_updates(self, run: RunProgress) -> None:
        """Blocks until a paused run's last updates are applied, and counts that as training."""
        start_time = time.perf_counter()
        jax.block_until_ready(self.state.agent.learner.loss_sum)
        if run.counters.iteration_frames:
            run.counters.iteration_seconds += time.perf_counter() - start_time

    def copy_params(self, run: RunProgress) -> Any:
        """A NumPy copy of the acting parameters. Raises if the learner's state is not finite."""
        state = self.train_step.copy_to_host(self.state.agent, run.index)
        # A metric may be NaN in a healthy run, as a mean over no examples is.
        checked = jax.tree.leaves(state.learner._replace(metric_sums={}))
        if not all(np.isfinite(leaf).all() for leaf in checked):
            raise _make_divergence_error(run)
        return state.get_acting_params(run.agent)

    def read_sums(self, run: RunProgress) -> metrics.IterationSums:
        """The sums since the last iteration ended. This waits for the updates in progress."""
        learner, counters = self.state.agent.learner, run.counters
        loss_sum, metric_sums = self.train_step.copy_to_host(
            (learner.loss_sum, learner.metric_sums), run.index
        )
        return {
            "episode_return": np.array(
                [counters.iteration_return_sum, counters.iteration_episodes]
            ),
            "frame_rate": np.array([counters.iteration_frames, counters.iteration_seconds]),
            "loss": np.array([loss_sum, counters.iteration_updates], float),
            **{name: sums.astype(float) for name, sums in metric_sums.items()},
        }

    def end_iteration(self, run: RunProgress) -> dict[str, float]:
        """Returns a paused run's training columns of `results.csv`, and resets their sums."""
        value_average, sampler_state = self.train_step.copy_to_host(
            (self.state.agent.actor.value_average, self.state.buffer.sampling.sampler_state),
            run.index,
        )
        sums = self.read_sums(run) | {"state_value": value_average}
        columns = metrics.compute_training_columns(run.agent, run.counters, sums, sampler_state)
        self.state = self.train_step.reset_sums(self.state, run.index)
        counters = run.counters
        counters.iteration_frames = counters.iteration_updates = counters.iteration_episodes = 0
        counters.iteration_return_sum = counters.iteration_seconds = 0.0
        return columns


def _pop_events(events: collections.deque[int], event: int) -> int:
    """Removes all leading updates, or one leading event of another type. Returns how many."""
    count = 0
    while events and events[0] == event and (event == _UPDATE or not count):
        events.popleft()
        count += 1
    return count


def _make_divergence_error(run: RunProgress) -> RunError:
    return RunError(
        f"The loss or the network is NaN or infinite by frame {run.counters.frames:,}. The last "
        "finite checkpoint is kept. A lower --learning_rate in a new run may help."
    )
