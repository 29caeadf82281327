"""Runs a command as a user would, and reads its cost."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

COMMAND = [sys.executable, "-m", "dqn_zoo_lite"]
BENCHMARK_DIRECTORY = Path(__file__).resolve().parent


class Measurement(NamedTuple):
    lines: list[tuple[float, str]]  # Each line of output, with its time in seconds.
    peak_bytes: int

    def get_seconds_until(self, text):
        return next(seconds for seconds, line in self.lines if text in line)


def measure_command(command, **popen_options):
    start_time = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **popen_options,
    ) as process:
        lines = [(time.perf_counter() - start_time, line) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n" + "".join(line for _, line in lines[-40:]))
    return Measurement(lines, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def read_results(run_dir):
    """The rows of a `results.csv`, which may be another release's or DQN Zoo's."""
    return pd.read_csv(Path(run_dir) / "results.csv").to_dict("records")


def find_first_to_reach(score, measurement, rows):
    """The first row with that evaluation score or more and the seconds until it, or None."""
    for row in rows:
        if row["eval_episode_return"] >= score:
            return row, measurement.get_seconds_until(f"Iteration {row['iteration']:.0f}/")
    return None


def describe_machine():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
