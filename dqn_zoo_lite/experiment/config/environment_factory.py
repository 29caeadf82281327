"""From a resolved config to an `EnvironmentFactory`."""

import contextlib
import functools
import json
from typing import Any

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.parts.environments import (
    atari,
    atari_preprocessing,
    catch,
    dm_env_wrapper,
    gymnasium_wrapper,
)
from dqn_zoo_lite.parts.environments.names import is_atari
from dqn_zoo_lite.parts.environments.types import EnvironmentFactory, Spec


def get_emulator_options(config: Any) -> dict[str, Any]:
    """The keyword arguments of `atari.load_emulator`."""
    return {name: getattr(config, name) for name in ("rom_path", "game_mode", "game_difficulty")}


def get_atari_options(config: Config) -> dict[str, Any]:
    """The keyword arguments of `atari.Atari`."""
    return {
        "min_noop_steps": config.min_noop_steps,
        "max_noop_steps": config.max_noop_steps,
        "num_action_repeats": config.num_action_repeats,
        "max_frames_per_episode": config.max_frames_per_episode,
        "sticky_action_probability": config.sticky_action_probability,
        "terminal_on_life_loss": config.terminal_on_life_loss,
        "full_action_space": config.full_action_space,
        "height": config.environment_height,
        "width": config.environment_width,
    }


def make_environment_factory(
    config: Config,
    custom: dm_env_wrapper.EnvironmentConstructor | None = None,
    render: bool = False,
) -> EnvironmentFactory:
    """Validates the environment of a resolved config, and returns its factory.

    Args:
      config: names the environment and gives its options.
      custom: constructs an environment named `custom:<name>`.
      render: whether the environments must support `render()`.
    """
    name = config.environment_name
    if name.startswith("custom:") != (custom is not None):
        raise ValidationError(
            "A custom environment requires both a name like 'custom:maze' and make_environment, "
            f"which only Python calls can pass; the name is {name!r}."
        )
    return _make_atari_factory(config) if is_atari(name) else _make_factory(config, custom, render)


def _make_atari_factory(config: Config) -> EnvironmentFactory:
    game, options = (
        config.environment_name,
        get_emulator_options(config) | get_atari_options(config),
    )
    rom_md5 = atari.compute_rom_md5(game, config.rom_path)
    num_actions, screen_shape = _inspect_game(game, rom_md5, **options)
    return EnvironmentFactory(
        functools.partial(atari.make_atari, game, **options),
        Spec(num_actions, (config.environment_height, config.environment_width), "uint8"),
        config.num_action_repeats,
        config.max_frames_per_episode,
        screen_shape,
        rom_md5,
        atari.FRAMES_PER_SECOND,
    )


@functools.cache
def _inspect_game(game: str, rom_md5: str, **options: Any) -> tuple[int, tuple[int, int]]:
    """Returns the number of actions and the screen's shape. `rom_md5` is only a cache key."""
    environment = atari.make_atari(game, **options)
    _, rows, columns = environment.screens.shape
    return len(environment.action_codes), (rows, columns)


def _make_factory(config: Config, make_inner: Any, render: bool) -> EnvironmentFactory:
    name, repeats = config.environment_name, config.num_action_repeats
    time_limit, version = config.max_frames_per_episode, config.observation_version
    if config.sticky_action_probability or config.full_action_space:
        raise ValidationError(
            "--preset=sticky, --sticky_action_probability and --full_action_space require an "
            f"Atari game, not {name}."
        )
    if name.startswith("gym:"):
        kwargs = json.loads(config.environment_kwargs or "{}")
        make_inner = functools.partial(
            gymnasium_wrapper.GymEnvironment,
            name.removeprefix("gym:"),
            kwargs=kwargs | {"render_mode": "rgb_array"} if render else kwargs,
            observation_version=version,
        )
    make_environment = functools.partial(
        dm_env_wrapper.DmEnvWrapper,
        make_inner or catch.Catch,
        num_action_repeats=repeats,
        max_frames_per_episode=time_limit,
        observation_version=version,
    )
    with contextlib.closing(make_environment(0)) as environment:
        factory = EnvironmentFactory(make_environment, environment.make_spec(), repeats, time_limit)
    metadata = getattr(environment.inner, "metadata", {})
    if render and "rgb_array" not in metadata.get("render_modes", ["rgb_array"]):
        raise ValidationError(f"{name} has no render_mode='rgb_array', which a video requires.")
    return factory._replace(
        frames_per_second=metadata.get("render_fps") or factory.frames_per_second,
        messages=tuple(environment.encoder.messages),
    )


def describe_environment(name: str, factory: EnvironmentFactory) -> dict[str, Any]:
    """The `environment` entry of `config.json`."""
    description = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in factory.spec._asdict().items()
        if value is not None
    }
    if is_atari(name):
        description |= {
            "rom_md5": factory.rom_md5,
            "preprocessing": atari_preprocessing.DESCRIPTION,
        }
    return description


def restore_spec(description: dict[str, Any]) -> Spec:
    """The `Spec` in a result of `describe_environment`."""
    values = map(description.get, Spec._fields)
    return Spec._make(tuple(value) if isinstance(value, list) else value for value in values)
