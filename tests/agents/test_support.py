import re

import dm_env
import numpy as np
import pytest
from support import train_agent

from dqn_zoo_lite import parts
from dqn_zoo_lite.c51 import support
from dqn_zoo_lite.errors import RunError, UserError
from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.parts.environments.random_policy import RandomPolicyExtremes


def make_run_spec(agent="c51", **overrides):
    overrides = {"environment_name": "gym:CartPole-v1"} | overrides
    return RunSpec(agent_definition.load_agent(agent), ["small"], overrides)


@pytest.mark.parametrize(
    ("agent", "overrides", "expected"),
    [
        ("c51", {}, (-10, 100, True)),
        ("rainbow", {"seed": 7}, (-10, 100, True)),
        ("c51", {"additional_discount": 0.9, "max_abs_reward": 0.5}, (-0.5, 5, True)),
        ("c51", {"vmin": 0, "check_support": False}, (0, 100, False)),
        ("c51", {"vmax": 10}, (-10, 10, False)),
        ("c51", {"environment_name": "pong"}, (-10, 10, False)),
        ("c51", {"environment_name": "catch"}, (-2, 5, True)),
        ("rainbow", {"distributional": False}, (-10, 10, False)),
    ],
)
def test_bounds_default_to_the_environment(agent, overrides, expected):
    config = make_run_spec(agent, **overrides).config
    assert (config.vmin, config.vmax, config.check_support) == expected


def test_empty_support_raises():
    with pytest.raises(UserError, match=r"vmin \(5\) must be below vmax \(5\)"):
        make_run_spec(vmin=5, vmax=5).build_agent()


@pytest.mark.parametrize(
    ("returns", "discount", "expected"),
    [
        (RandomPolicyExtremes(-87, -1, -1, -1), 0.99, (-100, 87)),
        (RandomPolicyExtremes(1, 60, 1, 1), 1.0, (-30, 300)),
        (RandomPolicyExtremes(0, 0, 0, 0), 0.99, None),
    ],
)
def test_bounds_exceed_random_policy(returns, discount, expected):
    assert support.choose_bounds(returns, discount) == expected


def test_check_reports_bounds_that_cover_the_values():
    # A reward of 1 per step is worth 100, and saturates the support. The others lie within it.
    rewards, discounts = np.float32([1, 10, 0, -1]), np.float32([0.99, 0, 0.99, 0.99])
    batch = parts.Transitions(None, None, rewards, discounts, None)
    metrics = support.compute_clipping_metrics(np.float32([-10, 10]), batch, np.float32([10] * 4))
    row = {f"train_{name}": float(values.mean()) for name, values in metrics.items()}
    assert (row["train_above_support"], row["train_below_support"]) == (0.25, 0)
    with pytest.raises(RunError, match=r"25% .* --vmin=-14 --vmax=120 "):
        support.check_clipping(-10, 10, row | {"iteration": 1})
    support.check_clipping(-10, 10, row | {"train_above_support": 0.05})


class ConstantRewardCatch(parts.Catch):
    def step(self, action):
        return dm_env.termination(-50.0, super().step(action).observation)


def test_run_stops_when_targets_leave_the_support(tmp_path):
    flags = {"environment_name": "custom:constant", "make_environment": ConstantRewardCatch}
    with pytest.raises(RunError, match="100% of the targets in iteration 1") as error:
        train_agent("c51", tmp_path, vmax=10, check_support=True, **flags)
    assert -70 < float(re.search(r"--vmin=(\S+)", str(error.value))[1]) < -50
