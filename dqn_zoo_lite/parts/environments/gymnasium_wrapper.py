"""Gymnasium environments as `dm_env` environments."""

import functools
import importlib
import importlib.metadata
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.environments.observations import OBSERVATION_VERSION

# Packages that register their environments on import, by the prefix of those ids.
_MODULES_BY_PREFIX = {"MiniGrid": "minigrid", "BabyAI": "minigrid"}


def _import_gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValidationError('gym: environments need the extra: pip install ".[gym]"') from None
    return gymnasium


def _find_plugins(environment_id: str) -> importlib.metadata.EntryPoints:
    """The registration functions of the id's namespace, which Gymnasium 1.0 no longer calls."""
    return importlib.metadata.entry_points(
        group="gymnasium.envs", name=environment_id.split("/")[0]
    )


def requires_import(name: str) -> bool:
    """Whether making the environment `[module:]id` would first import a module to register it."""
    if ":" in name:
        return True
    is_known = name.split("-")[0] in _MODULES_BY_PREFIX or bool(_find_plugins(name))
    return is_known and name not in _import_gymnasium().registry


def _make_gymnasium_environment(name: str, kwargs: Mapping[str, Any]) -> Any:
    gymnasium = _import_gymnasium()
    module, _, environment_id = name.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        if environment_id not in gymnasium.registry:
            if known_module := _MODULES_BY_PREFIX.get(environment_id.split("-")[0]):
                importlib.import_module(known_module)
            for plugin in _find_plugins(environment_id):
                plugin.load()()
        return gymnasium.make(environment_id, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        raise ValidationError(
            f"Gymnasium cannot make {name!r}: {error} To import the module that registers it, use "
            f"gym:<module>:{environment_id}."
        ) from None
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise ValidationError(f"Gymnasium cannot make {name!r}: {error}") from None
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not kwargs:
            raise
        raise ValidationError(f"{name} rejects the arguments {dict(kwargs)}: {error!r}") from None


class GymEnvironment(dm_env.Environment):
    """A Gymnasium environment with discrete actions.

    Dict and Tuple observations keep their structure, and discrete entries become one-hot vectors.
    A time limit ends the episode and keeps the discount.

    Args:
      name: a Gymnasium id, or `module:id` to import the module that registers it.
      seed: of the first episode. Later episodes continue its random stream.
      kwargs: for `gymnasium.make`.
      observation_version: 1 flattens every space but a Box to one vector, as release 0.1.0 did.
    """

    def __init__(
        self,
        name: str,
        seed: int = 0,
        kwargs: Mapping[str, Any] | None = None,
        observation_version: int = OBSERVATION_VERSION,
    ) -> None:
        self._environment = _make_gymnasium_environment(name, kwargs or {})
        self._spaces = _import_gymnasium().spaces
        self._actions: Any = self._environment.action_space
        if not isinstance(self._actions, self._spaces.Discrete):
            space_type = "continuous" if isinstance(self._actions, self._spaces.Box) else "compound"
            raise ValidationError(
                f"{name} has a {space_type} action space, {self._actions}. These agents require a "
                "Discrete space."
            )
        self._observation_version = observation_version
        self._observation_spec, self._convert_observation = self._convert_space(
            self._environment.observation_space
        )
        self._seed: int | None = seed
        self.metadata = self._environment.metadata

    def _convert_space(self, space: Any) -> tuple[Any, Any]:
        """Returns the spec of a space, and the function that converts its values to match."""
        spaces = self._spaces
        if isinstance(space, spaces.Box):
            return specs.Array(space.shape, space.dtype), np.asarray
        is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.OneOf)
        if is_categorical or self._observation_version == 1:
            flat_space = spaces.flatten_space(space)
            dtype = flat_space.dtype if self._observation_version == 1 else np.dtype(np.float32)
            flatten = functools.partial(spaces.flatten, space)
            return specs.Array(flat_space.shape, dtype), lambda x: flatten(x).astype(dtype)
        if isinstance(space, spaces.MultiBinary):
            return specs.Array(space.shape, bool), functools.partial(np.asarray, dtype=bool)
        if isinstance(space, spaces.Dict):
            items = {key: self._convert_space(subspace) for key, subspace in space.items()}
            return (
                {key: spec for key, (spec, _) in items.items()},
                lambda x: {key: convert(x[key]) for key, (_, convert) in items.items()},
            )
        if isinstance(space, spaces.Tuple):
            entry_specs, converters = zip(*map(self._convert_space, space), strict=True)
            return entry_specs, lambda x: tuple(f(v) for f, v in zip(converters, x, strict=True))
        if isinstance(space, spaces.Sequence | spaces.Graph):
            raise ValidationError(
                f"The observation space {space} has no fixed size. Pad it to a Box."
            )
        return specs.Array((), object), lambda x: x

    def reset(self) -> dm_env.TimeStep:
        observation, _ = self._environment.reset(seed=self._seed)
        self._seed = None  # Seeding again would make every episode start identically.
        return dm_env.restart(self._convert_observation(observation))

    def step(self, action: int) -> dm_env.TimeStep:
        result = self._environment.step(int(self._actions.start + action))
        observation, reward, terminated, truncated, _ = result
        step_type = dm_env.StepType.LAST if terminated or truncated else dm_env.StepType.MID
        discount = 0.0 if terminated else 1.0
        return dm_env.TimeStep(
            step_type, float(reward), discount, self._convert_observation(observation)
        )

    def render(self) -> np.ndarray:
        """[rows, columns, 3] uint8. Requires `render_mode="rgb_array"` in `kwargs`."""
        screen = np.asarray(self._environment.render())
        is_unit_range = screen.dtype.kind == "f" and screen.max() <= 1  # As MinAtar's is.
        return np.rint(screen * 255 if is_unit_range else screen).astype(np.uint8)

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(int(self._actions.n), name="action")

    def close(self) -> None:
        self._environment.close()
