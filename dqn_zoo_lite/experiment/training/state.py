"""The training state of one run: its arrays on the device, and its counters on the host."""

import dataclasses
from typing import Any, NamedTuple

import haiku as hk
import jax

from dqn_zoo_lite.parts import acting
from dqn_zoo_lite.parts.agent import Agent, LearnerState
from dqn_zoo_lite.parts.replay.buffer import ReplayState


class ActorState(NamedTuple):
    keys: acting.ActorKeys
    value_average: jax.Array  # [2] a moving average of the value estimate, and its total weight.


class SamplingState(NamedTuple):
    sampler_state: Any
    key: jax.Array


class AgentState(NamedTuple):
    """The arrays that are always on the device."""

    learner: LearnerState
    target_params: hk.Params
    actor: ActorState

    def get_acting_params(self, agent: Agent) -> hk.Params:
        return self.target_params if agent.act_with_target else self.learner.params


class BufferState(NamedTuple):
    """The arrays that move to the host when they do not fit on the device."""

    replay: ReplayState
    sampling: SamplingState


class TrainState(NamedTuple):
    agent: AgentState
    buffer: BufferState


@dataclasses.dataclass
class TrainerCounters:
    """The host's part of a run's state. It is all JSON data."""

    actions: list[int]  # Selected, and not yet applied.
    episode_returns: list[float]  # Of the episodes in progress.
    frames: int = 0
    steps: int = 0
    warmed_up: bool = False
    recent_returns: list[float] = dataclasses.field(default_factory=list)
    # Since the last iteration ended:
    iteration_frames: int = 0
    iteration_updates: int = 0
    iteration_episodes: int = 0
    iteration_return_sum: float = 0.0
    iteration_seconds: float = 0.0


def count_bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
