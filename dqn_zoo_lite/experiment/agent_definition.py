"""An agent's module, read as a value: its name, `Config`, `PRESETS` and `build`."""

import dataclasses
import importlib
import importlib.util
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import dqn_zoo_lite
from dqn_zoo_lite.common import flags
from dqn_zoo_lite.common.fields import Derived, get_field_specs, rename_to_attributes
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.config.presets import FAST, STICKY, Preset
from dqn_zoo_lite.experiment.config.replay_config import ReplayConfig
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments.types import Spec

PACKAGE_DIRECTORY = Path(dqn_zoo_lite.__file__).resolve().parent


def serialize_config(config: Any) -> dict[str, Any]:
    """Returns a resolved config as `config.json` has it: by flag name, with lists for tuples."""
    cls: type = type(config)
    values = {spec.name: getattr(config, spec.attribute_name) for spec in get_field_specs(cls)}
    return json.loads(json.dumps(values))


class AgentDefinition:
    """An agent's module. It is built in, or a user's file."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.path, self.name, self.built_in = None, module.__name__, False
        if file := getattr(module, "__file__", None):
            self.path = path = Path(file).resolve()
            self.name = path.parent.name if path.stem == "run_experiment" else path.stem
            self.built_in = path.is_relative_to(PACKAGE_DIRECTORY)
        origin = self.path or self.name
        for required in ("Config", "build"):
            if not callable(getattr(module, required, None)):
                raise ValidationError(f"{origin} is not an agent: it does not define {required}.")
        self.config_class, self.build = module.Config, module.build
        if not isinstance(module.Config, type) or Config not in module.Config.__mro__:
            raise ValidationError(f"Config in {origin} must be a subclass of experiment.Config.")
        self.presets: dict[str, Preset] = dict(getattr(module, "PRESETS", {}))
        self.presets.setdefault("sticky", STICKY)
        if issubclass(self.config_class, ReplayConfig):
            self.presets.setdefault("fast", FAST)
        if "__dataclass_fields__" not in vars(self.config_class):
            # Python would otherwise ignore the defaults that the class changes, silently.
            raise ValidationError(
                f"Config in {origin} needs @dataclasses.dataclass(frozen=True, kw_only=True)."
            )
        get_field_specs(self.config_class)  # Rejects a default that `dataclasses` would ignore.

    def build_agent(self, config: Any, spec: Spec) -> Agent:
        return self.build(config, spec)._replace(compute_dtype=config.compute_dtype)

    def restore_config(self, stored_values: Mapping[str, Any]) -> Any:
        """Returns the resolved config of a stored run, whose release may have had other fields."""
        values = {
            spec.name: value
            for spec in get_field_specs(self.config_class)
            if (value := stored_values.get(spec.name, spec.value_if_absent))
            is not dataclasses.MISSING
        }
        return self.make_config((), values).resolve_defaults()

    def get_preset_values(self, presets: Sequence[str]) -> dict[str, Any]:
        """Returns the values that `presets` set, applied in order, by attribute name."""
        values: dict[str, Any] = {}
        for name in presets:
            if name not in self.presets:
                known = ", ".join(self.presets) or "none"
                raise ValidationError(
                    f"{self.name} has no preset {name!r}. Its presets are: {known}."
                )
            values |= rename_to_attributes(self.config_class, self.presets[name].settings)
        return values

    def make_config(self, presets: Sequence[str], overrides: Mapping[str, Any]) -> Any:
        """Applies the defaults, then each preset in order, then `overrides`."""
        specs = get_field_specs(self.config_class)
        values = self.get_preset_values(presets)
        values |= rename_to_attributes(self.config_class, overrides)
        if unknown := values.keys() - {spec.attribute_name for spec in specs}:
            suggestion = flags.suggest_flag(min(unknown), [spec.name for spec in specs])
            raise ValidationError(f"{self.name} has no setting {min(unknown)!r}. {suggestion}")
        return self.config_class(**values)

    def get_overrides(self, presets: Sequence[str], config: Any) -> dict[str, Any]:
        """Returns the values that differ from the defaults under `presets`, by flag name."""
        resolved, preset_values = config.resolve_defaults(), self.get_preset_values(presets)
        values, overrides = serialize_config(resolved), {}
        for spec in get_field_specs(self.config_class):
            default = preset_values.get(spec.attribute_name, spec.default)
            default = default.compute(resolved) if isinstance(default, Derived) else default
            default = list(default) if isinstance(default, tuple) else default
            if values[spec.name] != default and spec.name not in ("environment_name", "seed"):
                overrides[spec.name] = values[spec.name]
        return overrides

    def check_overrides_apply(self, presets: Sequence[str], config: Any) -> None:
        """Rejects a non-default value of a field whose `applies_if` is false of `config`."""
        config, overrides = config.resolve_defaults(), self.get_overrides(presets, config)
        non_default_names = overrides.keys() & self.get_overrides((), config).keys()
        for spec in get_field_specs(self.config_class):
            for predicate, description in spec.conditions:
                if spec.name in non_default_names and not predicate(config):
                    flag = flags.format_flag(spec.name, overrides[spec.name])
                    raise ValidationError(f"{flag} has no effect: it requires {description}.")


BUILT_IN_AGENTS = tuple(
    sorted(path.parent.name for path in PACKAGE_DIRECTORY.glob("*/run_experiment.py"))
)


def define_agent(
    config_class: type, build: Callable[..., Agent], name: str = "custom"
) -> ModuleType:
    """Returns an agent's module for objects that have no file, such as those of a notebook.

    Args:
      config_class: the agent's `Config`. The agent has the `PRESETS` of the module that defines it,
        or else those of its nearest base class.
      build: the agent's `build(config, spec)`.
      name: of the agent in `config.json`, in reports and in the default run directory.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ValidationError(f"An agent's name must be a Python identifier, not {name!r}.")
    modules = (sys.modules.get(base.__module__) for base in config_class.__mro__)
    presets: Any = next(filter(None, (getattr(base, "PRESETS", None) for base in modules)), {})
    module = ModuleType(name)
    vars(module).update(Config=config_class, build=build, PRESETS=presets)
    return module


def load_agent(name: str) -> AgentDefinition:
    """Imports one of `BUILT_IN_AGENTS`, or executes the user's `.py` file at the path `name`."""
    if name in BUILT_IN_AGENTS:
        return AgentDefinition(importlib.import_module(f"dqn_zoo_lite.{name}.run_experiment"))
    if not name.endswith(".py"):
        raise ValidationError(
            f"Unknown agent {name!r}. Pass a .py file or one of: {', '.join(BUILT_IN_AGENTS)}."
        )
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise ValidationError(f"There is no file {name}.")
    # As when Python runs the file itself, it can import the modules beside it.
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"_user_agent_{len(sys.modules)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return AgentDefinition(module)
