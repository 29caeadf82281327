"""An agent's command line."""

import dataclasses
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from dqn_zoo_lite.common import flags
from dqn_zoo_lite.common.fields import ValidatedDataclass, setting
from dqn_zoo_lite.experiment import api
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition
from dqn_zoo_lite.experiment.config.runtime_options import Options


@dataclasses.dataclass(frozen=True, kw_only=True)
class _PresetFlag(ValidatedDataclass):
    preset: tuple[str, ...] = setting(
        (), "Named sets of defaults, applied in order. Flags override them."
    )


def parse_arguments(
    definition: AgentDefinition, arguments: Sequence[str]
) -> tuple[tuple[str, ...], dict[str, Any], dict[str, Any]]:
    """Returns a command line's presets, config overrides and runtime options."""
    presets = [f"  {name}: {preset.description}" for name, preset in definition.presets.items()]
    usage = "\n".join([definition.module.__doc__ or definition.name, "\nPresets:", *presets])
    classes = [_PresetFlag, definition.config_class, Options]
    preset_flag, overrides, options = flags.parse_overrides(
        classes, arguments, usage, default_heading=f"Flags of {definition.name}"
    )
    return preset_flag.get("preset", ()), overrides, options


def train_from_flags(agent: ModuleType, arguments: Sequence[str]) -> None:
    presets, overrides, options = parse_arguments(AgentDefinition(agent), arguments)
    api.train(agent, preset=presets, **overrides, **options)


def main(module_name: str) -> None:
    """Runs an agent's command line. Its main guard calls this with its `__name__`."""
    with flags.exit_on_error():
        train_from_flags(sys.modules[module_name], sys.argv[1:])
