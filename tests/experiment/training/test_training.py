"""The loop: when things happen, what is logged, and that every agent learns."""

import dataclasses
import json
import math
import shutil
from types import SimpleNamespace

import dm_env
import gymnasium
import jax
import numpy as np
import pytest
from dm_env import specs
from gymnasium.wrappers import RecordEpisodeStatistics
from support import (
    TINY,
    TINY_ATARI,
    assert_same_run,
    build_agent,
    load_module,
    read_csv,
    read_network_bytes,
    read_results,
    train_agent,
)

from dqn_zoo_lite import studies
from dqn_zoo_lite.experiment import Options, agent_definition, command
from dqn_zoo_lite.experiment.training import trainer


def list_dqn_zoo_columns(name):
    names = "iteration frame eval_episode_return train_episode_return eval_num_episodes "
    names += "train_num_episodes eval_frame_rate train_frame_rate "
    names += "train_exploration_epsilon " * (name != "rainbow") + "train_state_value "
    if name in ("prioritized", "rainbow"):
        names += "importance_sampling_exponent max_seen_priority "
    return (names + "normalized_return capped_normalized_return human_gap").split()


VARIATIONS = {
    "dueling": {"prioritized": True, "priority_scheme": "rank"},
    "noisy": {"noise_period": "episode"},
    "bbf": {"reset_period": 1_200, "annealing_updates": 100},
}
# Frames per iteration of the agents that train until they win. benchmarks/small_tasks.py has all.
LEARNING_FRAMES = {
    "double_q": 3_000,
    "rainbow": 3_000,
    "actor_critic": 10_000,
    "bbf": 2_000,
    "pqn": 10_000,
}


@pytest.mark.parametrize("name", agent_definition.BUILT_IN_AGENTS)
def test_trains_on_catch_and_resumes_exactly(tmp_path, name):
    flags = {"preset": "small", "environment_name": "catch", "num_iterations": 4}
    flags |= {"num_train_frames": LEARNING_FRAMES.get(name, 400), "num_eval_frames": 400}
    flags |= VARIATIONS.get(name, {})

    def copy_run(row, params):
        if row["iteration"] == 3:
            shutil.copytree(tmp_path / "uninterrupted", tmp_path / "resumed")

    expected_dir = train_agent(name, tmp_path / "uninterrupted", flags, callbacks=[copy_run])
    assert len(read_results(tmp_path / "resumed")) == 4
    assert_same_run(train_agent(name, tmp_path / "resumed", flags), expected_dir)
    rows = read_csv(expected_dir / "results.csv")
    scores = [float(row["eval_episode_return"]) for row in rows]
    assert int(rows[3]["train_num_updates"]) > 0
    if name in LEARNING_FRAMES:
        assert scores[0] < 0 and max(scores) > 0.9
    if name in ZOO_FLAGS:
        assert list(rows[0])[: len(list_dqn_zoo_columns(name))] == list_dqn_zoo_columns(name)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train_agent("prioritized", tmp_path_factory.mktemp("reference"))


@pytest.mark.parametrize(
    "changes",
    [
        {"num_iterations": 1, "num_train_frames": 600},
        {"num_iterations": 4, "num_train_frames": 150},
        {"num_eval_frames": 0},
        {"eval_exploration_epsilon": 0.5},
    ],
    ids=str,
)
def test_iterations_and_evaluation_change_nothing_that_is_learned(tmp_path, reference, changes):
    assert read_network_bytes(
        train_agent("prioritized", tmp_path, **changes)
    ) == read_network_bytes(reference)


def test_replay_on_the_host_gives_the_same_samples(tmp_path, reference):
    on_host = read_results(train_agent("prioritized", tmp_path, replay_device="host"))
    for actual, expected in zip(on_host, read_results(reference), strict=True):
        np.testing.assert_allclose(
            np.float64([*actual.values()]), np.float64([*expected.values()]), rtol=1e-4
        )


def test_seed_determines_the_results(tmp_path, reference):
    assert read_results(train_agent("prioritized", tmp_path / "same")) == read_results(reference)
    tables = [
        read_results(train_agent("prioritized", tmp_path / str(seed), seed=seed))
        for seed in (0, 2**40)
    ]
    assert read_results(reference) != tables[0] != tables[1]


