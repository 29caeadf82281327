"""Runs whole episodes with fixed parameters, on several environments at once."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import haiku as hk

from dqn_zoo_lite.parts import seeds
from dqn_zoo_lite.parts.environments.types import FIRST, IDLE, LAST
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment
from dqn_zoo_lite.parts.evaluation import episodes
from dqn_zoo_lite.parts.evaluation.actor import EvaluationActor, EvaluationActorState


class EvaluationProgress(NamedTuple):
    """An evaluation between two steps."""

    finished: dict[int, episodes.Episode]  # By episode index. Episode 0 runs in environment 0.
    actor_state: EvaluationActorState

    def get_episodes(self) -> list[episodes.Episode]:
        """The finished episodes, in the order in which they started."""
        return [self.finished[index] for index in sorted(self.finished)]


@dataclasses.dataclass
class _ActiveEpisode:
    index: int
    frames: int
    rewards: list[float] = dataclasses.field(default_factory=list)
    discounts: list[float] = dataclasses.field(default_factory=list)
    values: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """Runs episodes. `discount` and `max_abs_reward` are training's, for the discounted returns."""

    actor: EvaluationActor
    environments: VectorEnvironment
    discount: float
    max_abs_reward: float

    def run_episodes(
        self,
        params: hk.Params,
        seed: int,
        epsilon: float,
        *,
        num_episodes: int | None = None,
        num_frames: int | None = None,
        expected_episode_frames: float | None = None,
        start_actions: Sequence[Sequence[int]] = (),
        asynchronous: bool = False,
    ) -> Iterator[EvaluationProgress]:
        """Yields once per step. The last value holds every episode that was started.

        Episode i starts from a new environment, and depends only on `seed` and i.

        Args:
          params: the network's.
          seed: for the environments and the policy.
          epsilon: the exploration epsilon.
          num_episodes: how many to run. Give this or `num_frames`.
          num_frames: the budget for starting episodes; see `episodes.has_budget_left`.
          expected_episode_frames: the initial estimate of an episode's length. By default, the
            time limit.
          start_actions: recorded action sequences, used in turn instead of no-ops.
          asynchronous: whether to yield while the workers step, so that the caller can do other
            work. Otherwise it yields before the step, when `environments` can be rendered.
        """
        environments, records = self.environments, self.environments.records
        factory = environments.factories[0]
        time_limit = factory.max_frames_per_episode
        finished: dict[int, episodes.Episode] = {}
        finished_frames = 0
        active: dict[int, _ActiveEpisode] = {}  # By environment index.
        actions = [IDLE] * environments.size
        state = self.actor.init()
        records["epsilon"] = epsilon

        def can_start_episode() -> bool:
            if num_frames is None:
                return len(finished) + len(active) < (num_episodes or 0)
            return episodes.has_budget_left(
                num_frames,
                finished_frames,
                len(finished),
                [episode.frames for episode in active.values()],
                expected_episode_frames or time_limit or num_frames,
            )

        while True:
            while len(active) < environments.size and can_start_episode():
                row, index = actions.index(IDLE), len(finished) + len(active)
                start = start_actions[index % len(start_actions)] if start_actions else None
                environment_seed = seeds.derive_seed(seed, index, "environment")
                environments.restart_environment(row, environment_seed, start)
                records["episode_key"][row] = seeds.derive_key(seed, index, "policy")
                active[row], actions[row] = _ActiveEpisode(index, len(start or ())), 0
            if not active:
                yield EvaluationProgress(finished, state)
                return

            environments.step_async(actions)
            if asynchronous:
                yield EvaluationProgress(finished, state)
            for error in environments.step_wait().values():
                raise error
            step_types = records["step_type"].tolist()
            rewards, discounts = records["reward"].tolist(), records["discount"].tolist()
            for row, episode in list(active.items()):
                if step_types[row] != FIRST:
                    episode.frames += factory.num_action_repeats
                    episode.rewards.append(rewards[row])
                    episode.discounts.append(discounts[row])
                if step_types[row] == LAST:
                    finished[episode.index] = self._summarize_episode(active.pop(row), time_limit)
                    finished_frames += episode.frames
                    actions[row] = IDLE
            if active:
                state, selected, values = self.actor.select_actions(
                    params, state, records, list(active)
                )
                for (row, episode), action, value in zip(
                    active.items(), selected, values, strict=True
                ):
                    actions[row] = action
                    episode.values.append(value)
            if not asynchronous:
                yield EvaluationProgress(finished, state)

    def _summarize_episode(self, episode: _ActiveEpisode, time_limit: int) -> episodes.Episode:
        return episodes.summarize_episode(
            episode.rewards,
            episode.discounts,
            episode.values,
            frames=min(episode.frames, time_limit) if time_limit else episode.frames,
            truncated=episode.discounts[-1] != 0 or 0 < time_limit <= episode.frames,
            discount=self.discount,
            max_abs_reward=self.max_abs_reward,
        )
