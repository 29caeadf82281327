"""The configs of epsilon-greedy agents and of replay agents. Defaults are DQN Zoo's for `dqn`."""

import dataclasses
import math
from typing import Any

import jax
import optax

from dqn_zoo_lite import parts
from dqn_zoo_lite.common.fields import setting
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.parts.networks import encoders

_IF_NATURE = (lambda c: c.torso_name == "nature", "--torso=nature")
_IF_EPSILON_DECAYS = (
    lambda c: c.exploration_epsilon_begin_value != c.exploration_epsilon_end_value,
    "different begin and end values of the exploration epsilon",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedyConfig(Config):
    """Adds the schedules of the exploration epsilon and of the learning rate."""

    final_learning_rate_fraction: float = setting(
        1.0,
        "Fraction of the learning rate left at the end of the run, after a linear decay.",
        at_least=0,
        at_most=1,
        topic="optimizer",
    )
    exploration_epsilon_begin_value: float = setting(
        1.0,
        "Exploration epsilon until learning starts.",
        at_least=0,
        at_most=1,
        topic="exploration",
    )
    exploration_epsilon_end_value: float = setting(
        0.1, "Exploration epsilon after the decay.", at_least=0, at_most=1, topic="exploration"
    )
    exploration_epsilon_decay_frame_fraction: float = setting(
        0.02,
        "Epsilon decay duration, as a fraction of the run's frames.",
        at_least=0,
        topic="exploration",
        applies_if=(
            lambda c: not c.exploration_epsilon_decay_frames and _IF_EPSILON_DECAYS[0](c),
            f"--exploration_epsilon_decay_frames=0, and {_IF_EPSILON_DECAYS[1]}",
        ),
    )
    exploration_epsilon_decay_frames: int = setting(
        0,
        "Epsilon decay duration, in frames; 0 to use the fraction.",
        at_least=0,
        topic="exploration",
        applies_if=_IF_EPSILON_DECAYS,
    )

    @property
    def warm_up_frames(self) -> int:
        """Frames before learning starts."""
        return 0

    @property
    def epsilon_decay_frames(self) -> int:
        fraction = self.exploration_epsilon_decay_frame_fraction
        return self.exploration_epsilon_decay_frames or round(fraction * self.total_frames)

    def count_gradient_steps(self) -> int:
        """In the whole run; the length of the learning rate's decay."""
        raise NotImplementedError

    def make_learning_rate_schedule(self) -> optax.ScalarOrSchedule:
        if self.final_learning_rate_fraction == 1:
            return self.learning_rate
        final_rate = self.final_learning_rate_fraction * self.learning_rate
        step_count = max(1, self.count_gradient_steps())
        return optax.linear_schedule(self.learning_rate, final_rate, step_count)

    def make_epsilon_schedule(self) -> parts.LinearSchedule:
        return parts.LinearSchedule(
            self.exploration_epsilon_begin_value,
            self.exploration_epsilon_end_value,
            self.warm_up_frames,
            self.warm_up_frames + self.epsilon_decay_frames,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(EpsilonGreedyConfig):
    """Adds a replay buffer and a target network."""

    replay_capacity: int = setting(
        1_000_000,
        "Replay buffer capacity, in agent steps.",
        at_least=1,
        at_most=2**30,
        topic="replay",
    )
    min_replay_capacity_fraction: float = setting(
        0.05,
        "Fraction of the replay buffer that fills before learning starts.",
        at_least=0,
        at_most=1,
        topic="replay",
    )
    batch_size: int = setting(
        32, "Batch size: transitions per update.", at_least=1, at_most=2**16, topic="replay"
    )
    n_steps: int = setting(1, "n-step return length, in agent steps.", at_least=1, topic="replay")
    learn_period: int = setting(
        16,
        "Update period, in frames. On Atari, 16 is a replay ratio of 0.25 updates per step.",
        at_least=1,
        topic="replay",
    )
    updates_per_period: int = setting(
        1, "Updates in each --learn_period.", at_least=1, at_most=1024, topic="replay"
    )
    augmentation: bool = setting(
        False, "Random shifts and intensity changes of sampled states, as in DrQ.", topic="replay"
    )
    target_network_update_period: int = setting(
        40_000,
        "Target network update period, in frames.",
        at_least=1,
        topic="network",
        applies_if=(lambda c: not c.target_ema_rate, "--target_ema_rate=0"),
    )
    target_ema_rate: float = setting(
        0.0,
        "Polyak averaging rate (tau) of the target network per update; 0 for periodic copies.",
        at_least=0,
        at_most=1,
        topic="network",
    )
    torso_name: str = setting(
        "nature",
        "The torso for images: DQN's convolutions, or IMPALA's residual network.",
        flag_name="torso",
        choices=("nature", "impala"),
        topic="network",
    )
    impala_channels: tuple[int, ...] = setting(
        (16, 32, 32),
        "Channels of each stage of the IMPALA torso.",
        at_least=1,
        topic="network",
        applies_if=(lambda c: c.torso_name == "impala", "--torso=impala"),
    )
    conv_filters: tuple[int, ...] = setting(Config.conv_filters, applies_if=_IF_NATURE)
    conv_sizes: tuple[int, ...] = setting(Config.conv_sizes, applies_if=_IF_NATURE)
    conv_strides: tuple[int, ...] = setting(Config.conv_strides, applies_if=_IF_NATURE)
    optimizer: str = setting(
        Config.optimizer, choices=("centered_rmsprop", "rmsprop", "adam", "adamw")
    )
    weight_decay: float = setting(
        0.0,
        "Decoupled weight decay of every parameter but the biases.",
        at_least=0,
        topic="optimizer",
        applies_if=(lambda c: c.optimizer == "adamw", "--optimizer=adamw"),
    )

    @property
    def min_replay_size(self) -> int:
        return math.ceil(round(self.min_replay_capacity_fraction * self.replay_capacity, 6))

    @property
    def warm_up_frames(self) -> int:
        return self.min_replay_size * self.num_action_repeats

    def count_gradient_steps(self) -> int:
        period_count = (self.total_frames - self.warm_up_frames) // self.learn_period
        return period_count * self.updates_per_period

    def make_optimizer(self) -> optax.GradientTransformation:
        return parts.make_optimizer(
            self.optimizer,
            self.make_learning_rate_schedule(),
            self.optimizer_epsilon,
            self.max_global_grad_norm,
            self.weight_decay,
        )

    @property
    def has_default_torso(self) -> bool:
        return type(self).torso is ReplayConfig.torso and self.torso_name == "nature"

    def torso(self, states: Any) -> jax.Array:
        if self.torso_name == "nature":
            return super().torso(states)
        return encoders.flatten_features(self.encode_states(states))

    def encode_states(
        self, states: Any, padding: str = "VALID", **impala_options: Any
    ) -> jax.Array:
        """The torso's features as [B, H, W, C]. For states other than images, H and W are 1.

        Args:
          states: what the network receives.
          padding: of the `nature` torso's convolutions.
          **impala_options: keywords of `parts.apply_impala`.
        """
        if self.torso_name == "impala":
            if not self.is_image_batch(states):
                raise ValidationError("--torso=impala requires observations that are one image.")
            images = self.scale_images(states)
            return encoders.apply_impala(images, self.impala_channels, **impala_options)
        if not self.is_image_batch(states):
            return Config.torso(self, states)[:, None, None]
        images = self.scale_images(states)
        return encoders.apply_convolutions(images, self.convolutions, padding)


def replay_agent(
    config: ReplayConfig, network: parts.Network, loss: parts.Loss, **changes: Any
) -> parts.Agent:
    """An epsilon-greedy agent with uniform replay and a target network, apart from `changes`."""
    target_period = parts.Period(config.target_network_update_period)
    agent = parts.Agent(
        network=network,
        loss=loss,
        optimizer=config.make_optimizer(),
        sampler=parts.UniformSampler(batch_size=config.batch_size),
        n_steps=config.n_steps,
        replay_capacity=config.replay_capacity,
        min_replay_size=max(1, config.min_replay_size),
        learn_period=parts.Period(config.learn_period),
        updates_per_period=config.updates_per_period,
        target_period=None if config.target_ema_rate else target_period,
        target_ema_rate=config.target_ema_rate,
        epsilon=config.make_epsilon_schedule(),
        transform_batch=parts.augment_transitions if config.augmentation else None,
    )
    return agent._replace(**changes)