def test_atari_run_is_normalized_and_recorded(tmp_path):
    rows = read_results(train_agent("dqn", tmp_path, TINY_ATARI))
    assert [row["frame"] for row in rows] == ["0", "600", "1200"]
    score = float(rows[-1]["eval_episode_return"])
    assert float(rows[-1]["normalized_return"]) == pytest.approx((score - 163.9) / (13455 - 163.9))
    assert rows[-1]["eval_capped_episodes"] == rows[-1]["eval_num_episodes"] == "1"
    record = json.loads((tmp_path / "config.json").read_text())
    assert record["environment"]["rom_md5"] == "484b0076816a104875e00467d431c2d2"
    assert record["versions"]["jax"] == jax.__version__ and record["devices"]
    assert b"eval_episode_return" in next((tmp_path / "tensorboard").iterdir()).read_bytes()
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


class Corridor(dm_env.Environment):
    """The reward is 10 per step; the second loses a life. It never ends, and cannot be saved."""

    def __init__(self, seed):
        pass

    def reset(self):
        self._steps = 0
        return dm_env.restart({"position": np.eye(6)[0]})

    def step(self, action):
        self._steps += 1
        observation = {"position": np.eye(6)[self._steps]}
        return dm_env.transition(10.0, observation, float(self._steps != 2))

    def observation_spec(self):
        return {"position": specs.Array((6,), float)}

    def action_spec(self):
        return specs.DiscreteArray(2)


CORRIDOR = TINY | {
    "environment_name": "custom:corridor",
    "make_environment": Corridor,
    "max_frames_per_episode": 5,
    "additional_discount": 0.5,
    "max_abs_reward": 1,
}


def test_returns_are_raw_and_values_are_exact_on_any_dm_env(tmp_path):
    last = read_results(train_agent("double_q", tmp_path, CORRIDOR, num_train_frames=1500))[-1]
    assert last["train_episode_return"] == last["eval_episode_return"] == "50.0"
    # Only the two states before the lost life count. Their clipped returns are 1.5 and 1.
    assert float(last["eval_discounted_return"]) == 1.25
    assert float(last["eval_value_estimate"]) == pytest.approx(1.25, abs=0.03)
    assert math.isnan(float(last["normalized_return"]))
    policy = studies.load_policy(tmp_path)
    assert policy(Corridor(0).reset()) in (0, 1)


def test_environment_that_cannot_be_saved_begins_new_episodes(tmp_path, capsys):
    train_agent("double_q", tmp_path, CORRIDOR, num_train_frames=304)
    rows = read_results(
        train_agent("double_q", tmp_path, CORRIDOR, num_train_frames=304, num_iterations=3)
    )
    assert "new episodes begin" in capsys.readouterr().out
    assert rows[-1]["train_episode_return"] == "50.0"


def test_gym_episode_statistics_equal_those_of_the_environment(tmp_path, monkeypatch):
    lengths, make_environment = [], gymnasium.make

    def make_recorded_environment(*arguments, **options):
        environment = RecordEpisodeStatistics(make_environment(*arguments, **options))
        lengths.append(environment.length_queue)
        return environment

    monkeypatch.setattr(gymnasium, "make", make_recorded_environment)
    overrides = {"environment_name": "gym:CartPole-v1", "num_eval_frames": 0, "num_iterations": 1}
    row = read_results(train_agent("dqn", tmp_path, **overrides))[-1]
    expected = [length for queue in lengths for length in queue]  # CartPole's reward is 1 per step.
    assert int(row["train_num_episodes"]) == len(expected) > 5
    assert float(row["train_episode_return"]) == pytest.approx(np.mean(expected))


def test_learning_starts_when_a_buffer_that_must_be_full_is_full(tmp_path):
    rows = read_results(train_agent("dqn", tmp_path, min_replay_capacity_fraction=1.0))
    # The 100 rows fill at step 100, which is a reset at frame 180. Then 184, 188, ..., 300 are due.
    assert [int(row["train_num_updates"]) for row in rows] == [0, 30, 75]


