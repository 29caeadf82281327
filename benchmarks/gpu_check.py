"""Checks and times the accelerator path, in under 10 minutes and without a network connection.

It needs the extras [test] and [cuda]. `--variants` times alternative implementations instead.
`--platform=cpu --brief` rehearses either without a GPU.
"""

import argparse
import concurrent.futures
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gpu_variants
from measuring import BENCHMARK_DIRECTORY, COMMAND, describe_machine, measure_command, read_results
from speed import measure_dqn_zoo
from tabulate import tabulate

from dqn_zoo_lite.storage import checkpoints

DEVICE_TESTS = (
    "agents/test_reference_updates.py",
    "parts/replay/test_samplers.py",
    "parts/test_preprocessing.py",
)
GROUP_SEEDS = "1,2,3,4,5,6,7,8"


class GpuCheck:
    """A `check_` method raises if it fails, and a `measure_` method returns rows of the table."""

    def __init__(self, arguments, directory):
        self._arguments, self._directory = arguments, directory
        self._flags = [f"--jax_platform_name={arguments.platform}"]
        if arguments.brief:  # The accelerator's implementations, at a size that suits a CPU.
            self._flags += ["--preprocessing_device=device", "--replay_capacity=2000"]
            self._flags += [
                "--conv_filters=2,2,2",
                "--hidden_units=8",
                "--max_frames_per_episode=200",
            ]

    def _scale_frames(self, frames, brief_frames=600):
        return brief_frames if self._arguments.brief else frames

    def _make_command(self, agent, name, *flags):
        return [*COMMAND, agent, f"--run_dir={self._directory / name}", *flags, *self._flags]

    def _make_short_command(self, name, *flags):
        return self._make_command(
            "rainbow",
            name,
            *("--replay_capacity=2000", "--num_eval_frames=1", "--max_frames_per_episode=400"),
            *("--num_iterations=3", f"--num_train_frames={self._scale_frames(4_000)}"),
            *(
                "--num_envs=8",
                "--num_eval_envs=1",
                "--num_env_workers=1",
                "--deterministic",
                *flags,
            ),
        )

    def _read_network(self, name):
        return (self._directory / name / "networks/last.zip").read_bytes()

    def _run_sweep(self, name, sweep_flags, agent_flags):
        """Returns the rows of each run."""
        root = self._directory / name
        sweep_flags = [*sweep_flags, "--agents=double_q", "--snapshot=last", "--eval_episodes=1"]
        agent_flags = [*agent_flags, "--num_iterations=2", "--num_eval_frames=0", *self._flags]
        measure_command([*COMMAND, "sweep", f"--root_dir={root}", *sweep_flags, "--", *agent_flags])
        return [read_results(path.parent) for path in root.glob("*/*/*/results.csv")]

    def check_reference_values(self):
        paths = [BENCHMARK_DIRECTORY.parent / "tests" / name for name in DEVICE_TESTS]
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            *paths[-1 if self._arguments.brief else 0 :],
        ]
        return measure_command(command).lines[-1][1].strip()

    def check_kill_and_resume(self):
        command = self._make_short_command("killed")
        with (
            subprocess.Popen(self._make_short_command("whole"), stdout=subprocess.DEVNULL),
            subprocess.Popen(command, stdout=subprocess.DEVNULL) as process,
        ):
            while len(checkpoints.list_checkpoints(self._directory / "killed")) < 2:
                assert process.poll() is None, "the run ended before it could be killed"
                time.sleep(0.02)
            process.kill()
            assert any("Resuming" in line for _, line in measure_command(command).lines)
        assert self._read_network("killed") == self._read_network("whole"), "the networks differ"
        return "identical to an uninterrupted run"

    def _check_training(self, name, flag):
        measure_command(self._make_short_command(name, flag))
        row = read_results(self._directory / name)[-1]
        assert row["train_num_updates"] and 0 < row["train_loss"] < 4, row  # log(51) is 3.93.
        return f"loss {row['train_loss']:.3f}"

    def check_host_replay(self):
        return self._check_training("host", "--replay_device=host")

    def check_bfloat16(self):
        return self._check_training("bfloat16", "--compute_dtype=bfloat16")

    def check_group_of_different_games(self):
        runs = self._run_sweep(
            "games",
            ["--games=pong,breakout,qbert", "--runs_per_group=3"],
            ["--replay_capacity=2000", "--num_train_frames=1600"],
        )
        assert [rows[-1]["train_num_updates"] for rows in runs] == [100] * 3, runs
        return "3 games with 4 and 6 actions"

    def measure_single_environment(self):
        frames = self._scale_frames(16_000)
        flags = ["--num_iterations=2", f"--num_train_frames={frames}", "--num_eval_frames=0"]
        measure_command(
            self._make_command("double_q", "single", "--min_replay_capacity_fraction=0", *flags)
        )
        rate = read_results(self._directory / "single")[-1]["train_frame_rate"]
        rows = [("1 environment, frames/s", rate, None, None)]
        if path := self._arguments.dqn_zoo_path:
            peer, _ = measure_dqn_zoo(
                path, "double_q", "pong", frames // 2, 0, self._arguments.platform
            )
            rows += [("DQN Zoo, frames/s", peer, None, None), ("their ratio", rate / peer, 3, 4)]
        return rows

    def measure_fast_preset(self):
        """The paper's settings, evaluation and checkpoints included."""
        count = self._arguments.fast_iterations
        flags = [
            *(
                "--preset=fast",
                f"--num_iterations={count}",
                "--exploration_epsilon_decay_frames=4e6",
            ),
            f"--num_train_frames={self._scale_frames(1_000_000, 2_000)}",
            f"--num_eval_frames={self._scale_frames(500_000)}",
        ]
        measurement = measure_command(self._make_command("double_q", "fast", *flags))
        rows = read_results(self._directory / "fast")
        print("Pong by iteration:", [round(row["eval_episode_return"], 1) for row in rows])
        start, end = (measurement.get_seconds_until(f"Iteration {i}/") for i in (1, count - 1))
        overall_rate = (rows[count - 1]["frame"] - rows[1]["frame"]) / (end - start)
        flags = [
            *flags[:2],
            "--num_iterations=2",
            f"--num_train_frames={self._scale_frames(250_000)}",
        ]
        flags += ["--min_replay_capacity_fraction=0", "--nooverlap_evaluation"]
        flags += [f"--num_eval_frames={self._scale_frames(500_000)}"]
        measure_command(self._make_command("double_q", "separate", *flags))
        row = read_results(self._directory / "separate")[-1]
        return [
            ("--preset=fast, frames/s", row["train_frame_rate"], 30_000, 55_600),
            ("the same with evaluation and checkpoints", overall_rate, None, None),
            ("evaluation, frames/s", row["eval_frame_rate"], 60_000, 100_000),
        ]

    def measure_group(self):
        runs = self._run_sweep(
            "group",
            ["--games=pong", f"--seeds={GROUP_SEEDS}", "--runs_per_group=8"],
            [
                "--min_replay_capacity_fraction=0",
                f"--num_train_frames={self._scale_frames(24_000)}",
            ],
        )
        rate = sum(rows[-1]["train_frame_rate"] for rows in runs)
        return [("a group of 8 single-environment runs, frames/s", rate, 25_000, 55_600)]


