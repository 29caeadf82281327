"""The one construction of an `Evaluator`, for training and for the `evaluate` command."""

from typing import Any

from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import placement
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments.types import EnvironmentFactory
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment
from dqn_zoo_lite.parts.evaluation.actor import EvaluationActor
from dqn_zoo_lite.parts.evaluation.evaluator import Evaluator


def make_evaluator(
    agent: Agent,
    config: Config,
    factory: EnvironmentFactory,
    options: DeviceOptions,
    device: Any,
    *,
    num_envs: int,
    concurrent_run_count: int = 0,
) -> Evaluator:
    """Starts the environments' workers. The caller closes `environments`.

    Args:
      agent: gives the network and the policy.
      config: gives the stack size, the discount and the reward clipping bound.
      factory: of the evaluation environments.
      options: give the worker count and where frames are preprocessed.
      device: runs the network.
      num_envs: the maximum number of simultaneous episodes.
      concurrent_run_count: the number of runs that this process trains during the evaluation.
    """
    layout = placement.select_record_layout(factory, options, device)
    actor = EvaluationActor(agent, layout, config.num_stacked_frames, num_envs)
    workers = placement.plan_evaluation_workers(factory, options, concurrent_run_count)
    environments = VectorEnvironment([factory] * num_envs, actor.dtype, *workers)
    return Evaluator(actor, environments, config.additional_discount, config.max_abs_reward)
