"""The host's cost per step, as a ratio to the bare emulator's frame rate on the same one core.

Training uses a network of negligible size, so the rest is what an accelerator cannot remove. The
two sides alternate in short turns, and a ratio is the median over the turns.
"""

import argparse
import contextlib
import math
import os
import statistics
import time

import numpy as np
from measuring import describe_machine
from tabulate import tabulate
from trainers import make_trainer

from dqn_zoo_lite.experiment import Config
from dqn_zoo_lite.experiment.config.environment_factory import make_environment_factory
from dqn_zoo_lite.parts.environments import atari
from dqn_zoo_lite.parts.environments.types import RecordLayout
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment

NEGLIGIBLE_NETWORK = {
    "conv_filters": (1,),
    "conv_sizes": (1,),
    "conv_strides": (28,),
    "hidden_units": 4,
    "batch_size": 1,
}
ACTION_REPEATS = 4
TRANSITIONS_PER_TURN = 256
WARM_UP_STEPS = 128  # Per environment: a game's opening frames can be much cheaper to emulate.


def make_bare_step(game):
    """One emulator that takes random actions, and whose screen is never read."""
    emulator, random = atari.load_emulator(game), np.random.default_rng(0)
    actions = emulator.getMinimalActionSet()

    def run_turn():
        for index in random.integers(len(actions), size=TRANSITIONS_PER_TURN).tolist():
            for _ in range(ACTION_REPEATS):
                emulator.act(actions[index])
            if emulator.game_over():
                emulator.reset_game()

    return run_turn


def measure_ratio(game, run_turn, num_envs, turn_count):
    def measure_seconds(function):
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time

    run_bare_turn = make_bare_step(game)
    run_bare_turn()
    for _ in range(math.ceil(WARM_UP_STEPS * num_envs / TRANSITIONS_PER_TURN)):
        run_turn()
    return statistics.median(
        measure_seconds(run_bare_turn) / measure_seconds(run_turn) for _ in range(turn_count)
    )


def measure_training(game, num_envs, turn_count):
    trainer = make_trainer(
        "dqn",
        environment_name=game,
        num_envs=num_envs,
        replay_capacity=10_000,
        **NEGLIGIBLE_NETWORK,
    )

    def run_turn():
        for _ in range(TRANSITIONS_PER_TURN // num_envs):
            trainer.step()

    return measure_ratio(game, run_turn, num_envs, turn_count)


def measure_worker(game, num_envs, turn_count):
    factory = make_environment_factory(Config(environment_name=game).resolve_defaults())
    dtype = RecordLayout(factory.spec, factory.screen_shape).make_dtype()
    random, shape = np.random.default_rng(0), (TRANSITIONS_PER_TURN // num_envs, num_envs)
    environments = VectorEnvironment([factory] * num_envs, dtype, 1, use_main_process=False)

    def run_turn():
        for actions in random.integers(factory.spec.num_actions, size=shape).tolist():
            environments.step_async(actions)
            assert not environments.step_wait()

    with contextlib.closing(environments):
        for index in range(num_envs):
            environments.restart_environment(index, index)
        return measure_ratio(game, run_turn, num_envs, turn_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", default="krull,pong,seaquest,zaxxon", help="a minute each")
    parser.add_argument("--turn_count", type=int, default=25)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["JAX_PLATFORMS"] = "cpu"
    rows = [
        {
            "game": game,
            "training, 1 environment": measure_training(game, 1, arguments.turn_count),
            "training, 64": measure_training(game, 64, arguments.turn_count),
            "a worker, 8, palette indices": measure_worker(game, 8, arguments.turn_count),
        }
        for game in arguments.games.split(",")
    ]
    print(describe_machine(), tabulate(rows, "keys", "github", floatfmt=".2f"), sep="\n")


if __name__ == "__main__":
    main()