def run_method(method):
    """Returns the method's result, or None if it failed."""
    start_time = time.perf_counter()
    try:
        result = method()
        outcome = f"passed: {result}"
    except (AssertionError, OSError, SystemExit) as error:
        result, outcome = None, f"FAILED: {error}"
    print(f"{method.__name__} ({time.perf_counter() - start_time:.0f} s) {outcome}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", default="gpu")
    parser.add_argument("--brief", action="store_true", help="too few frames to learn or to time")
    parser.add_argument("--only", default="", help="only the steps whose name contains this")
    parser.add_argument("--dqn_zoo_path", help="a DQN Zoo checkout to compare with")
    parser.add_argument(
        "--fast_iterations", type=int, default=4, help="millions of frames; 3 or more"
    )
    parser.add_argument("--variants", action="store_true")
    parser.add_argument("--profile_path", help="with --variants: a JSON file of kernel timings")
    arguments = parser.parse_args()
    if arguments.variants:
        variants = gpu_variants.PROCESSES[: 1 if arguments.brief else None]
        sys.exit(bool(gpu_variants.compare_variants(variants, arguments.profile_path)))
    with tempfile.TemporaryDirectory() as directory:
        gpu_check = GpuCheck(arguments, Path(directory))
        checks, measurements = (
            [
                getattr(gpu_check, n)
                for n in vars(GpuCheck)
                if n.startswith(prefix) and arguments.only in n
            ]
            for prefix in ("check_", "measure_")
        )
        with concurrent.futures.ThreadPoolExecutor(max(1, os.cpu_count() // 3)) as executor:
            check_results = list(executor.map(run_method, checks))
        tables = list(map(run_method, measurements))
    rows = [row for table in tables for row in table or ()]
    print(describe_machine())
    print(tabulate(rows, ["double_q", "measured", "must", "goal"], "github", ",.1f", intfmt=","))
    sys.exit(None in check_results + tables)


if __name__ == "__main__":
    main()
