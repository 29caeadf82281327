"""The config fields that all agents share. Defaults are those of DQN Zoo's `dqn`."""

import dataclasses
import json
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from dqn_zoo_lite import parts
from dqn_zoo_lite.common.fields import ValidatedDataclass, derived, setting
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.environments import observations
from dqn_zoo_lite.parts.environments.names import is_atari
from dqn_zoo_lite.parts.environments.random_policy import RandomPolicyExtremes
from dqn_zoo_lite.parts.networks import torsos

_NO_CLIPPING = float(np.finfo(np.float32).max)
_SMALL_IMAGE_CONVOLUTIONS = {"conv_sizes": (4, 3, 3), "conv_strides": (2, 2, 1)}
# MinAtar's network (Young and Tian 2019, arXiv 1903.03176).
_GRID_CONVOLUTIONS = {"conv_filters": (16,), "conv_sizes": (3,), "conv_strides": (1,)}
_ON_ATARI = (lambda c: is_atari(c.environment_name), "an Atari game")


def _derive_from_environment_name(atari_value: Any, other_value: Any, description: str) -> Any:
    return derived(
        lambda c: atari_value if is_atari(c.environment_name) else other_value, description
    )


_FOUR_ON_ATARI = _derive_from_environment_name(4, 1, "4 on Atari, else 1")


def _declare_atari_setting(default: Any, help: str, **constraints: Any) -> Any:
    return setting(default, help, topic="environment", applies_if=_ON_ATARI, **constraints)


