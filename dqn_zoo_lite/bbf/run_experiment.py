"""BBF: SPR with a wide residual network, periodic resets, and a horizon that anneals after each.

Bigger, Better, Faster: Schwarzer et al. 2023 (arXiv 2305.19452).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import setting
from dqn_zoo_lite.spr import run_experiment as spr


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(spr.Config):
    reset_period: int = setting(80_000, "Period of network resets, in frames.", at_least=1)
    reset_kept_fraction: float = setting(
        0.5, "Weight of the old encoder and transition model in a reset.", at_least=0, at_most=1
    )
    annealing_updates: int = setting(
        10_000, "Updates after a reset over which n and the discount anneal.", at_least=1
    )
    final_n_steps: int = setting(3, "n-step return length after annealing.", at_least=1)
    initial_discount: float = setting(
        0.97,
        "Discount factor after a reset; it anneals to --additional_discount.",
        above=0,
        at_most=0.9999,
    )
    act_with_target: bool = setting(True, "The target network selects actions.")
    additional_discount: float = 0.997
    torso_name: str = "impala"
    impala_channels: tuple[int, ...] = (64, 128, 128)
    hidden_units: int = 2_048
    shared_hidden_layer: bool = True
    transition_batch_norm: bool = False
    noisy: bool = False
    target_ema_rate: float = 0.005
    optimizer: str = "adamw"
    weight_decay: float = 0.1
    max_global_grad_norm: float = 0.0
    importance_sampling_exponent_begin_value: float = 0.5
    importance_sampling_exponent_end_value: float = 0.5
    uniform_sample_probability: float = 0.0


PRESETS = {
    "small": spr.PRESETS["small"].but(
        torso="nature", reset_period=20_000, annealing_updates=1_000, target_ema_rate=0.02
    ),
    "replay_ratio_8": experiment.Preset(
        "The paper's headline agent: 8 updates per step, and the same updates between resets.",
        updates_per_period=8,
        reset_period=20_000,
    ),
}

_KEPT_MODULE_PREFIXES = ("conv", "mlp", "transition")


def compute_horizon(config: Config, update_count: Any) -> tuple[jax.Array, jax.Array]:
    """n and the discount factor. n and 1 - discount change geometrically."""
    progress = jnp.minimum(update_count / config.annealing_updates, 1.0)

    def interpolate(initial: float, final: float) -> jax.Array:
        return initial * (final / initial) ** progress

    n_steps = jnp.round(interpolate(config.n_steps, config.final_n_steps)).astype(jnp.int32)
    return n_steps, 1 - interpolate(1 - config.initial_discount, 1 - config.additional_discount)


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    if config.final_n_steps > config.n_steps:
        raise ValidationError(
            f"final_n_steps ({config.final_n_steps}) must be at most n_steps ({config.n_steps})."
        )

    def make_batch(source: parts.BatchSource) -> spr.Batch:
        transitions = source.gather_transitions(*compute_horizon(config, source.update_count))
        return spr.Batch(transitions, source.gather_sequences(config.prediction_steps))

    def get_kept_fraction(module: str) -> float:
        return config.reset_kept_fraction if module.startswith(_KEPT_MODULE_PREFIXES) else 0.0

    # A reset is skipped unless more than a full period remains to recover from it.
    end_frame = config.total_frames - config.reset_period
    reset = parts.PeriodicUpdate(
        parts.Period(config.reset_period), parts.make_reset(get_kept_fraction), end_frame
    )
    return spr.build(config, spec)._replace(
        initializer="xavier_uniform",
        make_batch=make_batch,
        act_with_target=config.act_with_target,
        periodic_updates=(reset,),
    )


if __name__ == "__main__":
    experiment.main(__name__)
