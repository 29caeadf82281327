"""Runs a group of jobs as a child process, from a thread of the sweep or of a Dask worker.

The sweep holds a lock while it runs. Supervisors poll that lock, so they stop their child
processes whether the sweep was interrupted or killed, on any machine.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dqn_zoo_lite.common import files

LOG_NAME = "log.txt"
RUN_SEPARATOR = "--next_run"
# Names the file descriptor to which the child appends [run index, exit code, message] as JSON.
OUTCOME_DESCRIPTOR_VARIABLE = "DQN_ZOO_LITE_OUTCOME_DESCRIPTOR"
_POLL_SECONDS = 0.5
_UNLOCK_TIMEOUT_SECONDS = 120.0
_LOG_TAIL_BYTES = 2_000


class ResourceAllocation(NamedTuple):
    """One process's part of a machine. By default, everything that its supervisor has."""

    group_size: int = 1
    cores: tuple[int, ...] = ()
    environment: Mapping[str, str] = {}


class RunOutcome(NamedTuple):
    """How one run of a process ended. `exit_code` is what the run alone would have exited with."""

    exit_code: int
    message: str = ""


class SweepLock(NamedTuple):
    """The lock that one invocation of the sweep holds."""

    root: Path
    name: str

    def is_held(self) -> bool:
        return files.is_locked(self.root, self.name)


def get_log_size(run_dir: Path) -> int:
    path = run_dir / LOG_NAME
    return path.stat().st_size if path.exists() else 0


def read_last_log_line(run_dir: Path) -> str:
    if not (size := get_log_size(run_dir)):
        return ""
    with (run_dir / LOG_NAME).open("rb") as log:
        log.seek(max(0, size - _LOG_TAIL_BYTES))
        line = log.read().decode(errors="replace").strip().rpartition("\n")[-1]
    return "".join(filter(str.isprintable, line))


def supervise_group(
    command: Sequence[str],
    run_dirs: Sequence[Path],
    sweep_lock: SweepLock,
    allocation: ResourceAllocation,
) -> list[RunOutcome]:
    """Runs `command` until it exits or `sweep_lock` is released. Returns each run's outcome.

    Output that belongs to no single run, such as XLA's, is appended to the first run's log.
    """
    # A process whose supervisor was killed may still be writing its last checkpoints.
    deadline = time.monotonic() + _UNLOCK_TIMEOUT_SECONDS
    while sweep_lock.is_held() and any(map(files.is_locked, run_dirs)):
        if time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    if not sweep_lock.is_held():
        message = f"its worker does not see the sweep's lock in {sweep_lock.root}"
        return [RunOutcome(1, message)] * len(run_dirs)
    run_dirs[0].mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile() as outcome_file, (run_dirs[0] / LOG_NAME).open("ab") as log:
        descriptor = outcome_file.fileno()
        with subprocess.Popen(
            [sys.executable, *command[1:]],  # A Dask worker's interpreter may have another path.
            stdin=subprocess.PIPE,  # Closed at the end of this block, which stops the child.
            stdout=log,
            stderr=subprocess.STDOUT,
            env={
                **os.environ,
                **allocation.environment,
                OUTCOME_DESCRIPTOR_VARIABLE: str(descriptor),
            },
            pass_fds=[descriptor],
            start_new_session=True,
        ) as process:
            if allocation.cores and hasattr(os, "sched_setaffinity"):
                # XLA sizes its thread pool from the affinity, long after the child has started.
                os.sched_setaffinity(process.pid, allocation.cores)
            while process.returncode is None and sweep_lock.is_held():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        outcome_file.seek(0)
        reported = {index: RunOutcome(*rest) for index, *rest in map(json.loads, outcome_file)}
    # A run without a reported outcome is unfinished, even if the process exited with 0.
    default = RunOutcome(process.returncode or 1, read_last_log_line(run_dirs[0]))
    return [reported.get(index, default) for index in range(len(run_dirs))]
