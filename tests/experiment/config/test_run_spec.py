import functools

import jax
import numpy as np
import pytest
from dm_env import specs
from support import KEY

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.config import environment_factory
from dqn_zoo_lite.experiment.config.presets import SMALL, STICKY
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.parts import learning


class ConstantEnvironment(parts.Catch):
    """Every entry of every observation is 8, or true."""

    def __init__(self, observation_spec, seed):
        super().__init__(seed)
        self._observation_spec = observation_spec

    def _make_board(self):
        return jax.tree.map(lambda spec: np.full(spec.shape, 8, spec.dtype), self._observation_spec)

    def observation_spec(self):
        return self._observation_spec


def make_run_spec(agent="dqn", presets=(), observation_spec=None, **overrides):
    constructor = None
    if observation_spec is not None:
        overrides["environment_name"] = "custom:test"
        constructor = functools.partial(ConstantEnvironment, observation_spec)
    return RunSpec(agent_definition.load_agent(agent), presets, overrides, constructor)


def get_torso_shapes(run_spec):
    agent, spec = run_spec.build_agent(), run_spec.environment_factory.spec
    params = jax.eval_shape(functools.partial(learning.init_params, agent, spec, 1), KEY)
    return {name: p["w"].shape for name, p in params.items() if name in ("conv1", "mlp1")}


def make_image_spec(*shape):
    return specs.Array(shape, np.uint8)


@pytest.mark.parametrize(
    ("observation_spec", "expected_shapes", "message"),
    [
        (make_image_spec(4, 84, 84), {"conv1": (8, 8, 4, 32)}, "are (84, 84, 4) images"),
        (make_image_spec(36, 36), {"conv1": (8, 8, 1, 32)}, "32 of 8x8"),
        (make_image_spec(35, 64, 3), {"conv1": (4, 4, 3, 32)}, "32 of 4x4"),
        (make_image_spec(20, 20), {"conv1": (4, 4, 1, 32)}, "32 of 4x4"),
        (specs.Array((10, 10, 4), bool), {"conv1": (3, 3, 4, 16)}, "(16 of 3x3 with stride 1)"),
        ((specs.Array((2,), float), specs.Array((), int)), {"mlp1": (128, 3)}, "not images"),
        (
            {"camera": make_image_spec(64, 64, 3), "velocity": specs.Array((2,), float)},
            {"conv1": (8, 8, 3, 32), "mlp1": (128, 2)},
            "other entries",
        ),
    ],
)
def test_torso_follows_the_observations(observation_spec, expected_shapes, message):
    run_spec = make_run_spec(observation_spec=observation_spec)
    assert get_torso_shapes(run_spec) == expected_shapes
    assert message in "\n".join(run_spec.messages)
    factory = run_spec.environment_factory
    description = environment_factory.describe_environment("custom:test", factory)
    assert environment_factory.restore_spec(description) == factory.spec


@pytest.mark.parametrize(
    ("observation_spec", "expected_divisor"),
    [
        ({"grid": make_image_spec(7, 7, 3), "angle": specs.Array((), np.float32)}, 8),
        (specs.Array((10, 10, 4), bool), 255),
        (make_image_spec(20, 20, 3), 255),
    ],
)
def test_only_grids_are_scaled_by_their_largest_value(observation_spec, expected_divisor):
    assert make_run_spec(observation_spec=observation_spec).config.image_divisor == expected_divisor


def test_small_preset_lowers_the_learning_rate_for_images():
    image = make_image_spec(20, 20)
    assert make_run_spec("dqn", ["small"], image).config.learning_rate == 2.5e-4
    assert make_run_spec("dqn", ["small"], make_image_spec(20)).config.learning_rate == 2e-3
    assert make_run_spec("dqn", ["small", "quick"], image).config.learning_rate == 1e-3
    assert not SMALL.but(learning_rate=0.1).image_settings
    explicit = make_run_spec("dqn", ["small"], image, learning_rate=2e-3)
    assert explicit.config.learning_rate == explicit.overrides["learning_rate"] == 2e-3


