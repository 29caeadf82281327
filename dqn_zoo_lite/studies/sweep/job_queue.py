"""The jobs that wait for a process, and the retry policy."""

import collections
import math
import signal
from collections.abc import Collection, Sequence

from dqn_zoo_lite.errors import DirectoryLockedError, RunInterruptedError, UserError
from dqn_zoo_lite.studies.sweep import grouping
from dqn_zoo_lite.studies.sweep.grid import SweepJob
from dqn_zoo_lite.studies.sweep.supervisor import RunOutcome

# Preemption, and a directory that another process has locked. These do not count as retries.
_TRANSIENT_EXIT_CODES = (
    RunInterruptedError.exit_code,
    DirectoryLockedError.exit_code,
    -signal.SIGTERM,
)
MAX_TRANSIENT_RETRIES = 8  # Consecutive, without a new checkpoint, after 2, 4, ... 256 seconds.


class JobQueue:
    """Hands out groups of jobs, and decides from each job's outcome whether to retry it.

    Attributes:
      failures: the last outcome of each job that will not be retried.
    """

    def __init__(self, jobs: Sequence[SweepJob], max_retries: int) -> None:
        self.failures: dict[SweepJob, RunOutcome] = {}
        self._max_retries = max_retries
        self._ready = collections.deque(jobs)
        self._retry_times: dict[SweepJob, float] = {}
        self._failure_counts: collections.Counter[SweepJob] = collections.Counter()
        self._transient_counts: collections.Counter[SweepJob] = collections.Counter()
        self._group_size_limits: dict[SweepJob, int] = {}

    def __len__(self) -> int:
        return len(self._ready) + len(self._retry_times)

    def pop_group(self, max_size: int, now: float) -> list[SweepJob]:
        """Removes up to `max_size` jobs that are due at `now`, retries first. May return none."""
        for job in reversed([job for job, time in self._retry_times.items() if time <= now]):
            del self._retry_times[job]
            self._ready.appendleft(job)
        if not self._ready:
            return []
        return grouping.pop_group(self._ready, max_size, self._group_size_limits)

    def record_outcomes(
        self, outcomes: dict[SweepJob, RunOutcome], advanced_jobs: Collection[SweepJob], now: float
    ) -> None:
        """Schedules a retry of each unsuccessful job, or adds it to `failures`.

        Args:
          outcomes: of all jobs of one process.
          advanced_jobs: those that wrote a new checkpoint.
          now: the current time, in seconds.
        """
        occurrences = collections.Counter(outcomes.values())
        for job, outcome in outcomes.items():
            if not outcome.exit_code:
                continue
            should_retry, delay = True, 0.0
            if job in advanced_jobs:
                self._transient_counts[job] = 0
            if outcome.exit_code in _TRANSIENT_EXIT_CODES:
                if job not in advanced_jobs:
                    self._transient_counts[job] += 1
                    should_retry = self._transient_counts[job] <= MAX_TRANSIENT_RETRIES
                    delay = 2.0 ** self._transient_counts[job]
            elif occurrences[outcome] > 1:
                # A crash or an out-of-memory error identifies no run. Bisection finds the cause.
                if job not in advanced_jobs:
                    self._group_size_limits[job] = math.ceil(len(outcomes) / 2)
            elif outcome.exit_code == UserError.exit_code:  # A validation error would recur.
                should_retry = False
            elif job not in advanced_jobs:
                self._failure_counts[job] += 1
                should_retry = self._failure_counts[job] <= self._max_retries
            if should_retry:
                self._retry_times[job] = now + delay
            else:
                self.failures[job] = outcome
