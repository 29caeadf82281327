"""Everything that a run writes and prints, apart from its checkpoints."""

import dataclasses
import shutil
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dqn_zoo_lite.experiment.runtime import charts, console, devices, preparation, resume
from dqn_zoo_lite.experiment.runtime.preparation import PreparedRun
from dqn_zoo_lite.experiment.training.state import TrainerCounters
from dqn_zoo_lite.storage import results_table, run_directory, run_progress, run_record, snapshots
from dqn_zoo_lite.storage.results_table import Row


class RunOutputs:
    """The caller holds the run directory's lock, and has validated and allocated the run."""

    def __init__(self, run: PreparedRun) -> None:
        self._run, self._log_file = run, run.request.log_file
        self._tensorboard: charts.TensorBoardLog | None = None
        self._display: console.ProgressDisplay | None = None
        self._last_params: Any = None
        if run.replaces_untrained_run:
            self.log_message(f"Replacing the run in {run.run_dir}, which had not started training.")
            if run.results_csv_path:  # It has been checked to be a copy of that run's table.
                run.results_csv_path.unlink(missing_ok=True)
            run_progress.delete_untrained_outputs(run.run_dir)

    def log_message(self, message: str) -> None:
        console.log_message(message, self._log_file)

    def start_training(self, device: Any, is_replay_on_host: bool, frames: int) -> None:
        """Writes `config.json`. Call it once the state is allocated and restored, at `frames`."""
        run, config = self._run, self._run.spec.config
        device_names = dict.fromkeys([*run.record.devices, devices.describe_device(device)])
        record = dataclasses.replace(run.record, devices=list(device_names))
        run_record.write_record(run.run_dir, resume.set_resume_frame(record, frames))
        row_count = sum(row["frame"] <= frames for row in results_table.read_rows(run.run_dir))
        self._tensorboard = charts.TensorBoardLog(
            run.run_dir / run_directory.TENSORBOARD, frames, row_count
        )
        self._log_run_start(device, is_replay_on_host)
        self._display = console.ProgressDisplay(config.total_frames, frames, self._log_file)

    def _log_run_start(self, device: Any, is_replay_on_host: bool) -> None:
        spec, agent, config = self._run.spec, self._run.agent, self._run.spec.config
        presets = spec.definition.presets
        self.log_message(
            f"Training {spec.definition.name} on {config.environment_name} for "
            f"{config.total_frames:,} frames, on the {devices.describe_device(device)}, in "
            f"{self._run.run_dir}"
        )
        for name in spec.presets:
            self.log_message(f"Preset {name}: {presets[name].description}")
        if not spec.environment_factory.is_atari and not spec.presets and "small" in presets:
            self.log_message("The defaults are for Atari; --preset=small suits small tasks.")
        for message in spec.messages:
            self.log_message(message)
        if is_replay_on_host:
            self.log_message("The replay buffer is in host memory.")
        if self._run.request.options.compress_state is not None:
            self.log_message("--compress_state has no effect: each frame is stored once anyway.")
        for notice in self._run.notices:
            self.log_message(notice)
        if preparation.makes_no_update(agent, config):
            self.log_message(
                f"Warning: this run is too short to learn. It ends at frame "
                f"{config.total_frames:,}, before its first update; see --num_train_frames."
            )

    def show_progress(
        self, counters: TrainerCounters, is_evaluating: bool, read_scalars: Callable[[], Row]
    ) -> None:
        assert self._display
        self._display.update(counters, is_evaluating, read_scalars)

    def log_scalars(self, frame: int, scalars: Row) -> None:
        assert self._tensorboard
        self._tensorboard.log_scalars(frame, scalars)

    def write_results(self, rows: Sequence[Row], last_params: Any, best_params: Any) -> None:
        """Writes the files that derive from a checkpoint.

        Args:
          rows: all finished iterations; at least one.
          last_params: the network of the last row, or None if its snapshot is already written.
          best_params: the network of the row with the best evaluation score.
        """
        run, self._last_params = self._run, last_params
        if last_params is not None:
            snapshots.save_snapshot(run.run_dir, run.record, "last", last_params, rows[-1])
        if best_row := results_table.find_best_row(list(rows)):
            snapshots.save_snapshot(run.run_dir, run.record, "best", best_params, best_row)
        assert self._tensorboard
        self._tensorboard.log_rows(rows)
        # `results.csv` is written last: once it has all its rows, the run is finished.
        results_table.write_table(
            run.run_dir, results_table.format_rows(rows), run.results_csv_path
        )

    def log_iteration(self, row: Row) -> None:
        """Reports an iteration that has just been passed to `write_results`."""
        self.log_message(console.describe_row(row, self._run.spec.config.num_iterations))
        for callback in self._run.request.callbacks:  # Copies, so that it cannot alter the run.
            callback(dict(row), jax.tree.map(np.copy, self._last_params))

    def finalize_run(self) -> None:
        """Completes a run that has just finished, or that was finished already."""
        run, run_dir = self._run, self._run.run_dir
        curve_path = run_dir / run_directory.LEARNING_CURVE
        if run.is_finished:
            self.log_message(f"{run_dir} is finished. A larger --num_iterations would extend it.")
            for notice in run.notices:
                self.log_message(notice)
            if run.record != run_record.read_record(run_dir):  # `num_iterations` was lowered.
                curve_path.unlink(missing_ok=True)
                run_record.write_record(run_dir, run.record)
            if run.results_csv_path:
                table = (run_dir / run_directory.RESULTS).read_text()
                results_table.write_table(run_dir, table, run.results_csv_path)
        checkpoint_directory = run_dir / run_directory.CHECKPOINTS
        if not run.request.options.keep_checkpoints and checkpoint_directory.exists():
            shutil.rmtree(checkpoint_directory)
        rows = results_table.read_rows(run_dir)
        if not run.is_finished or not curve_path.exists():
            title = f"{run.spec.definition.name} on {run.spec.config.environment_name}"
            charts.draw_learning_curve(curve_path, title, rows)
        self.close()
        if best_row := results_table.find_best_row(rows):
            self.log_message(
                f"Evaluation score: {rows[-1]['eval_episode_return']:,.2f} at the end, and "
                f"{best_row['eval_episode_return']:,.2f} at best (frame {best_row['frame']:,.0f})."
            )
        if not any(row["train_num_updates"] for row in rows):
            self.log_message("Warning: this run made no update, so its network is untrained.")
        self.log_message(
            f"Results: {run_dir / run_directory.RESULTS}\nLearning curve: {curve_path}"
        )

    def close(self) -> None:
        for resource in (self._display, self._tensorboard):
            if resource:
                resource.close()
        self._display = self._tensorboard = None
