"""The display of a sweep's progress."""

import time
from collections.abc import Mapping

import rich.console
import rich.live
import rich.table

from dqn_zoo_lite.studies.sweep import supervisor
from dqn_zoo_lite.studies.sweep.grid import SweepJob

_PRINT_PERIOD_SECONDS = 60.0
_NON_TERMINAL_WIDTH = 240


class StatusTable:
    """Redrawn continuously on a terminal, and otherwise printed once a minute."""

    def __init__(self, job_count: int) -> None:
        self._job_count, self._print_time = job_count, time.monotonic()
        # Labels and log lines contain the user's text, which must not be parsed as markup.
        self._console = rich.console.Console(markup=False, emoji=False, highlight=False)
        self._live = rich.live.Live(console=self._console, auto_refresh=False, transient=True)
        if not self._console.is_interactive:
            self._console.width = _NON_TERMINAL_WIDTH

    def log_message(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def update_status(
        self, initial_log_sizes: Mapping[SweepJob, int], queued_count: int, failed_count: int
    ) -> None:
        """Shows the job counts, and the last log line of each running job.

        Args:
          initial_log_sizes: of each submitted job, in bytes. It is running once its log grows.
          queued_count: the number of jobs that are not submitted.
          failed_count: the number of jobs that failed permanently.
        """
        is_interactive, now = self._console.is_interactive, time.monotonic()
        if not is_interactive and now - self._print_time < _PRINT_PERIOD_SECONDS:
            return
        table = rich.table.Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True, max_width=self._console.width * 2 // 3)
        for job, size in initial_log_sizes.items():
            if supervisor.get_log_size(job.run_dir) > size:
                table.add_row(job.name, supervisor.read_last_log_line(job.run_dir))
        remaining_count = len(initial_log_sizes) + queued_count
        status = rich.console.Group(
            f"{self._job_count - remaining_count - failed_count}/{self._job_count} done, "
            f"{table.row_count} running, {remaining_count - table.row_count} queued, "
            f"{failed_count} failed",
            table,
        )
        if is_interactive:
            self._live.start()
            self._live.update(status, refresh=True)
        else:
            self._print_time = now
            self._console.print(status)

    def close(self) -> None:
        self._live.stop()
