"""NoisyNet-DQN: DQN that explores through learned noise on its weights, not random actions.

Fortunato et al. 2018 (arXiv 1706.10295).
"""

import dataclasses

import jax

from dqn_zoo_lite import experiment, parts
from dqn_zoo_lite.dqn import run_experiment as dqn
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(dqn.Config):
    noisy_weight_init: float = setting(
        0.5,
        "Initial noise scale (sigma_0), divided by the square root of the fan-in.",
        at_least=0,
        topic="exploration",
    )
    noise_period: str = setting(
        "step",
        "Resampling period of the acting noise.",
        choices=("step", "episode"),
        topic="exploration",
    )
    eval_noise: bool = setting(
        True,
        "Noisy layers sample noise in evaluation, instead of using their mean weights.",
        value_if_absent=True,
        topic="evaluation",
    )
    exploration_epsilon_begin_value: float = 0.0
    exploration_epsilon_end_value: float = 0.0
    eval_exploration_epsilon: float = 0.0
    final_eval_epsilon: float = 0.0


PRESETS = {"small": experiment.SMALL.but(exploration_epsilon_end_value=0.0)}


def explore_with_noise(agent: parts.Agent, config: Config) -> parts.Agent:
    """Applies the noise flags, and omits an epsilon that is always 0 from the results."""
    has_epsilon = config.exploration_epsilon_begin_value or config.exploration_epsilon_end_value
    return agent._replace(
        epsilon=agent.epsilon if has_epsilon else None,
        hold_noise=config.noise_period == "episode",
        eval_noise=config.eval_noise,
    )


def make_stream(config: Config, output_mean_bias: bool = True) -> parts.Stream:
    if config.shared_bias:
        raise ValidationError("Noisy layers have no shared bias; omit --shared_bias.")
    return parts.noisy_stream(config.hidden_units, config.noisy_weight_init, output_mean_bias)


def build(config: Config, spec: parts.Spec) -> parts.Agent:
    stream = make_stream(config)

    def apply_network(states: jax.Array) -> parts.QOutputs:
        return parts.q_head(config.torso(states), stream, spec.num_actions, config.dueling)

    return explore_with_noise(dqn.build(config, spec)._replace(network=apply_network), config)


if __name__ == "__main__":
    experiment.main(__name__)
