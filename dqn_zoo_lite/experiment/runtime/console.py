"""A run's console output: a progress bar on a terminal, and plain lines elsewhere."""

import contextlib
import datetime
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, TextIO

import jax
import rich.console
import rich.progress

from dqn_zoo_lite.experiment.training.state import TrainerCounters
from dqn_zoo_lite.storage.results_table import Row

_SECONDS_PER_REDRAW = 0.25
_SECONDS_PER_LINE = 10.0
_COMPILATION_EVENT = "/jax/core/compile/backend_compile_duration"


def log_message(message: str, file: TextIO | None = None) -> None:
    """Prints above the progress bar. A closed pipe does not stop a run."""
    with contextlib.suppress(OSError):
        print(message, file=file, flush=True)


def describe_row(row: Row, num_iterations: int) -> str:
    pieces = [f"Iteration {row['iteration']:.0f}/{num_iterations}, frame {row['frame']:,.0f}"]
    if row["eval_num_episodes"]:
        pieces.append(
            f"evaluation score {row['eval_episode_return']:,.2f} "
            f"({row['eval_num_episodes']:.0f} episodes)"
        )
    if row["train_num_episodes"]:
        pieces.append(f"training return {row['train_episode_return']:,.2f}")
    if not math.isnan(row["train_frame_rate"]):
        pieces.append(f"{row['train_frame_rate']:,.0f} frames/s")
    return ", ".join(pieces)


class _SpeedEstimator:
    """The mean time per frame, without compilation, and without warm-up once that has ended."""

    def __init__(self, frames: int) -> None:
        self._last_time, self._last_frames = time.monotonic(), frames
        self._seconds, self._frame_count = 0.0, 0
        self._has_compiled = self._is_warmed_up = False
        jax.monitoring.register_event_duration_secs_listener(self._on_jax_event)

    def _on_jax_event(self, event: str, duration_secs: float, **metadata: Any) -> None:
        self._has_compiled |= event == _COMPILATION_EVENT

    def update(self, counters: TrainerCounters, now: float) -> None:
        if counters.warmed_up != self._is_warmed_up:
            self._seconds, self._frame_count, self._is_warmed_up = 0.0, 0, counters.warmed_up
        elif not self._has_compiled:
            self._seconds += now - self._last_time
            self._frame_count += counters.frames - self._last_frames
        self._last_time, self._last_frames, self._has_compiled = now, counters.frames, False

    def estimate_duration(self, frame_count: int) -> datetime.timedelta | None:
        if not self._frame_count:
            return None
        return datetime.timedelta(seconds=round(frame_count * self._seconds / self._frame_count))

    def close(self) -> None:
        jax.monitoring.unregister_event_duration_listener(self._on_jax_event)


class ProgressDisplay:
    """Shows frames, the frame rate, the recent return, loss, epsilon and the remaining time.

    Args:
      total_frames: the run's length.
      frames: the frame count at which this process starts.
      file: receives the lines, or None for standard output.
    """

    def __init__(self, total_frames: int, frames: int, file: TextIO | None) -> None:
        self._total_frames, self._file = total_frames, file
        self._speed = _SpeedEstimator(frames)
        self._shown_time, self._shown_frames = time.monotonic(), frames
        self._bar = None
        if file is None and sys.stdout.isatty():
            self._bar = rich.progress.Progress(
                rich.progress.TaskProgressColumn(),
                rich.progress.BarColumn(bar_width=None),
                rich.progress.TextColumn("{task.description}", markup=False),
                console=rich.console.Console(file=sys.stdout, soft_wrap=True),
                auto_refresh=False,
                transient=True,
                redirect_stderr=sys.stderr.isatty(),
            )
            self._task = self._bar.add_task("", total=total_frames, completed=frames)
            self._bar.start()

    def update(
        self, counters: TrainerCounters, is_evaluating: bool, read_scalars: Callable[[], Row]
    ) -> None:
        """`read_scalars` waits for the device, so it is called only for a redraw."""
        now, frames = time.monotonic(), counters.frames
        self._speed.update(counters, now)
        if now - self._shown_time < (_SECONDS_PER_REDRAW if self._bar else _SECONDS_PER_LINE):
            return
        frame_rate = (frames - self._shown_frames) / (now - self._shown_time)
        self._shown_time, self._shown_frames = now, frames
        pieces = [
            f"{frames:,}/{self._total_frames:,} frames",
            "evaluating" if is_evaluating else f"{frame_rate:,.0f} frames/s",
        ]
        if counters.recent_returns:
            pieces.append(f"return {statistics.fmean(counters.recent_returns):,.1f}")
        scalars = read_scalars()
        for label, column in (("loss", "train_loss"), ("epsilon", "train_exploration_epsilon")):
            if not math.isnan(scalars.get(column, math.nan)):
                pieces.append(f"{label} {scalars[column]:.3g}")
        if remaining_time := self._speed.estimate_duration(max(0, self._total_frames - frames)):
            pieces.append(f"{remaining_time} left")
        text = ", ".join(pieces)
        if self._bar:
            with contextlib.suppress(OSError):  # After SIGHUP, the checkpoint is still to be saved.
                self._bar.update(self._task, completed=frames, description=text, refresh=True)
        else:
            log_message(text, self._file)

    def close(self) -> None:
        self._speed.close()
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.stop()
