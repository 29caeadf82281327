"""The evaluator, on a fake game whose correct results are known."""

import functools

import dm_env
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, VECTOR_SPEC, build_agent, build_small_agent

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts.environments import dm_env_wrapper
from dqn_zoo_lite.parts.environments.types import EnvironmentFactory, RecordLayout
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment
from dqn_zoo_lite.parts.evaluation import episodes
from dqn_zoo_lite.parts.evaluation.actor import EvaluationActor
from dqn_zoo_lite.parts.evaluation.evaluator import Evaluator


class ShortOrLong(dm_env.Environment):
    """The reward is 5 per step, for 2 steps or for 40. Every value of a frame is the step."""

    def __init__(self, started_lengths, frame_size, seed):
        self._length, self._started_lengths = (2, 40)[seed % 2], started_lengths
        self._frame_size = frame_size

    def reset(self):
        self._started_lengths.append(self._length)
        self._steps = 0
        return dm_env.restart(np.zeros(self._frame_size))

    def step(self, action):
        self._steps += 1
        make_timestep = dm_env.termination if self._steps == self._length else dm_env.transition
        return make_timestep(5.0, np.full(self._frame_size, self._steps))

    def observation_spec(self):
        return dm_env.specs.Array((self._frame_size,), float)

    action_spec = None


def run_episodes(num_envs, time_limit=0, frame_size=1, **options):
    """Returns the episodes, and the length of each that started. Values estimate the step."""
    started_lengths, spec = [], parts.Spec(3, (frame_size,), "float32")
    make_environment = functools.partial(
        dm_env_wrapper.DmEnvWrapper,
        functools.partial(ShortOrLong, started_lengths, frame_size),
        max_frames_per_episode=time_limit,
    )
    factory = EnvironmentFactory(make_environment, spec, 1, time_limit)
    agent, _ = build_agent("dqn")
    agent = agent._replace(network=lambda s: parts.QOutputs(jnp.tile(s[:, 0], (1, 3))))
    actor = EvaluationActor(agent, RecordLayout(spec), 1, num_envs)
    evaluator = Evaluator(actor, VectorEnvironment([factory] * num_envs, actor.dtype), 0.5, 1.0)
    *_, progress = evaluator.run_episodes({}, 7, 0.0, **options)
    return progress.get_episodes(), started_lengths


def test_episodes_do_not_depend_on_the_number_of_environments():
    one, eight, many = (run_episodes(num_envs, num_episodes=70)[0] for num_envs in (1, 8, 64))
    assert one == eight == many and {episode.score for episode in one} == {10, 200}


def test_shrinking_batches_of_large_frames_change_no_episode():
    actual, _ = run_episodes(8, frame_size=1000, num_episodes=11, asynchronous=True)
    assert actual == run_episodes(1, num_episodes=11)[0]


@pytest.mark.parametrize("num_envs", [1, 8, 64])
def test_every_started_episode_finishes_so_the_mean_is_unbiased(num_envs):
    finished, started_lengths = run_episodes(num_envs, time_limit=100, num_frames=6000)
    assert sorted(episode.score for episode in finished) == sorted(5 * n for n in started_lengths)
    assert np.mean([episode.score for episode in finished]) == pytest.approx(105, abs=15)
    assert 6000 <= sum(episode.frames for episode in finished) < 6000 + 40 * num_envs


def test_tiny_budget_runs_one_whole_episode():
    (episode,), (length,) = run_episodes(8, num_frames=1)
    assert (episode.frames, episode.score) == (length, 5 * length)


def test_value_statistics_exclude_truncated_returns():
    by_length = {e.frames: e for e in run_episodes(2, time_limit=10, num_episodes=8)[0]}
    assert by_length[2] == episodes.Episode(10, 2, False, 0, 0 + 1, 1.5 + 1, 2)
    assert by_length[10] == episodes.Episode(50, 10, True, 0, 0, 0, 0)


def test_lost_life_ends_returns_and_rollover_stays_in_the_score():
    rewards, discounts = [3, -999_900, 1, 7], [1, 0, 1, 1]
    episode = episodes.summarize_episode(
        rewards, discounts, [1, 2, 4, 8], frames=16, truncated=True, discount=0.5, max_abs_reward=1
    )
    assert episode == episodes.Episode(-999_889, 16, True, 1, 3, 0.5 - 1, 2)


def test_evaluation_without_noise_uses_the_mean_weights():
    agent, params, _ = build_small_agent("noisy")

    def compute_values(agent, params):
        actor = EvaluationActor(agent, RecordLayout(VECTOR_SPEC), 1, 2)
        records = np.zeros(2, actor.dtype)
        records["frame"], records["episode_key"] = 1, [KEY, KEY + 1]
        return actor.select_actions(params, actor.init(), records, [0, 1])[2]

    means = {
        layer: {name: value * ("scale" not in name) for name, value in values.items()}
        for layer, values in params.items()
    }
    assert compute_values(agent._replace(eval_noise=False), params) == compute_values(agent, means)
    assert len(set(compute_values(agent, params))) == 2
