"""Gives any `dm_env.Environment` the interface that training and evaluation use."""

from collections.abc import Callable
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.environments import observations
from dqn_zoo_lite.parts.environments.types import FIRST, LAST, MID, Spec

EnvironmentConstructor = Callable[[int], dm_env.Environment]  # From a seed.


class DmEnvWrapper:
    """Adds what `Atari` has: action repeats, a time limit, `restart` and `advance`.

    A frame is one step of the inner environment. If that has `save_state()`, returning JSON
    data, and `restore_state(state)`, a run resumes in the middle of its episodes.
    """

    def __init__(
        self,
        make_environment: EnvironmentConstructor,
        seed: int,
        num_action_repeats: int = 1,
        max_frames_per_episode: int = 0,
        observation_version: int = observations.OBSERVATION_VERSION,
    ) -> None:
        self._make_environment = make_environment
        self._num_action_repeats = num_action_repeats
        self._max_frames = max_frames_per_episode
        self._create_inner(seed)
        entry_specs = dict(observations.iterate_entries(self.inner.observation_spec()))
        self.encoder = observations.ObservationEncoder(entry_specs, observation_version)

    def _create_inner(self, seed: int) -> None:
        self.inner: Any = self._make_environment(seed % 2**31)  # The limit of many libraries.
        self._frame_count, self._needs_reset = 0, True

    def restart(self, seed: int) -> None:
        self.close()
        self._create_inner(seed)

    def advance(self, action: int) -> tuple[int, float, float]:
        """Steps, or resets after an episode's end. Returns the step type, reward and discount."""
        if self._needs_reset:
            self._frame_count, self._needs_reset = 0, False
            self._timestep = self.inner.reset()
            return FIRST, 0.0, 0.0
        reward, discount = 0.0, 1.0
        for _ in range(self._num_action_repeats):
            self._timestep = timestep = self.inner.step(action)
            reward += float(timestep.reward)
            discount *= float(timestep.discount)
            self._frame_count += 1
            self._needs_reset = timestep.last() or self._frame_count == self._max_frames
            if self._needs_reset:
                break
        return LAST if self._needs_reset else MID, reward, discount

    def compute_frame(self) -> np.ndarray:
        """The last step's observation."""
        return self.encoder(self._timestep.observation)

    def render(self) -> np.ndarray:
        if not hasattr(self.inner, "render"):
            raise ValidationError(
                "This environment has no render() method, which a video requires."
            )
        return self.inner.render()

    def save_state(self) -> dict[str, Any] | None:
        if not hasattr(self.inner, "save_state"):
            return None
        inner_state = self.inner.save_state()
        return {"frames": self._frame_count, "over": self._needs_reset, "inner": inner_state}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._frame_count, self._needs_reset = state["frames"], state["over"]
        self.inner.restore_state(state["inner"])

    def make_spec(self) -> Spec:
        spec = self.inner.action_spec()
        is_index = (
            isinstance(spec, specs.BoundedArray)
            and np.issubdtype(spec.dtype, np.integer)
            and spec.shape == ()
            and spec.minimum == 0
        )
        if not is_index:
            raise ValidationError(
                f"The action spec is {spec}. These agents require a DiscreteArray: continuous "
                "actions are unsupported."
            )
        return self.encoder.make_spec(int(spec.maximum) + 1)

    def close(self) -> None:
        self.inner.close()
