"""Training from Python."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from dqn_zoo_lite.common.fields import get_field_specs
from dqn_zoo_lite.common.flags import parse_value
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition
from dqn_zoo_lite.experiment.config.runtime_options import Options
from dqn_zoo_lite.experiment.runtime import run_group
from dqn_zoo_lite.experiment.runtime.preparation import Callback, RunRequest
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments.dm_env_wrapper import EnvironmentConstructor

AgentReference = str | os.PathLike[str] | ModuleType | type


def train(
    agent: AgentReference,
    build: Callable[..., Agent] | None = None,
    *,
    preset: str | Sequence[str] = (),
    make_environment: EnvironmentConstructor | None = None,
    callbacks: Sequence[Callback] = (),
    **flags: Any,
) -> Path:
    """Trains as the command does, resuming if possible, and returns the run directory.

    Args:
      agent: a built-in agent's name, the path of a `.py` file, a module, or a `Config` class.
      build: the `build(config, spec)` function, if `agent` is a `Config` class.
      preset: one name or several.
      make_environment: from a seed to any `dm_env.Environment` with discrete actions. Name it with
        `environment_name="custom:<name>"`.
      callbacks: each is called as `callback(row, params)` once an iteration is saved, with its row
        of `results.csv` as a dictionary and a NumPy copy of its Haiku parameters.
      **flags: the command's other flags, as Python values or as the command line's text.

    Raises:
      UserError: if the run is rejected, fails or is interrupted.
    """
    request = make_request(
        agent, build, preset=preset, make_environment=make_environment, callbacks=callbacks, **flags
    )
    (outcome,) = run_group.train_runs([request])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def make_request(
    agent: AgentReference,
    build: Callable[..., Agent] | None = None,
    *,
    preset: str | Sequence[str] = (),
    make_environment: EnvironmentConstructor | None = None,
    callbacks: Sequence[Callback] = (),
    **flags: Any,
) -> RunRequest:
    """Separates the arguments of `train` into config overrides and runtime options."""
    definition = _get_definition(agent, build)
    presets = list(filter(None, preset.split(","))) if isinstance(preset, str) else preset
    if not isinstance(presets, Sequence):
        raise ValidationError(f"preset must be a name or a list of names, not {preset!r}.")
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ValidationError(f"callbacks must be a list of functions, not {callbacks!r}.")
    if make_environment is not None and not callable(make_environment):
        raise ValidationError(
            f"make_environment must be a function of a seed, not {make_environment!r}."
        )
    option_specs = get_field_specs(Options)
    for spec in (*get_field_specs(definition.config_class), *option_specs):
        if isinstance(flags.get(spec.name), str):
            flags[spec.name] = parse_value(spec, flags[spec.name])
    options = Options(**{s.name: flags.pop(s.name) for s in option_specs if s.name in flags})
    return RunRequest(definition, presets, flags, options, make_environment, callbacks=callbacks)


def _get_definition(agent: AgentReference, build: Callable[..., Agent] | None) -> AgentDefinition:
    if isinstance(agent, type) and build:
        return AgentDefinition(agent_definition.define_agent(agent, build))
    if isinstance(agent, ModuleType) and not build:
        return AgentDefinition(agent)
    if isinstance(agent, str | os.PathLike) and not build:
        return agent_definition.load_agent(os.fspath(agent))
    raise ValidationError(
        "Pass an agent's name, file or module alone, or a Config class together with a build "
        f"function; got agent={agent!r} and build={build!r}."
    )
