import functools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, build_small_agent, make_random_batch

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts import acting, learning
from dqn_zoo_lite.parts.networks import kernels, layers, torsos, winograd


@pytest.fixture
def noise(monkeypatch):
    """Every noise sample that is generated."""
    samples, original = [], layers.sample_noise

    def record_noise(key, size):
        samples.append(original(key, size))
        return samples[-1]

    monkeypatch.setattr(layers, "sample_noise", record_noise)
    return samples


@pytest.mark.parametrize("batch_size", [1, 4])
def test_noisy_layer_follows_the_formula(noise, batch_size):
    layer = hk.transform(lambda x: parts.NoisyLinear(3, 0.5, name="n")(x))
    x = np.random.default_rng(0).normal(size=(batch_size, 4))
    params = layer.init(KEY, jnp.float32(x))
    np.testing.assert_array_equal(params["n"]["w_scale"], np.full((3, 4), 0.25))
    params = jax.tree.map(lambda p: p + jax.random.normal(KEY, p.shape), params)
    actual, p = layer.apply(params, KEY + 1, jnp.float32(x)), jax.tree.map(np.float64, params["n"])
    noise_in, noise_out = np.split(np.float64(noise[-1]), [4])
    weights = p["w"].T + p["w_scale"].T * np.outer(noise_in, noise_out)
    np.testing.assert_allclose(actual, x @ weights + p["b"] + p["b_scale"] * noise_out, atol=1e-5)


def test_noise_is_the_signed_root_of_a_truncated_normal():
    samples = np.asarray(layers.sample_noise(KEY, 100_000))
    normal = np.sign(samples) * samples**2
    assert 1.99 < abs(normal).max() <= 2
    assert (normal.mean(), normal.std()) == pytest.approx((0, 0.8796), abs=0.01)


def test_noise_differs_between_layers_passes_and_updates_and_its_scale_learns(noise):
    agent, params, target = build_small_agent("rainbow")
    noise.clear()
    state = learning.init_learner(agent, params, KEY)
    for _ in range(2):
        state, _ = learning.update_learner(agent, state, target, make_random_batch(), np.ones(8))
    values = np.concatenate(noise)
    assert len(noise) == 2 * 3 * 4 and len(set(values)) > 0.99 * len(values)
    for layer in ("advantage_hidden", "value_output"):
        for name in ("w_scale", "b_scale"):
            assert np.any(state.params[layer][name] != params[layer][name])


@pytest.mark.parametrize(("period", "distinct_count"), [("step", 8), ("episode", 4)])
def test_acting_noise_lasts_a_step_or_an_episode_of_one_environment(period, distinct_count):
    agent, params, _ = build_small_agent("noisy", noise_period=period)
    select_actions = jax.jit(functools.partial(acting.select_actions, agent, 3, params))
    keys, values = acting.ActorKeys(*jax.random.split(KEY, (2, 2))), set()
    for is_first in (True, False, True, False):
        keys, _, estimates = select_actions(keys, np.ones((2, 5, 1)), np.full(2, is_first), 0.0)
        values |= set(estimates.tolist())
    assert len(values) == distinct_count


def test_epsilon_greedy_breaks_ties_at_random():
    agent = build_small_agent("dqn")[0]._replace(
        network=lambda s: parts.QOutputs(jnp.array([[1.0, 0.0, 1.0]]))
    )
    keys = acting.ActorKeys(*jax.random.split(KEY, (2, 20_000)))
    arguments = (keys, np.ones((20_000, 5, 1)), np.ones(20_000, bool), 0.3)
    _, actions, _ = acting.select_actions(agent, 3, {}, *arguments)
    np.testing.assert_allclose(np.bincount(actions) / 20_000, [0.45, 0.1, 0.45], atol=0.01)


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((3, 84, 84, 4), 8, 4),
        ((3, 20, 20, 8), 4, 2),
        ((1, 9, 9, 8), 3, 1),
        ((2, 84, 84, 4), 6, 4),
        ((2, 84, 60, 4), 5, 5),
        ((2, 23, 30, 3), 2, 3),
        ((2, 23, 12, 3), 5, 2),
        ((2, 3, 3, 2), 3, 1),
    ],
)
def test_convolution_and_its_gradients_equal_the_default_implementation(shape, size, stride):
    def convolve_directly(x, kernel, stride):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, "VALID", dimension_numbers=layout
        )

    @functools.partial(jax.jit, static_argnums=0)
    def compute_outputs(convolve, x, kernel):
        y, backward = jax.vjp(lambda x, kernel: convolve(x, kernel, stride), x, kernel)
        one_by_one = jax.vmap(lambda x: convolve(x[None], kernel, stride)[0])(x)
        return y, one_by_one, *backward(jnp.cos(jnp.arange(y.size)).reshape(y.shape))

    random = np.random.default_rng(0)
    x, kernel = (np.float32(random.normal(size=s)) for s in (shape, (size, size, shape[-1], 5)))
    actual_outputs, expected_outputs = (
        compute_outputs(convolve, x, kernel) for convolve in (winograd.convolve, convolve_directly)
    )
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=min(5e-4, 1e-5 * abs(expected).max()))


@pytest.mark.parametrize("shape", [(1, 7), (32, 7), (3, 4, 7), (200, 7)])
def test_dense_equals_the_default_implementation(shape):
    random = np.random.default_rng(0)
    x, weights = (np.float32(random.normal(size=s)) for s in (shape, (5, 7)))
    np.testing.assert_allclose(kernels.apply_dense(x, weights), x @ weights.T, atol=1e-5)


@pytest.mark.parametrize("convolutions", [[(2, 5, 5), (3, 5, 5)], [(2, 8, 4), (3, 3, 2)]])
def test_torso_crops_only_what_no_output_sees(convolutions):
    states = np.random.default_rng(0).random((2, 84, 59, 4), np.float32)
    torso = hk.transform(lambda states: torsos.torso(states, convolutions, ()))
    params, expected = torso.init(KEY, states), states
    for layer, (_, _, stride) in zip(params.values(), convolutions, strict=True):
        product = kernels.convolve(expected, layer["w"], stride)
        expected = np.maximum(np.asarray(product) + np.asarray(layer["b"]), 0)
    np.testing.assert_allclose(torso.apply(params, KEY, states), expected.reshape(2, -1), atol=1e-6)
