"""Kills runs with SIGKILL at random times, resumes them, and compares with uninterrupted runs.

Every agent is run with 1 and 3 environments, with and without sticky actions, on qbert or on
berzerk, whose second episode differs from its first. Checkpoints are made so frequent that many
kills land inside a save.
"""

import argparse
import csv
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from dqn_zoo_lite import experiment
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.storage import checkpoints

SETTINGS = {
    "preset": "small",
    "num_iterations": 2,
    "num_train_frames": 900,
    "num_eval_frames": 1,
    "num_eval_envs": 1,
    "max_frames_per_episode": 240,
    "conv_filters": (4, 4),
    "conv_sizes": (8, 4),
    "conv_strides": (4, 2),
    "hidden_units": 8,
}
REPLAY = {
    "replay_capacity": 150,
    "min_replay_capacity_fraction": 0.1,
    "batch_size": 4,
    "learn_period": 32,
}


def start_run(module, run_dir, overrides):
    def train_quietly():
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
        experiment.train(module, run_dir=run_dir, **overrides)

    # This process never starts JAX's threads, so it can fork and spare each run the imports.
    process = multiprocessing.get_context("fork").Process(target=train_quietly)
    process.start()
    return process


def finish_run(module, run_dir, overrides):
    """The table without its frame rates, and the bytes of the saved networks."""
    process = start_run(module, run_dir, overrides)
    process.join()
    assert process.exitcode == 0, run_dir
    rows = csv.DictReader((run_dir / "results.csv").read_text().splitlines())
    table = [{name: row[name] for name in row if "frame_rate" not in name} for row in rows]
    return table, [(run_dir / "networks" / name).read_bytes() for name in ("best.zip", "last.zip")]


def kill_once(module, run_dir, overrides, rng):
    """Returns whether the run was still in progress, and whether it was inside a write."""
    before = checkpoints.list_checkpoints(run_dir)
    process = start_run(module, run_dir, overrides | {"checkpoint_period_seconds": 0.01})
    target_index = (int(before[-1].stem) if before else 0) + rng.randint(1, 15)
    while process.is_alive() and not any(
        int(path.stem) >= target_index for path in checkpoints.list_checkpoints(run_dir)
    ):
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.05))
    process.kill()
    process.join()
    return process.exitcode == -9, any(run_dir.rglob("*.partial"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", default=",".join(agent_definition.BUILT_IN_AGENTS))
    parser.add_argument("--seed", type=int, default=0, help="of the games and the times")
    arguments = parser.parse_args()
    rng, kills, failure_count = random.Random(arguments.seed), [], 0
    assert experiment.train  # Imported once, here.
    for name, num_envs, sticky in itertools.product(arguments.agents.split(","), (1, 3), (0, 0.25)):
        module, game = agent_definition.load_agent(name).module, rng.choice(["qbert", "berzerk"])
        overrides = dict(SETTINGS)
        if issubclass(module.Config, experiment.ReplayConfig):
            overrides |= REPLAY
            if not module.Config.target_ema_rate:
                overrides["target_network_update_period"] = 200
        overrides |= {
            "environment_name": game,
            "num_envs": num_envs,
            "sticky_action_probability": sticky,
        }
        with tempfile.TemporaryDirectory() as directory:
            uninterrupted, resumed = Path(directory) / "uninterrupted", Path(directory) / "resumed"
            expected = finish_run(module, uninterrupted, overrides)
            kills += [kill_once(module, resumed, overrides, rng) for _ in range(2 if sticky else 1)]
            same = finish_run(module, resumed, overrides) == expected
        failure_count += not same
        print(
            f"{name} {game} envs={num_envs} sticky={sticky}:",
            "same" if same else "DIFFERENT",
            flush=True,
        )
    kill_count, inside = map(sum, zip(*kills, strict=True))
    print(f"{kill_count} kills, {inside} of them inside a write; {failure_count} runs differed")
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
