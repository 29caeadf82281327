"""Expands `--agents` and the flags after `--` into variants."""

import itertools
import re
import sys
import typing
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dqn_zoo_lite.common.fields import get_field_specs
from dqn_zoo_lite.errors import UserError, ValidationError
from dqn_zoo_lite.experiment import agent_definition, command
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition
from dqn_zoo_lite.experiment.config.runtime_options import Options

# Each agent flag that the sweep sets, and what to use instead.
_RESERVED_FLAGS = {
    "environment_name": "--games",
    "seed": "--seeds",
    "run_dir": "--root_dir",
    "results_csv_path": "the report",
    "keep_checkpoints": "--keep_checkpoints before the --",
}


class Variant(NamedTuple):
    """An agent with all its flags except the game and the seed."""

    label: str
    definition: AgentDefinition
    presets: tuple[str, ...]
    overrides: dict[str, Any]  # Fields of the agent's `Config`.
    options: dict[str, Any]  # Fields of `Options`.

    @property
    def agent_argument(self) -> str:
        """The agent on a command line."""
        return self.definition.name if self.definition.built_in else str(self.definition.path)


def _find_field(definition: AgentDefinition, argument: str) -> str | None:
    """Returns the name of the config field that `argument` sets, if the agent has one."""
    name = argument.lstrip("-").partition("=")[0]
    field_names = {field.name for field in get_field_specs(definition.config_class)}
    matches = (match for match in (name, name.removeprefix("no")) if match in field_names)
    return next(matches, None) if argument.startswith("-") else None


def _split_values(definition: AgentDefinition, argument: str) -> list[str]:
    """Splits `--name=a,b` into one argument per value, unless the field holds a list or JSON."""
    name, _, values = argument.lstrip("-").partition("=")
    is_scalar = any(
        field.name == name and typing.get_origin(field.value_type) is not tuple
        for field in get_field_specs(definition.config_class)
    )
    if not is_scalar or "," not in values or values.lstrip().startswith("{"):
        return [argument]
    if re.fullmatch(r"\d{1,3}(,\d{3})+", values) and ",0" in values:
        raise ValidationError(
            f"{argument} would be a run for each number. Write it without commas."
        )
    return [f"--{name}={value}" for value in dict.fromkeys(values.split(","))]


def _get_entry_flags(entry: str, definition: AgentDefinition) -> list[str]:
    """Returns the flags of an `agent:preset:flag` entry."""
    return [f"--{suffix}" for suffix in entry.split(":")[1:] if suffix not in definition.presets]


def _expand_entry(
    entry: str, definition: AgentDefinition, agent_flags: Sequence[str]
) -> Iterator[Variant]:
    suffixes = entry.split(":")[1:]
    entry_presets = tuple(suffix for suffix in suffixes if suffix in definition.presets)
    entry_flags = _get_entry_flags(entry, definition)
    choices = [_split_values(definition, argument) for argument in agent_flags]
    labels_by_overrides: dict[str, str] = {}
    for chosen in itertools.product(*choices):
        try:
            presets, overrides, options = command.parse_arguments(
                definition, [*chosen, *entry_flags]
            )
            Options(**options)
        except UserError as error:
            raise ValidationError(f"{entry}: {error}") from None
        for name in _RESERVED_FLAGS.keys() & (overrides | options).keys():
            raise ValidationError(f"A sweep sets --{name} itself; use {_RESERVED_FLAGS[name]}.")
        swept = [flag[2:] for flag, values in zip(chosen, choices, strict=True) if len(values) > 1]
        label = ":".join([definition.name, *suffixes, *swept])
        if (duplicate := labels_by_overrides.setdefault(repr(overrides), label)) != label:
            raise ValidationError(
                f"{duplicate} and {label} would be identical runs. A swept flag must have "
                "distinct values, and must not be set again in --agents or after the --."
            )
        yield Variant(label, definition, entry_presets + presets, overrides, options)


def make_variants(entries: Sequence[str], agent_flags: Sequence[str]) -> Iterator[Variant]:
    """Yields each entry of `--agents` with each combination of the swept values.

    A config flag in `agent_flags` applies to the agents that have it, and must affect at least one.
    """
    definitions = {entry: agent_definition.load_agent(entry.split(":")[0]) for entry in entries}
    applicable_flags: dict[str, list[str]] = {entry: [] for entry in definitions}
    for argument in agent_flags:
        fields = {entry: _find_field(agent, argument) for entry, agent in definitions.items()}
        # `parse_arguments` accepts or rejects an argument that is not in any agent's config.
        targets = [entry for entry, field in fields.items() if field] or list(definitions)
        if all(
            fields[entry]
            and any(
                _find_field(definitions[entry], flag) == fields[entry]
                for flag in _get_entry_flags(entry, definitions[entry])
            )
            for entry in targets
        ):
            raise ValidationError(f"{argument} has no effect: {', '.join(targets)} sets that flag.")
        if skipped := [entry for entry in definitions if entry not in targets]:
            print(f"{argument} does not apply to {', '.join(skipped)}.", file=sys.stderr)
        for entry in targets:
            applicable_flags[entry].append(argument)
    for entry, definition in definitions.items():
        yield from _expand_entry(entry, definition, applicable_flags[entry])