def test_explicit_convolutions_are_never_replaced():
    run_spec = make_run_spec(
        observation_spec=make_image_spec(32, 32, 3), conv_sizes=(8, 4, 3), conv_strides=(4, 2, 1)
    )
    with pytest.raises(UserError, match="32x32 pixels is too small"):
        get_torso_shapes(run_spec)


def test_stored_config_keeps_its_network_and_support():
    stored = {"environment_name": "custom:test", "max_abs_reward": 1.0, "vmax": 10.0}
    config = agent_definition.load_agent("rainbow").restore_config(stored)
    run_spec = make_run_spec(
        "rainbow", ["data_efficient"], make_image_spec(10, 10, 4), **vars(config)
    )
    assert get_torso_shapes(run_spec) == {"mlp1": (128, 400)}
    assert (config.vmin, config.check_support, config.eval_noise) == (-10, False, True)
    assert run_spec.config == config


def test_only_atari_rewards_are_clipped_by_default():
    assert make_run_spec().config.max_abs_reward == 1
    assert make_run_spec(environment_name="catch").config.max_abs_reward > 1e38


def test_atari_flags_reach_the_emulator():
    run_spec = make_run_spec(
        "actor_critic", environment_name="breakout", game_mode=4, **STICKY.settings
    )
    actual = run_spec.environment_factory.make_environment(1)
    expected = parts.make_atari(
        "breakout",
        1,
        0,
        0,
        game_mode=4,
        sticky_action_probability=0.25,
        terminal_on_life_loss=False,
    )
    for action in np.random.default_rng(0).integers(4, size=100):
        assert actual.advance(action) == expected.advance(action)
    np.testing.assert_array_equal(actual.screens, expected.screens)


def test_data_efficient_evaluates_without_noise():
    run_spec = make_run_spec("rainbow", ["data_efficient"])
    config = run_spec.config
    assert (config.eval_exploration_epsilon, config.final_eval_epsilon) == (0.001, 0.001)
    assert not run_spec.build_agent().eval_noise
    assert make_run_spec("rainbow").build_agent().eval_noise


@pytest.mark.parametrize("kwargs", ['{"map_name":"8x8" }', {"map_name": "8x8"}])
def test_environment_kwargs_reach_gymnasium(kwargs):
    run_spec = make_run_spec(environment_name="gym:FrozenLake-v1", environment_kwargs=kwargs)
    assert run_spec.environment_factory.spec.frame_shape == (64,)
    assert run_spec.config.environment_kwargs == '{"map_name": "8x8"}'


@pytest.mark.parametrize(
    ("agent", "overrides", "message"),
    [
        ("dqn", {"environment_kwargs": "{size: 5}"}, "JSON object"),
        ("dqn", {"environment_kwargs": "[5]"}, "JSON object"),
        ("dqn", {"environment_kwargs": '{"size": 5}'}, "requires a gym: environment"),
        ("dqn", {"game_mode": 1}, "requires an Atari game"),
        ("dqn", {"terminal_on_life_loss": False}, "requires an Atari game"),
        ("dqn", STICKY.settings, "require an Atari game"),
        ("dqn", {"conv_filters": (4, 4, 4)}, "conv_filters has no effect"),
        ("dqn", {"environment_name": "pong", "min_noop_steps": 31}, "max_noop_steps"),
        ("dqn", {"environment_name": "pong", "mlp_units": (4,)}, "mlp_units"),
        ("rainbow", {"distributional": False, "vmax": 5}, "requires --distributional"),
        ("rainbow", {"noisy": False, "eval_noise": False}, "requires --noisy"),
    ],
)
def test_invalid_or_ineffective_flag_raises(agent, overrides, message):
    with pytest.raises(UserError, match=message):
        make_run_spec(agent, **{"environment_name": "catch"} | overrides).check_overrides_apply()
