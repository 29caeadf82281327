"""Network, loss, clipping and optimizer together, against values from DQN Zoo's agents."""

import functools
import json

import haiku as hk
import jax
import numpy as np
import pytest
from support import ATARI_SPEC, DATA, build_agent

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts import learning

REFERENCE = json.loads((DATA / "update_values.json").read_text())
KEY = np.zeros(2, np.uint32)


def make_reference_params(agent, tensors, seed):
    shapes = jax.eval_shape(functools.partial(learning.init_params, agent, ATARI_SPEC, 4), KEY)
    random, params = np.random.RandomState(seed), remove_noise(shapes)
    for name, shape, fan_in in tensors:
        layer, leaf = name.split("/")
        values = np.float32(random.uniform(-1, 1, shape) * 2 / np.sqrt(fan_in))
        values = values.T if values.ndim == 2 else values  # Weights here are [outputs, inputs].
        assert params[layer][leaf].shape == values.shape
        params[layer][leaf] = values
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(params))
    return params


def remove_noise(params):
    def zero_scale(layer, name, leaf):
        return np.zeros(leaf.shape, np.float32) if name.endswith("scale") else leaf

    return hk.data_structures.map(zero_scale, params)


@pytest.mark.parametrize("name", REFERENCE)
def test_three_updates(name):
    expected, (agent, _) = REFERENCE[name], build_agent(name)
    online, target = (make_reference_params(agent, expected["tensors"], seed) for seed in (1, 2))
    random, i = np.random.RandomState(3), np.arange(32)
    s_tm1, s_t = (random.randint(0, 256, (32, 84, 84, 4)).astype(np.uint8) for _ in range(2))
    discounts = np.float32(np.where(i % 5 == 0, 0, 0.99))
    batch = parts.Transitions(s_tm1, i % 6, np.float32(i % 3 - 1), discounts, s_t)
    weights = np.float32((i + 1) / 32 if "first_priorities" in expected else np.ones(32))

    q_values = jax.jit(lambda p: hk.transform(agent.network).apply(p, KEY, s_tm1[:2]).q_values)
    update = jax.jit(functools.partial(learning.update_learner, agent))
    np.testing.assert_allclose(q_values(online), expected["q_values_before"], atol=1e-4)
    state = jax.jit(functools.partial(learning.init_learner, agent))(online, KEY)
    for number, after in enumerate(expected["q_values_after"]):
        state, priorities = update(state, target, batch, weights)
        state = state._replace(params=remove_noise(state.params))
        np.testing.assert_allclose(q_values(state.params), after, atol=1e-4)
        if number == 0 and "first_priorities" in expected:
            np.testing.assert_allclose(priorities, expected["first_priorities"], atol=1e-4)
