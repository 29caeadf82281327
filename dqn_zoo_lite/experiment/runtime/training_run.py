"""One run's iterations: evaluation, the results row, and checkpoints."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax

from dqn_zoo_lite.experiment.runtime import evaluators, initial_params
from dqn_zoo_lite.experiment.runtime.preparation import PreparedRun
from dqn_zoo_lite.experiment.runtime.run_outputs import RunOutputs
from dqn_zoo_lite.experiment.training import metrics
from dqn_zoo_lite.experiment.training.state import TrainerCounters
from dqn_zoo_lite.experiment.training.trainer import RunProgress, Trainer
from dqn_zoo_lite.parts import seeds
from dqn_zoo_lite.parts.evaluation.episodes import Episode
from dqn_zoo_lite.parts.evaluation.evaluator import EvaluationProgress, Evaluator
from dqn_zoo_lite.storage import checkpoints, results_table
from dqn_zoo_lite.storage.results_table import Row


class _Evaluation(NamedTuple):
    steps: Iterator[EvaluationProgress]
    start_time: float


class TrainingRun:
    """A run of a `Trainer`, with its directory. The caller holds the directory's lock.

    At the end of an iteration the parameters are copied and evaluated. Training may continue
    meanwhile, up to the end of the next iteration. A checkpoint holds the copy and the unfinished
    row, so a resumed run repeats the evaluation and gets the same result.

    Args:
      prepared: the run.
      trainer: steps it, possibly with other runs.
      progress: its entry in `trainer.runs`.
      group_size: the number of runs in this process.
    """

    def __init__(
        self, prepared: PreparedRun, trainer: Trainer, progress: RunProgress, group_size: int
    ) -> None:
        self.prepared, self.outputs = prepared, RunOutputs(prepared)
        self._trainer, self._progress = trainer, progress
        self._config, self._options = prepared.spec.config, prepared.request.options
        self._device = trainer.train_step.device
        overlap = self._options.overlap_evaluation
        self._overlaps_evaluation = self._device.platform != "cpu" if overlap is None else overlap
        self._concurrent_run_count = (
            group_size if self._overlaps_evaluation or group_size > 1 else 0
        )
        run_index = progress.index if len(trainer.runs) > 1 else None
        self._checkpoints = checkpoints.CheckpointManager(
            prepared.run_dir, prepared.record, run_index
        )
        self._log_period = self._options.log_period_frames
        self._rows: list[Row] = []
        self._pending_row: Row | None = None
        self._evaluation: _Evaluation | None = None
        self._latest_progress: EvaluationProgress | None = None
        self._best_params = self._iteration_params = trainer.copy_params(progress)
        self._checkpoint_time, self._checkpoint_steps = time.monotonic(), 0

    @property
    def is_finished(self) -> bool:
        return results_table.is_finished(self.prepared.record, len(self._rows))

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return evaluators.make_evaluator(
            self.prepared.agent,
            self._config,
            self.prepared.spec.environment_factory,
            self._options,
            self._device,
            num_envs=self._config.num_eval_envs,
            concurrent_run_count=self._concurrent_run_count,
        )

    def start(self) -> None:
        """Restores the latest checkpoint, if any. Only then is the directory written to."""
        trainer, progress, log_message = self._trainer, self._progress, self.outputs.log_message
        restored = self._checkpoints.restore_latest(self._get_arrays(), log_message)
        messages = []
        if restored:
            header, (trainer.state, self._best_params, self._iteration_params) = restored
            progress.counters = counters = TrainerCounters(**header.counters)
            self._rows, self._pending_row = header.rows, header.pending_row
            self._checkpoint_steps = counters.steps
            if self._iteration_params is None and not counters.iteration_frames:
                self._iteration_params = trainer.copy_params(progress)
            # Logged first, since replaying the episodes of many Atari emulators can take minutes.
            log_message(f"Resuming from frame {counters.frames:,}.")
            if header.environments:
                trainer.environments.restore_states(
                    progress.environment_indices, header.environments
                )
            elif counters.steps:
                messages.append("This environment cannot be saved, so new episodes begin.")
                trainer.restart_environments(progress)
        elif self._config.initial_params_dir:
            messages.append(self._load_initial_params())
        self._logged_frames, self._logged_sums = (
            progress.counters.frames,
            trainer.read_sums(progress),
        )
        is_replay_on_host = trainer.train_step.replay_host is not None
        self.outputs.start_training(self._device, is_replay_on_host, progress.counters.frames)
        for message in messages:
            log_message(message)
        if self._rows:  # The last process may have ended between a checkpoint and these files.
            last_params = None if self._pending_row else self._iteration_params
            self.outputs.write_results(self._rows, last_params, self._best_params)
        self._update_frame_limit()

    def _load_initial_params(self) -> str:
        """Returns a message. Checkpoints hold the result, so the source is read only once."""
        source_dir, trainer = Path(self._config.initial_params_dir).expanduser(), self._trainer
        params, new_layers = initial_params.load_initial_params(source_dir, self._iteration_params)
        trainer.state = trainer.train_step.set_params(trainer.state, self._progress.index, params)
        exceptions = f" These layers are newly initialized: {', '.join(new_layers)}."
        return f"Starting from the last network of {source_dir}." + exceptions * bool(new_layers)

    def advance(self, is_training: bool) -> None:
        """Does this run's work between two training steps. Raises the run's error, if it has one.

        Args:
          is_training: whether any run of this process is training, and so must not be blocked.
        """
        if self._progress.error:
            raise self._progress.error
        if self._evaluation:
            if not is_training or self._evaluator.environments.is_step_done():
                self._step_evaluation(self._evaluation)
        elif self._pending_row:
            self._start_evaluation(self._pending_row)
        elif not self._progress.can_step() and not self.is_finished:
            self._trainer.wait_for_updates(self._progress)
            self._iteration_params = self._trainer.copy_params(self._progress)
            iteration = len(self._rows)
            self._pending_row = {
                "iteration": iteration,
                "frame": iteration * self._config.num_train_frames,
                **self._trainer.end_iteration(self._progress),
            }
            self._logged_frames, self._logged_sums = self._progress.counters.frames, {}
            self._start_evaluation(self._pending_row)
        if self._log_period and self._progress.can_step():
            self._log_scalars_if_due()

    def _log_scalars_if_due(self) -> None:
        """Logs the means since the last point. An iteration's end has the row's instead."""
        frames, previous = self._progress.counters.frames, self._logged_sums
        if frames // self._log_period > self._logged_frames // self._log_period:
            self._logged_frames, self._logged_sums = frames, self._trainer.read_sums(self._progress)
            sums = {name: pair - previous.get(name, 0) for name, pair in self._logged_sums.items()}
            self.outputs.log_scalars(
                frames, metrics.compute_scalars(self.prepared.agent, frames, sums)
            )

    def _update_frame_limit(self) -> None:
        iteration = len(self._rows) + (self._overlaps_evaluation and self._pending_row is not None)
        config = self._config
        self._progress.frame_limit = min(iteration, config.num_iterations) * config.num_train_frames

    def _start_evaluation(self, row: Row) -> None:
        config, last_row = self._config, self._rows[-1] if self._rows else None
        if not config.num_eval_frames:
            self._finish_iteration([], seconds=0.0)
            return
        start_time = time.perf_counter()
        steps = self._evaluator.run_episodes(
            jax.device_put(self._iteration_params, self._device),
            seeds.derive_seed(config.seed, "evaluation", int(row["frame"])),
            config.eval_exploration_epsilon,
            num_frames=config.num_eval_frames,
            expected_episode_frames=(
                last_row["eval_num_frames"] / last_row["eval_num_episodes"] if last_row else None
            ),
            asynchronous=True,
        )
        self._evaluation = _Evaluation(steps, start_time)
        self._update_frame_limit()

    def _step_evaluation(self, evaluation: _Evaluation) -> None:
        if progress := next(evaluation.steps, None):
            self._latest_progress = progress
            return
        assert self._latest_progress
        episodes = self._latest_progress.get_episodes()
        self._evaluation = self._latest_progress = None
        self._finish_iteration(episodes, time.perf_counter() - evaluation.start_time)

    def _finish_iteration(self, episodes: list[Episode], seconds: float) -> None:
        assert self._pending_row
        columns = metrics.compute_evaluation_columns(
            self._config.environment_name, episodes, seconds
        )
        row, self._pending_row = results_table.order_columns(self._pending_row | columns), None
        if self.prepared.agent.check_iteration:
            self.prepared.agent.check_iteration(row)
        self._rows.append(row)
        if results_table.find_best_row(self._rows) is row:
            self._best_params = self._iteration_params
        self._save_checkpoint()
        self.outputs.write_results(self._rows, self._iteration_params, self._best_params)
        self.outputs.log_iteration(row)
        self._update_frame_limit()

    def show_progress(self) -> None:
        is_evaluating = self._evaluation is not None and not self._progress.can_step()
        self.outputs.show_progress(self._progress.counters, is_evaluating, self._read_scalars)

    def _read_scalars(self) -> dict[str, float]:
        sums = self._trainer.read_sums(self._progress)
        return metrics.compute_scalars(self.prepared.agent, self._progress.counters.frames, sums)

    def save_checkpoint_if_due(self, is_stopping: bool) -> None:
        """Saves new work if `checkpoint_period_seconds` have elapsed, or if the run is stopping."""
        elapsed = time.monotonic() - self._checkpoint_time
        is_due = is_stopping or elapsed > self._options.checkpoint_period_seconds
        if is_due and self._progress.counters.steps != self._checkpoint_steps:
            self._save_checkpoint()

    def get_frame_count(self) -> int:
        return self._progress.counters.frames

    def _get_arrays(self) -> checkpoints.CheckpointArrays:
        return checkpoints.CheckpointArrays(
            self._trainer.state, self._best_params, self._iteration_params
        )

    def _save_checkpoint(self) -> None:
        trainer, progress = self._trainer, self._progress
        trainer.synchronize()
        if progress.error:
            raise progress.error
        trainer.copy_params(progress)  # A state that has diverged must not replace a finite one.
        counters, environment_states = progress.counters, None
        if counters.steps:
            environment_states = trainer.environments.save_states(progress.environment_indices)
        header = checkpoints.CheckpointHeader(
            dataclasses.asdict(counters), self._rows, self._pending_row, environment_states
        )
        frame_buffer = trainer.train_step.stages.replay.frame_buffer
        used_frame_count = min((counters.steps + 1) * frame_buffer.num_envs, frame_buffer.capacity)
        self._checkpoints.save_checkpoint(header, self._get_arrays(), used_frame_count)
        self._checkpoint_time, self._checkpoint_steps = time.monotonic(), counters.steps

    def close(self) -> None:
        """Stops this run, and leaves the trainer to the others."""
        self._progress.frame_limit = 0
        if "_evaluator" in vars(self):
            self._evaluator.environments.close()
        self.outputs.close()