def _normalize_kwargs(kwargs: Any) -> str:
    """One spelling of a JSON object or a dictionary, so that equal values denote the same run."""
    try:
        values = json.loads(kwargs or "{}") if isinstance(kwargs, str) else kwargs
        if not isinstance(values, dict):
            raise TypeError(f"it is a {type(values).__name__}")
        return json.dumps(values, sort_keys=True) if values else ""
    except (TypeError, ValueError) as error:
        raise ValidationError(
            f"""--environment_kwargs must be a JSON object such as '{{"size": 5}}', not """
            f"{kwargs!r}: {error}."
        ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ValidatedDataclass):
    """The fields of every agent. Each affects a run's results."""

    environment_name: str = setting(
        "pong", "An Atari game, catch, gym:<id> or gym:<module>:<id>.", topic="environment"
    )
    environment_kwargs: str = setting(
        "",
        "Keyword arguments of gymnasium.make, as a JSON object.",
        topic="environment",
        applies_if=(lambda c: c.environment_name.startswith("gym:"), "a gym: environment"),
    )
    environment_height: int = _declare_atari_setting(
        84, "Height of an Atari frame, in pixels.", at_least=20
    )
    environment_width: int = _declare_atari_setting(
        84, "Width of an Atari frame, in pixels.", at_least=20
    )
    num_action_repeats: int = setting(
        _FOUR_ON_ATARI, "Action repeat: frames per agent step.", at_least=1, topic="environment"
    )
    num_stacked_frames: int = setting(
        _FOUR_ON_ATARI, "Frame stack size: observations per state.", at_least=1, topic="environment"
    )
    max_frames_per_episode: int = setting(
        108_000, "Episode time limit, in frames; 0 for none.", at_least=0, topic="environment"
    )
    sticky_action_probability: float = _declare_atari_setting(
        0.0, "Probability per frame that Atari repeats the previous action.", at_least=0, at_most=1
    )
    terminal_on_life_loss: bool = _declare_atari_setting(
        True,
        "A lost Atari life zeroes the discount. It never ends the episode.",
        value_if_absent=True,
    )
    max_noop_steps: int = _declare_atari_setting(
        30, "Maximum no-op frames at the start of an Atari episode.", at_least=0, value_if_absent=30
    )
    min_noop_steps: int = _declare_atari_setting(
        derived(lambda c: min(1, c.max_noop_steps), "1, or 0 with --max_noop_steps=0"),
        "Minimum no-op frames at the start of an Atari episode.",
        at_least=0,
    )
    full_action_space: bool = _declare_atari_setting(
        False, "Use all 18 Atari actions instead of the game's minimal set."
    )
    game_mode: int | None = _declare_atari_setting(None, "ALE game mode, if not the default one.")
    game_difficulty: int | None = _declare_atari_setting(
        None, "ALE difficulty, if not the default one."
    )
    rom_path: str = _declare_atari_setting("", "A ROM of the game to load instead of ale-py's.")
    num_envs: int = setting(
        1,
        "Parallel training environments. Updates per frame do not depend on it.",
        at_least=1,
        at_most=4096,
        topic="environment",
    )
    max_abs_reward: float = setting(
        _derive_from_environment_name(1.0, _NO_CLIPPING, "1 on Atari, else no clipping"),
        "Reward clipping bound for learning. Scores are never clipped.",
        above=0,
        topic="environment",
    )
    additional_discount: float = setting(
        0.99, "Discount factor (gamma) per agent step.", at_least=0, at_most=1, topic="environment"
    )

    seed: int = setting(1, "Seed of all randomness in the run.", at_least=0, topic="runtime")
    num_iterations: int = setting(
        200, "Number of iterations, each a row of results.csv.", at_least=0, topic="runtime"
    )
    num_train_frames: int = setting(
        1_000_000, "Training frames per iteration.", at_least=0, topic="runtime"
    )

    num_eval_frames: int = setting(
        500_000,
        "Budget in frames for starting evaluation episodes after each iteration; 0 for none.",
        at_least=0,
        topic="evaluation",
    )
    num_eval_envs: int = setting(
        16,
        "Maximum simultaneous evaluation episodes.",
        at_least=1,
        at_most=4096,
        topic="evaluation",
    )
    eval_exploration_epsilon: float = setting(
        0.05,
        "Exploration epsilon of the evaluation after each iteration.",
        at_least=0,
        at_most=1,
        topic="evaluation",
    )
    final_eval_epsilon: float = setting(
        0.05,
        "Exploration epsilon of the evaluate command.",
        at_least=0,
        at_most=1,
        topic="evaluation",
    )

    conv_filters: tuple[int, ...] = setting(
        (32, 64, 64),
        "Filters per convolution. Outside Atari, images under 36x36 get smaller convolutions.",
        at_least=1,
        topic="network",
    )
    conv_sizes: tuple[int, ...] = setting(
        (8, 4, 3), "Kernel sizes, in pixels.", at_least=1, topic="network"
    )
    conv_strides: tuple[int, ...] = setting(
        (4, 2, 1), "Kernel strides, in pixels.", at_least=1, topic="network"
    )
    frame_differences: bool = setting(
        False,
        "Give the convolutions each older frame minus the latest. No paper does this.",
        topic="network",
        applies_if=(lambda c: c.num_stacked_frames > 1, "--num_stacked_frames above 1"),
    )
    image_divisor: int = setting(
        255,
        "Divisor of uint8 images. For an image under 20x20, by default the largest value that a "
        "random policy observes.",
        at_least=1,
        value_if_absent=255,
        topic="network",
    )
    observation_version: int = setting(
        observations.OBSERVATION_VERSION,
        "Encoding and scaling of network inputs; 1 is that of release 0.1.0.",
        at_least=1,
        at_most=observations.OBSERVATION_VERSION,
        value_if_absent=1,
        topic="network",
        applies_if=(
            lambda c: c.frame_differences or not is_atari(c.environment_name),
            "--frame_differences or an environment outside Atari",
        ),
    )
    mlp_units: tuple[int, ...] = setting(
        (128,),
        "Units per layer of the torso for observations that are not images.",
        at_least=1,
        topic="network",
        applies_if=(lambda c: not is_atari(c.environment_name), "an environment outside Atari"),
    )
    hidden_units: int = setting(
        512, "Units of the hidden layer after the torso.", at_least=1, topic="network"
    )
    compute_dtype: str = setting(
        "float32",
        "Precision of convolutions and hidden layers. Parameters and optimizer state stay float32.",
        choices=("float32", "bfloat16"),
        topic="network",
    )

    initial_params_dir: str = setting(
        "",
        "A run directory whose last network initializes every layer of the same name and shape.",
        topic="network",
    )

    optimizer: str = setting(
        "centered_rmsprop",
        "The optimizer.",
        choices=("centered_rmsprop", "rmsprop", "adam"),
        topic="optimizer",
    )
    learning_rate: float = setting(2.5e-4, "Learning rate.", at_least=0, topic="optimizer")
    optimizer_epsilon: float = setting(
        0.01 / 32**2,
        "Optimizer epsilon, added inside RMSProp's square root and outside Adam's.",
        above=0,
        topic="optimizer",
    )
    max_global_grad_norm: float = setting(
        0.0,
        "Gradient clipping bound on the global norm; 0 for none.",
        at_least=0,
        topic="optimizer",
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "environment_kwargs", _normalize_kwargs(self.environment_kwargs))
        super().__post_init__()
        if self.rom_path:  # `evaluate` may run in another working directory.
            object.__setattr__(self, "rom_path", os.path.abspath(os.path.expanduser(self.rom_path)))
        lengths = [len(self.conv_filters), len(self.conv_sizes), len(self.conv_strides)]
        if len(set(lengths)) > 1:
            raise ValidationError(
                "conv_filters, conv_sizes and conv_strides must have equal lengths; got "
                "{}, {} and {}.".format(*lengths)
            )

    @property
    def total_frames(self) -> int:
        return self.num_iterations * self.num_train_frames

    @property
    def convolutions(self) -> torsos.Convolutions:
        return list(zip(self.conv_filters, self.conv_sizes, self.conv_strides, strict=True))

    def choose_environment_defaults(
        self, spec: parts.Spec, run_random_policy: Callable[[int], RandomPolicyExtremes]
    ) -> dict[str, Any]:
        """Returns the defaults that depend on an environment outside Atari. Flags override them.

        It is called before derived defaults are resolved.

        Args:
          spec: the environment's.
          run_random_policy: takes a minimum number of steps, which may be 0.
        """
        shape = spec.image_shape or spec.frame_shape
        if self.observation_version == 1 or not observations.is_image_shape(shape):
            return {}
        defaults: dict[str, Any] = {}
        is_grid = min(shape[:2]) < observations.MIN_LARGE_IMAGE_SIDE
        if is_grid and spec.frame_dtype == "uint8" and self.image_divisor == 255:
            # Grids such as MiniGrid's declare 0 to 255 but hold small codes, which 255 would erase.
            defaults["image_divisor"] = int(run_random_policy(0).max_frame_value) or 255
        kernels = (self.conv_sizes, self.conv_strides)
        is_too_small = min(shape[:2]) < torsos.compute_receptive_field(self.convolutions)[0]
        if is_too_small and kernels == (Config.conv_sizes, Config.conv_strides):
            defaults |= _GRID_CONVOLUTIONS if is_grid else _SMALL_IMAGE_CONVOLUTIONS
        return defaults

    @property
    def has_default_torso(self) -> bool:
        return type(self).torso is Config.torso

    def is_image_batch(self, states: jax.Array | torsos.ImageAndVector) -> bool:
        """Whether `states` are stacks of one image, as opposed to vectors or to both."""
        return not isinstance(states, torsos.ImageAndVector) and observations.is_image_shape(
            states.shape[1:-1], self.observation_version
        )

    def scale_images(self, states: jax.Array) -> jax.Array:
        """Stacks of one image as the [B, H, W, C] float32 input of a first convolution."""
        return torsos.scale_images(
            states, self.frame_differences, self.observation_version, self.image_divisor
        )

    def torso(self, states: jax.Array | torsos.ImageAndVector) -> jax.Array:
        return parts.torso(
            states,
            self.convolutions,
            self.mlp_units,
            self.frame_differences,
            self.observation_version,
            self.image_divisor,
        )

    def make_learning_rate_schedule(self) -> optax.ScalarOrSchedule:
        return self.learning_rate

    def make_optimizer(self) -> optax.GradientTransformation:
        return parts.make_optimizer(
            self.optimizer,
            self.make_learning_rate_schedule(),
            self.optimizer_epsilon,
            self.max_global_grad_norm,
        )