def test_frame_rate_includes_the_wait_for_the_last_update(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(
        jax, "block_until_ready", lambda _: setattr(clock, "seconds", clock.seconds + 2)
    )
    row = read_csv(train_agent("dqn", tmp_path) / "results.csv")[-1]
    assert float(row["train_frame_rate"]) == int(row["train_num_frames"]) / 2


def test_presets_combine_in_order_and_flags_win():
    definition = agent_definition.load_agent("double_q")
    untuned = definition.make_config(["untuned"], {})
    assert dataclasses.asdict(untuned.resolve_defaults()) == dataclasses.asdict(
        load_module("dqn").Config().resolve_defaults()
    )
    presets, overrides, _ = command.parse_arguments(
        definition, ["--preset=untuned,quick", "--n_steps=2"]
    )
    config = definition.make_config(presets, overrides)
    assert (config.n_steps, config.exploration_epsilon_end_value) == (2, 0.01)
    assert definition.make_config(["quick", "untuned"], {}).exploration_epsilon_end_value == 0.1


# DQN Zoo's defaults, from google-deepmind/dqn_zoo at 45061f4.
ZOO = """--environment_name=pong --environment_height=84 --environment_width=84
--num_action_repeats=4 --num_stacked_frames=4 --max_frames_per_episode=108000 --max_abs_reward=1
--additional_discount=0.99 --seed=1 --num_iterations=200 --num_train_frames=1000000
--num_eval_frames=500000 --replay_capacity=1000000 --batch_size=32 --learn_period=16
--min_replay_capacity_fraction=0.05 --target_network_update_period=40000 --learning_rate=2.5e-4
--compress_state --results_csv_path=results.csv --jax_platform_name=cpu --alsologtostderr """
GREEDY = "--exploration_epsilon_begin_value=1 --exploration_epsilon_decay_frame_fraction=0.02 "
DQN = GREEDY + "--optimizer_epsilon=9.765625e-6 --grad_error_bound=0.03125 "
TUNED = DQN + "--target_network_update_period=120000 --exploration_epsilon_end_value=0.01 "
TUNED += "--eval_exploration_epsilon=0.01 "
PRIORITIES = """--importance_sampling_exponent_begin_value=0.4 --normalize_weights
--importance_sampling_exponent_end_value=1 --uniform_sample_probability=0.001
--learning_rate=6.25e-5 """
ADAM = GREEDY + "--exploration_epsilon_end_value=0.01 --eval_exploration_epsilon=0.001 "
ADAM += "--optimizer_epsilon=3.125e-4 "
ZOO_FLAGS = {
    "dqn": DQN + "--exploration_epsilon_end_value=0.1 --eval_exploration_epsilon=0.05",
    "double_q": TUNED,
    "prioritized": TUNED
    + PRIORITIES
    + "--priority_exponent=0.6 --optimizer_epsilon=6.103515625e-7",
    "c51": ADAM + "--max_global_grad_norm=10 --vmax=10 --num_atoms=51",
    "qrdqn": ADAM
    + "--max_global_grad_norm=10 --learning_rate=5e-5 --huber_param=1 --num_quantiles=201",
    "iqn": ADAM
    + """--learning_rate=5e-5 --huber_param=1 --min_replay_capacity_fraction=0.02
    --tau_latent_dim=64 --tau_samples_policy=64 --tau_samples_s_tm1=64 --tau_samples_s_t=64""",
    "rainbow": PRIORITIES
    + """--min_replay_capacity_fraction=0.02 --target_network_update_period=32000 --n_steps=3
    --optimizer_epsilon=1.5625e-4 --max_global_grad_norm=10 --priority_exponent=0.5 --vmax=10
    --num_atoms=51 --noisy_weight_init=0.1""",
}


@pytest.mark.parametrize("name", ZOO_FLAGS)
def test_dqn_zoos_flags_are_accepted_and_their_values_are_our_defaults(name):
    definition = agent_definition.load_agent(name)
    _, overrides, options = command.parse_arguments(definition, (ZOO + ZOO_FLAGS[name]).split())
    assert definition.get_overrides([], definition.make_config([], overrides)) == {}
    assert Options(**options).results_csv_path == "results.csv"


def test_schedules_are_dqn_zoos():
    epsilon = build_agent("dqn")[0].epsilon
    assert [epsilon(f) for f in (0, 200_000, 2_200_000, 4_200_000, 10**9)] == [1, 1, 0.55, 0.1, 0.1]
    assert build_agent("rainbow")[0].sampler.importance_exponent == (0.4, 1, 80_000, 200_000_000)
    assert build_agent("rainbow", noisy=False)[0].epsilon == (1, 0.01, 80_000, 330_000)
    rank = build_agent("dueling", presets=["prioritized"])[0].sampler
    assert (rank.exponent, rank.importance_exponent.begin_value) == (0.7, 0.5)
    efficient, config = build_agent("rainbow", presets=["data_efficient"])
    assert (efficient.min_replay_size, config.total_frames) == (1_600, 400_000)
