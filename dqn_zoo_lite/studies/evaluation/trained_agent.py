"""A trained agent, from its run directory. It requires no checkpoint."""

import dataclasses
import functools
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import dm_env
import jax
import numpy as np

from dqn_zoo_lite.common.fields import setting
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition
from dqn_zoo_lite.experiment.config import environment_factory, run_spec
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import resume
from dqn_zoo_lite.parts import learning, seeds
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments import observations
from dqn_zoo_lite.parts.environments.types import RecordLayout, Spec
from dqn_zoo_lite.parts.evaluation import actor
from dqn_zoo_lite.storage import run_record, snapshots

AgentSource = str | Path | ModuleType | None  # The file or module of a user's agent.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedAgentOptions(DeviceOptions):
    """The flags of the commands that run a saved network."""

    run_dir: str = setting("", "The run directory.")
    snapshot: str = setting("best", "The network to load.", choices=snapshots.SNAPSHOT_NAMES)
    agent: str = setting("", "The .py file of an agent from outside the package.")
    allow_code_change: bool = setting(
        False, "Load the network although the agent's file has changed since training."
    )
    seed: int = setting(0, "Seed of the episodes.", at_least=0)
    rom_path: str = setting("", "The ROM file, if it is not at the run's --rom_path or ale-py's.")

    @property
    def run_directory(self) -> Path:
        return Path(self.run_dir).expanduser()


class TrainedAgent(NamedTuple):
    record: run_record.RunRecord
    definition: AgentDefinition
    config: Config
    spec: Spec
    agent: Agent
    snapshot: snapshots.Snapshot

    def apply_network(self, params: Any, key: Any, states: jax.Array) -> Any:
        """Returns the outputs for [B, *frame_shape, stack_size] states, as in evaluation."""
        return self.agent.prepare_for_evaluation().transform_network().apply(params, key, states)


def _load_definition(record: run_record.RunRecord, agent: AgentSource) -> AgentDefinition:
    # Only the user names a file to execute: a run directory can name a built-in agent at most.
    if not agent and not (record.built_in and record.agent in agent_definition.BUILT_IN_AGENTS):
        raise ValidationError(
            f"This run's agent, {record.agent!r}, is not part of the package. Name its file with "
            "--agent."
        )
    definition = (
        AgentDefinition(agent)
        if isinstance(agent, ModuleType)
        else agent_definition.load_agent(str(agent or record.agent))
    )
    if definition.name != record.agent:
        raise ValidationError(f"This run's agent is {record.agent!r}, not {definition.name!r}.")
    return definition


def load_trained_agent(
    run_dir: Path,
    snapshot: str,
    agent: AgentSource = None,
    allow_code_change: bool = False,
    rom_path: str = "",
) -> TrainedAgent:
    """Rebuilds a run's agent with its stored config. The arguments are `TrainedAgentOptions`."""
    record = run_record.read_record(run_dir)
    definition = _load_definition(record, agent)
    if not allow_code_change:
        resume.check_agent_source(record, definition)
    if rom_path and "rom_md5" not in record.environment:
        raise ValidationError("--rom_path has no effect: it requires a run on an Atari game.")
    config = definition.restore_config(
        record.settings | ({"rom_path": rom_path} if rom_path else {})
    )
    spec = environment_factory.restore_spec(record.environment)
    built_agent = run_spec.build_agent(definition, config, spec)
    init = functools.partial(learning.init_params, built_agent, spec, config.num_stacked_frames)
    shapes = jax.eval_shape(init, seeds.derive_key(0))
    loaded_snapshot = snapshots.load_snapshot(run_dir, record, snapshot, shapes)
    return TrainedAgent(record, definition, config, spec, built_agent, loaded_snapshot)


