"""A validated run, for which nothing is allocated or written yet."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition, serialize_config
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.config.environment_factory import make_environment_factory
from dqn_zoo_lite.experiment.config.presets import get_image_settings
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments import names, observations, random_policy
from dqn_zoo_lite.parts.environments.dm_env_wrapper import EnvironmentConstructor
from dqn_zoo_lite.parts.environments.types import Spec
from dqn_zoo_lite.parts.networks import torsos

# The (environment_name, environment_kwargs) that the user has specified in this process, as
# opposed to those that were only read from a run directory.
requested_environments: set[tuple[str, str]] = set()


class RunSpec:
    """An agent's definition, its resolved config and its environment.

    Attributes:
      overrides: the values that differ from the defaults of this agent, presets and environment.
      messages: lines for the start of the run, on its observations, torso and derived values.
    """

    def __init__(
        self,
        definition: AgentDefinition,
        presets: Sequence[str],
        overrides: Mapping[str, Any],
        make_environment: EnvironmentConstructor | None = None,
    ) -> None:
        config = definition.make_config(presets, overrides)
        name = names.normalize_environment_name(config.environment_name)
        config = dataclasses.replace(config, environment_name=name)
        self.definition, self.presets = definition, list(presets)
        self.overrides = definition.get_overrides(presets, config)
        resolved = config.resolve_defaults()
        self.environment_factory = factory = make_environment_factory(resolved, make_environment)
        requested_environments.add((name, config.environment_kwargs))
        defaults = {}
        if not factory.is_atari:
            shared_config = dataclasses.replace(resolved, seed=0)
            defaults = config.choose_environment_defaults(
                factory.spec, functools.partial(_run_random_policy, shared_config, make_environment)
            )
            if factory.spec.image_shape or observations.is_image_shape(factory.spec.frame_shape):
                defaults |= get_image_settings([definition.presets[name] for name in presets])
        for key in defaults.keys() & overrides.keys():
            if defaults.pop(key) != getattr(resolved, key):
                self.overrides[key] = serialize_config(resolved)[key]
        self.config: Config = dataclasses.replace(config, **defaults).resolve_defaults()
        self.messages = list(factory.messages)
        if self.config.has_default_torso:
            self.messages.append(_describe_torso(self.config, factory.spec))
        if defaults:
            values = ", ".join(f"{key}={value}" for key, value in defaults.items())
            self.messages.append(f"Defaults chosen for this environment: {values}.")

    def check_overrides_apply(self) -> None:
        """Rejects a flag that has no effect. It is for new runs: a stored run keeps its values."""
        self.definition.check_overrides_apply(self.presets, self.config)
        config, spec = self.config, self.environment_factory.spec
        if not config.has_default_torso:
            return
        has_image = observations.is_image_shape(spec.frame_shape, config.observation_version)
        unused_names = {"mlp_units"} if has_image else set()
        if not (has_image or spec.image_shape):
            unused_names |= {"conv_filters", "conv_sizes", "conv_strides", "frame_differences"}
        if not (has_image or spec.image_shape) or spec.frame_dtype != "uint8":
            unused_names.add("image_divisor")
        if name := min(unused_names & self.overrides.keys(), default=None):
            raise ValidationError(f"--{name} has no effect. {_describe_torso(config, spec)}")

    def build_agent(self, schedule_iterations: int | None = None) -> Agent:
        """`schedule_iterations` replaces `num_iterations` as the length that schedules span."""
        config = self.config
        if schedule_iterations is not None:
            config = dataclasses.replace(config, num_iterations=schedule_iterations)
        return build_agent(self.definition, config, self.environment_factory.spec)


def build_agent(definition: AgentDefinition, config: Config, spec: Spec) -> Agent:
    """The agent, whose network receives `ImageAndVector` states if frames pack both."""
    agent, image_shape = definition.build_agent(config, spec), spec.image_shape
    if image_shape is None:
        return agent

    def apply_network(states: jax.Array, *args: Any, **kwargs: Any) -> Any:
        return agent.network(torsos.unpack_states(states, image_shape), *args, **kwargs)

    return agent._replace(network=apply_network)


@functools.cache  # A run's spec is built several times, and all seeds of a sweep share the result.
def _run_random_policy(
    config: Config, make_environment: EnvironmentConstructor | None, step_count: int
) -> random_policy.RandomPolicyExtremes:
    factory = make_environment_factory(config, make_environment)
    return random_policy.run_random_policy(
        factory, step_count, config.additional_discount, config.max_abs_reward
    )


def _describe_torso(config: Config, spec: Spec) -> str:
    convolutions = "convolutions (" + ", ".join(
        f"{filters} of {size}x{size} with stride {stride}"
        for filters, size, stride in config.convolutions
    )
    mlp = f"an MLP ({', '.join(map(str, config.mlp_units))} units)"
    if spec.image_shape:
        return (
            f"Torso: {convolutions}) for the {spec.image_shape} image, and {mlp} for the "
            "observation's other entries."
        )
    if observations.is_image_shape(spec.frame_shape, config.observation_version):
        return f"Torso: {convolutions}), because observations are {spec.frame_shape} images."
    return f"Torso: {mlp}, because observations of shape {spec.frame_shape} are not images."
