"""Presets that several agents share."""

from collections.abc import Sequence
from typing import Any, Self


class Preset:
    """A named set of defaults. The description is shown when a run that uses it starts.

    Attributes:
      settings: the defaults, by flag name.
      image_settings: replace some of them for an environment outside Atari that has images.
    """

    def __init__(self, description: str, **settings: Any) -> None:
        self.description, self.settings = description, settings
        self.image_settings: dict[str, Any] = settings.pop("image_settings", {})

    def but(self, **changes: Any) -> Self:
        image_settings = {k: v for k, v in self.image_settings.items() if k not in changes}
        settings = self.settings | {"image_settings": image_settings} | changes
        return type(self)(self.description, **settings)


def get_image_settings(presets: Sequence[Preset]) -> dict[str, Any]:
    """The `image_settings` that remain once `presets` are applied in order."""
    values: dict[str, Any] = {}
    for preset in presets:
        values = {name: value for name, value in values.items() if name not in preset.settings}
        values |= preset.image_settings
    return values


SMALL = Preset(
    "For small tasks such as catch and gym:CartPole-v1. These are not the paper's settings.",
    num_iterations=10,
    num_train_frames=10_000,
    num_eval_frames=2_000,
    num_envs=4,
    eval_exploration_epsilon=0.0,
    final_eval_epsilon=0.0,
    mlp_units=(128,),
    hidden_units=64,
    optimizer="adam",
    learning_rate=2e-3,
    final_learning_rate_fraction=0.1,
    optimizer_epsilon=1e-5,
    replay_capacity=50_000,
    min_replay_capacity_fraction=0.02,
    batch_size=32,
    n_steps=5,
    learn_period=4,
    target_network_update_period=400,
    exploration_epsilon_end_value=0.02,
    exploration_epsilon_decay_frames=10_000,
    # On a convolution's many correlated outputs, 2e-3 deactivates most hidden ReLUs permanently.
    # This is the learning rate of MinAtar's DQN (Young and Tian 2019).
    image_settings={"learning_rate": 2.5e-4},
)

FAST = Preset(
    "64 environments, for a GPU or TPU. Updates per frame and all other settings are unchanged.",
    num_envs=64,
    num_eval_envs=64,
)

STICKY = Preset(
    "The Atari protocol of Machado et al. 2018: sticky actions, no life signal and no no-ops.",
    sticky_action_probability=0.25,
    terminal_on_life_loss=False,
    max_noop_steps=0,
)