class Policy:
    """Call it with each `dm_env.TimeStep` of an episode in order, and it returns the action."""

    def __init__(self, trained: TrainedAgent, epsilon: float, seed: int) -> None:
        self.config, self.params = trained.config, jax.device_put(trained.snapshot.params)
        self._spec, self._seed = trained.spec, seed
        self._apply_network = jax.jit(trained.apply_network)
        self._actor = actor.EvaluationActor(
            trained.agent, RecordLayout(trained.spec), self.config.num_stacked_frames, num_envs=1
        )
        self._state, self._records = self._actor.init(), np.zeros(1, self._actor.dtype)
        self._records["epsilon"] = epsilon
        self._episode_count = 0

    def __call__(self, timestep: dm_env.TimeStep) -> int:
        records = self._records
        if timestep.first():
            self._encoder = self._make_encoder(timestep.observation)
            self._episode_count += 1
            records["episode_key"] = seeds.derive_key(self._seed, "policy", self._episode_count)
        elif not self._episode_count:
            raise ValidationError(
                "The policy stacks frames: begin with an episode's first timestep."
            )
        records["step_type"] = timestep.step_type
        records["frame"][0] = self._encoder(timestep.observation)
        self._state, (action,), _ = self._actor.select_actions(
            self.params, self._state, records, [0]
        )
        return action

    def _make_encoder(self, observation: Any) -> observations.ObservationEncoder:
        if isinstance(observation, list) and len(self._spec.frame_shape) > 1:
            observation = np.asarray(observation)
        example = {path: np.asarray(x) for path, x in observations.iterate_entries(observation)}
        encoder = observations.ObservationEncoder(example, self.config.observation_version)
        if (actual := encoder.make_spec(self._spec.num_actions)) != self._spec:
            raise ValidationError(
                f"The policy was trained on {self._spec.frame_dtype} observations of shape "
                f"{self._spec.frame_shape}, not {actual.frame_dtype} of shape {actual.frame_shape}."
            )
        return encoder

    def compute_q_values(self, states: Any) -> np.ndarray:
        """Returns [B, actions] action values, and leaves the current episode unaffected.

        Args:
          states: [B, *frame_shape, stack_size], as in `Transitions.s_tm1`. A network that samples
            noise or quantiles uses the same sample in every call.
        """
        states, frame_dtype = np.asarray(states), self._spec.frame_dtype
        shape = (*self._spec.frame_shape, self.config.num_stacked_frames)
        if states.shape[1:] != shape or (states.dtype == np.uint8) != (frame_dtype == "uint8"):
            raise ValidationError(
                f"states must be a batch of {frame_dtype} arrays of shape {shape}; got "
                f"{states.dtype} of shape {states.shape}."
            )
        key = seeds.derive_key(self._seed, "q_values")
        outputs = self._apply_network(self.params, key, states.astype(frame_dtype, copy=False))
        if not hasattr(outputs, "q_values"):
            raise ValidationError(f"This network's {type(outputs).__name__} has no q_values.")
        return np.asarray(outputs.q_values)


def load_policy(
    run_dir: str | Path,
    snapshot: str = "best",
    *,
    agent: AgentSource = None,
    epsilon: float | None = None,
    seed: int = 0,
    allow_code_change: bool = False,
) -> Policy:
    """Loads a run's `best` or `last` network as a function from timesteps to actions.

    Args:
      run_dir: the run directory.
      snapshot: `best`, by evaluation score, or `last`.
      agent: the file or module of an agent from outside the package.
      epsilon: the exploration epsilon. By default, the run's `final_eval_epsilon`.
      seed: for exploration and for a noisy network.
      allow_code_change: whether to accept an agent whose source has changed since training.
    """
    if epsilon is not None and not 0 <= epsilon <= 1:
        raise ValidationError(f"epsilon must be between 0 and 1, not {epsilon!r}.")
    trained = load_trained_agent(Path(run_dir).expanduser(), snapshot, agent, allow_code_change)
    return Policy(trained, trained.config.final_eval_epsilon if epsilon is None else epsilon, seed)
