"""Frames per second, start-up time and peak memory of each agent, beside its peers.

Every contender runs through its command line. In each round they take turns on the next game, and
a ratio is the median of the rounds' ratios. Replay buffers hold 10,000 steps. Evaluation episodes
have a time limit of 2,000 frames, so that untrained agents' episodes have similar lengths.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import (
    BENCHMARK_DIRECTORY,
    COMMAND,
    describe_machine,
    measure_command,
    read_results,
)
from tabulate import tabulate

from dqn_zoo_lite.experiment import ReplayConfig, agent_definition

# These get fewer frames, for a similar duration.
FRAME_DIVISORS = {"iqn": 10, "rainbow": 2, "noisy": 2, "drq": 8, "spr": 24, "bbf": 240}
# These are defined by many environments, and an iteration must span several of their steps.
DEFAULT_ENV_COUNTS = {"btr": 64, "pqn": 128}
MIN_FRAMES = {"bbf": 16 * 4, "btr": 64 * 8 * 4, "pqn": 128 * 32 * 4}
DQN_ZOO_AGENTS = ("dqn", "double_q", "prioritized", "c51", "qrdqn", "iqn", "rainbow")


def make_command(agent, game, run_dir):
    has_replay = issubclass(agent_definition.load_agent(agent).config_class, ReplayConfig)
    replay_flags = ["--replay_capacity=10000", "--min_replay_capacity_fraction=0"] * has_replay
    return [*COMMAND, agent, f"--environment_name={game}", f"--run_dir={run_dir}", *replay_flags]


def measure_training(agent, game, num_envs, frames, checkout=None):
    """Returns frames/s and peak bytes. The first iteration compiles, so the second is timed."""
    with tempfile.TemporaryDirectory() as run_dir:
        flags = ["--num_iterations=2", f"--num_train_frames={frames}", "--num_eval_frames=0"]
        command = [*make_command(agent, game, run_dir), f"--num_envs={num_envs}", *flags]
        environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
        measurement = measure_command(command, cwd=checkout, env=environment)
        _, first, second = read_results(run_dir)
        assert first["train_num_updates"], f"{agent} makes no update in {frames} frames"
        return second["train_frame_rate"], measurement.peak_bytes


def measure_evaluation(agent, game, frames):
    """Returns the seconds from the command to its first training frame, and evaluation frames/s."""
    with tempfile.TemporaryDirectory() as directory:
        one_step = ["--num_iterations=1", "--num_train_frames=1", "--num_envs=1"]
        command = make_command(agent, game, f"{directory}/a")
        start_up = measure_command([*command, *one_step, "--num_eval_frames=0"])
        flags = [f"--num_eval_frames={frames}", "--max_frames_per_episode=2000"]
        measure_command([*make_command(agent, game, f"{directory}/b"), *one_step, *flags])
        frame_rate = read_results(f"{directory}/b")[-1]["eval_frame_rate"]
    return start_up.get_seconds_until("Iteration 1/1"), frame_rate


def measure_dqn_zoo(checkout, agent, game, frames, eval_frames, platform):
    """Returns its training and evaluation frames/s in the second iteration."""
    with tempfile.TemporaryDirectory() as directory:
        measure_command(
            [
                *(sys.executable, BENCHMARK_DIRECTORY / "dqn_zoo_peer.py", checkout, agent),
                *(f"--environment_name={game}", f"--jax_platform_name={platform}"),
                *("--replay_capacity=10000", "--min_replay_capacity_fraction=0.004"),
                *("--num_iterations=2", f"--num_train_frames={frames}"),
                f"--num_eval_frames={max(eval_frames, 1)}",
                f"--results_csv_path={directory}/results.csv",
            ]
        )
        row = read_results(directory)[-1]
    return row["train_frame_rate"], row["eval_frame_rate"]


def run_peer_script(*command):
    return json.loads(measure_command(command).lines[-1][1])


def install_sb3(directory):
    """Returns the interpreter of a virtual environment that has Stable-Baselines3."""
    python = Path(directory) / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    packages = ["stable-baselines3", "ale-py", "opencv-python-headless"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def measure_round(agent, game, arguments, sb3_python):
    frames = max(arguments.train_frames // FRAME_DIVISORS.get(agent, 1), MIN_FRAMES.get(agent, 1))
    eval_frames, row = arguments.eval_frames, {}
    row["train"], peak_bytes = measure_training(
        agent, game, DEFAULT_ENV_COUNTS.get(agent, 1), frames
    )
    row["peak GB"] = peak_bytes / 1e9

    def add_peer(name, train_frame_rate, eval_frame_rate=None):
        row[name], row[f"x {name}"] = train_frame_rate, row["train"] / train_frame_rate
        if eval_frames and eval_frame_rate:
            peer_eval_rates[name] = eval_frame_rate

    peer_eval_rates = {}
    if arguments.release_path:
        add_peer("release", measure_training(agent, game, 1, frames, arguments.release_path)[0])
    if agent in DQN_ZOO_AGENTS and arguments.dqn_zoo_path:
        peer_arguments = (agent, game, frames, eval_frames // 8, arguments.dqn_zoo_platform)
        add_peer("DQN Zoo", *measure_dqn_zoo(arguments.dqn_zoo_path, *peer_arguments))
    elif agent in DQN_ZOO_AGENTS and not arguments.release_path:
        script = BENCHMARK_DIRECTORY / "baseline.py"
        rates = run_peer_script(sys.executable, script, agent, game, frames, eval_frames // 8)
        add_peer("baseline", rates["train"], rates.get("eval"))
    if agent == "dqn" and sb3_python:
        script = BENCHMARK_DIRECTORY / "sb3_dqn.py"
        add_peer("SB3", run_peer_script(sb3_python, script, game, frames)["train"])
    if (num_envs := arguments.num_envs) > 1 and agent not in DEFAULT_ENV_COUNTS:
        rate, _ = measure_training(agent, game, num_envs, max(frames, 40 * num_envs))
        row[f"train, {num_envs} envs"] = rate
    if eval_frames:
        row["start s"], row["eval"] = measure_evaluation(agent, game, eval_frames)
        row |= {f"eval x {name}": row["eval"] / rate for name, rate in peer_eval_rates.items()}
    return row


def format_median(values):
    median = statistics.median(values)
    return f"{median:,.0f}" if median > 30 else f"{median:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", default=",".join(agent_definition.BUILT_IN_AGENTS))
    parser.add_argument("--games", default="pong,seaquest,qbert", help="one round for each")
    parser.add_argument("--train_frames", type=int, default=3_840)
    parser.add_argument("--eval_frames", type=int, default=32_000, help="0 skips it and start-up")
    parser.add_argument("--num_envs", type=int, default=16, help="besides 1")
    parser.add_argument("--sb3_venv", default=".venv-sb3", help="created if absent; '' skips SB3")
    parser.add_argument("--dqn_zoo_path", help="a DQN Zoo checkout; replaces baseline.py")
    parser.add_argument("--dqn_zoo_platform", default="cpu", help="its --jax_platform_name")
    parser.add_argument("--release_path", help="another checkout of this project; likewise")
    arguments = parser.parse_args()
    sb3_python = install_sb3(arguments.sb3_venv) if arguments.sb3_venv else None

    table = collections.defaultdict(lambda: collections.defaultdict(list))
    for game in arguments.games.split(","):
        for agent in arguments.agents.split(","):
            row = measure_round(agent, game, arguments, sb3_python)
            print(agent, game, {name: round(value, 2) for name, value in row.items()}, flush=True)
            for name, value in row.items():
                table[agent][name].append(value)
    rows = [
        {"agent": agent} | {name: format_median(values) for name, values in row.items()}
        for agent, row in table.items()
    ]
    print(f"\nMedians over {arguments.games}; rates in frames/s; {describe_machine()}\n")
    print(tabulate(rows, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
