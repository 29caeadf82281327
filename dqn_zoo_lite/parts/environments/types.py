"""The data that environments pass to agents. Worker processes import this, so it avoids JAX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np

# Plain integers, which compare with arrays faster than the enumeration does.
FIRST, MID, LAST = map(int, dm_env.StepType)
IDLE = -1  # As an action: do not step this environment.


class Spec(NamedTuple):
    """The properties of an environment that determine a network's shapes."""

    num_actions: int
    frame_shape: tuple[int, ...]
    frame_dtype: str
    image_shape: tuple[int, ...] | None = None  # Set if a frame packs an image and a vector.


class EnvironmentFactory(NamedTuple):
    """A picklable constructor of environments, and the properties that they share.

    Attributes:
      make_environment: from a seed to an `Atari` or a `DmEnvWrapper`.
      spec: the actions and observations.
      num_action_repeats: frames per step.
      max_frames_per_episode: the time limit, or 0 for none.
      screen_shape: the emulator's (rows, columns), or None outside Atari.
      rom_md5: the hash of the Atari ROM.
      frames_per_second: the environment's real-time speed.
      messages: lines for the user about the encoding of observations.
    """

    make_environment: Callable[[int], Any]
    spec: Spec
    num_action_repeats: int
    max_frames_per_episode: int
    screen_shape: tuple[int, int] | None = None
    rom_md5: str | None = None
    frames_per_second: float = 60
    messages: tuple[str, ...] = ()

    @property
    def is_atari(self) -> bool:
        return self.screen_shape is not None


class TimeSteps(NamedTuple):
    """One `dm_env.TimeStep` for each environment, and the action that led to it."""

    step_type: Any  # [E] int32
    action: Any  # [E] int32, undefined on an episode's first step
    reward: Any  # [E] float32, 0 on an episode's first step
    discount: Any  # [E] float32
    frame: Any  # [E, *frame_shape]


class RecordLayout(NamedTuple):
    """The bytes of one environment's step, as workers write them and the device receives them.

    Attributes:
      spec: the actions and observations.
      screen_shape: if set, a record holds two raw Atari `screens` and their `palette` in place
        of `frame`, and the device preprocesses them.
    """

    spec: Spec
    screen_shape: tuple[int, int] | None = None

    def make_dtype(self, extra_fields: Sequence[tuple[Any, ...]] = ()) -> np.dtype:
        """The structured dtype. `extra_fields` carry other inputs in the same transfer."""
        scalars = [("step_type", "i4"), ("action", "i4"), ("reward", "f4"), ("discount", "f4")]
        observation: list[Any] = [("frame", self.spec.frame_dtype, self.spec.frame_shape)]
        if self.screen_shape:
            observation = [("palette", "i4"), ("screens", "u1", (2, *self.screen_shape))]
        return np.dtype([*scalars, *extra_fields, *observation], align=True)
