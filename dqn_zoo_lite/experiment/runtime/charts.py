"""A run's results as TensorBoard scalars and as a learning curve."""

import contextlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboardX import event_file_writer, summary
from tensorboardX.proto import event_pb2

from dqn_zoo_lite.common import files
from dqn_zoo_lite.storage.results_table import Row


class TensorBoardLog:
    """One process's event file.

    Args:
      directory: holds the files of earlier processes too.
      frames: where this process resumes. TensorBoard drops earlier processes' later points.
      logged_row_count: the number of results rows that earlier processes have logged.
    """

    def __init__(self, directory: Path, frames: int, logged_row_count: int) -> None:
        self._directory = directory
        is_continued = frames > 0 and directory.exists()
        directory.mkdir(exist_ok=True)
        # `SummaryWriter` has a thread that dies if the disk is full, which would block the run.
        self._writer = event_file_writer.EventsWriter(str(directory / "events"))
        start = event_pb2.SessionLog(status="START")
        self._write_event(step=frames + 1 if is_continued else 0, session_log=start)
        self._logged_row_count = logged_row_count if is_continued else 0

    def _write_event(self, **fields: Any) -> None:
        with files.wrap_write_errors(self._directory):
            self._writer.write_event(event_pb2.Event(wall_time=time.time(), **fields))

    def log_rows(self, rows: Sequence[Row]) -> None:
        for row in rows[self._logged_row_count :]:
            self.log_scalars(int(row["frame"]), row)
        self._logged_row_count = len(rows)

    def log_scalars(self, frame: int, scalars: Row) -> None:
        for name, value in scalars.items():
            if name != "frame" and not math.isnan(value):
                self._write_event(step=frame, summary=summary.scalar(name, value))
        with files.wrap_write_errors(self._directory):
            self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # It would hide the error that ended the run.
            self._writer.close()


def draw_learning_curve(path: Path, title: str, rows: Sequence[Row]) -> None:
    from matplotlib import figure, ticker  # Here, because it takes half a second to import.

    from dqn_zoo_lite.common import plot_style

    with plot_style.apply_paper_style():
        chart = figure.Figure(figsize=(4.5, 2.7), layout="constrained")
        axes = chart.subplots()
        series = {"eval_episode_return": "evaluation", "train_episode_return": "training"}
        for index, (column, label) in enumerate(series.items()):
            points = [(row["frame"], row[column]) for row in rows if not math.isnan(row[column])]
            if points:
                style = plot_style.get_series_style(index)
                del style["markevery"]  # A run may have a single point.
                axes.plot(*zip(*points, strict=True), label=label, **style)
                axes.legend()
        axes.set(xlabel="Training frames", ylabel="Episode return")
        axes.set_title(title, parse_math=False)
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        with files.open_atomic(path) as file:
            chart.savefig(file, format="png")
