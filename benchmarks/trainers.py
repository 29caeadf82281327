"""Builds the training loop in this process, for benchmarks that time parts of it."""

from dqn_zoo_lite.experiment import Options, agent_definition
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.experiment.runtime import devices, placement
from dqn_zoo_lite.experiment.training.stages import TrainStages
from dqn_zoo_lite.experiment.training.train_step import TrainStep
from dqn_zoo_lite.experiment.training.trainer import Trainer
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment


def make_trainer(name, run_count=1, **overrides):
    """A trainer without workers, whose runs learn from their first transition and never pause."""
    options = Options()
    device = devices.select_device(options)
    overrides = {"min_replay_capacity_fraction": 0} | overrides
    spec = RunSpec(agent_definition.load_agent(name), [], overrides)
    factory, agent = spec.environment_factory, spec.build_agent()
    stages = TrainStages(
        agent, placement.select_record_layout(factory, options, device), spec.config
    )
    environments = VectorEnvironment([factory] * spec.config.num_envs * run_count, stages.dtype)
    train_step = TrainStep(stages, device, run_count=run_count)
    trainer = Trainer(train_step, environments, [agent] * run_count, range(1, run_count + 1))
    for run in trainer.runs:
        run.frame_limit = spec.config.total_frames
    return trainer
