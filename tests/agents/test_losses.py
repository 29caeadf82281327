"""Each loss against hand-worked cases, or a float64 loop written from its paper's formula."""

import functools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import EXAMPLE, KEY, VECTOR_SPEC, build_agent, build_small_agent, make_random_batch

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts import learning

ALL_OFF = {"prioritized": False, "dueling": False, "distributional": False, "noisy": False}


def compute_weighted_loss(agent, params, target_params, key, batch, weights):
    networks = learning.bind_networks(agent, params, target_params, key)
    return learning.compute_weighted_loss(agent, *networks, batch, weights)


def make_batch(a_tm1, r_t, discount_t):
    """Its states are names, for networks that are lookup tables."""
    return parts.Transitions(
        "s_tm1", jnp.array(a_tm1), jnp.float32(r_t), jnp.float32(discount_t), "s_t"
    )


def make_table_network(outputs=parts.QOutputs, **by_state):
    return lambda state: outputs(jnp.asarray(by_state[state], jnp.float32))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("dqn", {}, [21.5, 1]),
        ("double_q", {}, [9.8, 0]),
        ("rainbow", ALL_OFF | {"n_steps": 1}, [9.8, 0]),
        ("rainbow", ALL_OFF | {"n_steps": 1, "double_q": False}, [21.5, 1]),
    ],
)
def test_targets_when_the_networks_disagree(name, settings, expected):
    agent, _ = build_agent(name, **settings)
    online = make_table_network(s_tm1=np.zeros((2, 3)), s_t=[[1, 2, 9], [5, 0, 0]])
    target = make_table_network(s_t=[[20, 25, 12], [0, 2, 1]])
    losses = agent.loss(online, target, make_batch([0, 1], [-1, 0], [0.9, 0.5]))
    np.testing.assert_allclose(losses.priorities, expected, rtol=1e-6)


def test_rainbow_with_only_double_q_is_double_q():
    rainbow, params, target = build_small_agent("rainbow", **ALL_OFF, n_steps=1)
    double_q, _ = build_agent("double_q", VECTOR_SPEC, ["untuned"], hidden_units=8, mlp_units=(8,))
    arguments = (params, target, KEY, make_random_batch(), np.ones(8))
    actual, expected = (
        compute_weighted_loss(agent, *arguments)[1] for agent in (rainbow, double_q)
    )
    np.testing.assert_array_equal(actual[:2], expected[:2])
    assert (rainbow.n_steps, rainbow.sampler) == (double_q.n_steps, double_q.sampler)


@pytest.mark.parametrize("size", [8, 32, 256])
def test_huber_threshold_is_one_at_any_batch_size(size):
    agent, _ = build_agent("dqn", batch_size=size)
    batch = make_batch([0] * size, np.resize([0.5, 1, 50], size), [0] * size)

    def compute_mean_loss(q_tm1):
        return agent.loss(
            make_table_network(s_tm1=q_tm1), make_table_network(s_t=0 * q_tm1), batch
        ).values.mean()

    slopes = -size * jax.grad(compute_mean_loss)(jnp.zeros((size, 2)))[:3, 0]
    np.testing.assert_allclose(slopes, [0.5, 1, 1], rtol=1e-6)


@pytest.mark.parametrize("name", ["c51", "qrdqn", "prioritized"])
def test_gradient_is_the_weighted_mean_over_examples_and_spares_the_target(name):
    settings = {"grad_error_bound": 1e6} if name == "prioritized" else {}
    (agent, params, target), batch = build_small_agent(name, **settings), make_random_batch(4)
    loss = functools.partial(compute_weighted_loss, agent)
    gradient = jax.jit(jax.grad(loss, argnums=(0, 1), has_aux=True))
    weights = np.float32([0.3, 0, 1, 0.6])
    (whole, for_target), losses = gradient(params, target, KEY, batch, weights)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(for_target))
    expected = jax.tree.map(np.zeros_like, params)
    for i, weight in enumerate(weights):
        example = parts.Transitions(*(field[i : i + 1] for field in batch))
        (one, _), alone = gradient(params, target, KEY, example, np.ones(1, np.float32))
        expected = jax.tree.map(lambda total, g, w=weight: total + w * g / 4, expected, one)
        np.testing.assert_allclose(alone.priorities[0], losses.priorities[i], rtol=1e-5)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), whole, expected)
    with pytest.raises(AssertionError):
        loss(params, target, KEY, batch, weights[:, None])


def test_categorical_projection():
    agent, _ = build_agent("c51", vmax=2.0, num_atoms=5)
    cases = [(0, 1), (0.3, 0), (1, 0), (1, 1), (9, 0.9), (-9, 0.9), (0.25, 0.5)]
    atoms, logits_t = (
        np.linspace(-2, 2, 5),
        np.random.default_rng(0).normal(size=(len(cases), 2, 5)),
    )
    probabilities = special.softmax(logits_t, axis=-1)
    target_t = parts.CategoricalOutputs(jnp.float32(probabilities @ atoms), jnp.float32(logits_t))
    batch = make_batch([1] * len(cases), *zip(*cases, strict=True))

    def compute_total_loss(logits):
        online = parts.CategoricalOutputs(None, logits)
        return agent.loss(lambda _: online, lambda _: target_t, batch).values.sum()

    # The gradient of a cross-entropy is the prediction less the target.
    projected = 0.2 - np.asarray(jax.grad(compute_total_loss)(jnp.zeros(logits_t.shape))[:, 1])
    for (reward, discount), both, actual in zip(cases, probabilities, projected, strict=True):
        source, expected = both[np.argmax(both @ atoms)], np.zeros(5)
        for atom, mass in zip(atoms, source, strict=True):
            expected += mass * np.maximum(
                0, 1 - abs(np.clip(reward + discount * atom, -2, 2) - atoms)
            )
        np.testing.assert_allclose(actual, expected, atol=1e-6)
        assert actual.sum() == pytest.approx(1, abs=1e-6)
    assert projected[-1] @ atoms == pytest.approx(0.25 + 0.5 * source @ atoms, abs=1e-6)


def record_outputs(agent, params, calls):
    def apply(*arguments):
        outputs = hk.transform(agent.network).apply(params, KEY + len(calls), *arguments)
        calls.append(jax.tree.map(np.float64, outputs))
        return outputs

    return apply


def test_iqn():
    samples = {"tau_samples_s_tm1": 4, "tau_samples_policy": 5, "tau_samples_s_t": 6}
    (agent, params, target), batch, calls = (
        build_small_agent("iqn", **samples),
        make_random_batch(),
        [],
    )
    losses = agent.loss(
        record_outputs(agent, params, calls), record_outputs(agent, target, calls), batch
    )
    online, selector, valued = calls
    assert [call.tau.shape[1] for call in calls] == [4, 5, 6]
    for b in range(8):
        targets = valued.q_dist[b, :, selector.q_dist[b].mean(axis=0).argmax()]
        expected = 0
        for tau, quantile in zip(online.tau[b], online.q_dist[b, :, batch.a_tm1[b]], strict=True):
            errors = batch.r_t[b] + batch.discount_t[b] * targets - quantile
            expected += np.mean(abs(tau - (errors < 0)) * special.huber(1, errors))
        assert losses.values[b] == pytest.approx(expected, rel=1e-5)

    def apply_dense(name, x):
        return x @ np.float64(params[name]["w"]).T + np.float64(params[name]["b"])

    features = np.maximum(apply_dense("mlp1", batch.s_tm1[0, :, 0]), 0)
    embedding = np.maximum(
        apply_dense("tau_embedding", np.cos(np.pi * online.tau[0, 2] * np.arange(1, 65))), 0
    )
    expected = apply_dense("output", np.maximum(apply_dense("hidden", features * embedding), 0))
    np.testing.assert_allclose(online.q_dist[0, 2], expected, atol=1e-5)


def test_actor_critic_gradients():
    agent, _ = build_agent("actor_critic")
    logits, batch = np.array([[0.2, -1.0, 0.7]]), make_batch([2], [1.0], [0.9])

    def loss(logits, v_tm1, v_t):
        outputs = {"s_tm1": (logits, v_tm1), "s_t": (logits, v_t)}
        return agent.loss(lambda s: parts.PolicyOutputs(*outputs[s]), None, batch).values[0]

    actual = jax.grad(loss, (0, 1, 2))(jnp.float32(logits), jnp.array([0.5]), jnp.array([2.0]))
    policy, advantage = special.softmax(logits[0]), 1 + 0.9 * 2 - 0.5
    entropy_slope = -policy * (np.log(policy) - policy @ np.log(policy))
    expected = advantage * (policy - np.eye(3)[2]) - 0.01 * entropy_slope
    np.testing.assert_allclose(actual[0][0], expected, rtol=1e-5)
    np.testing.assert_allclose([actual[1][0], actual[2][0]], [-advantage, 0], rtol=1e-6)


def test_munchausen():
    agent, _ = build_agent(EXAMPLE)
    q_tm1, q_t = np.array([0.1, 0.13]), np.array([0.5, 0.52])
    online, target = (
        make_table_network(s_tm1=[[0.3, 0]]),
        make_table_network(s_tm1=[q_tm1], s_t=[q_t]),
    )
    log_tm1, log_t = special.log_softmax(q_tm1 / 0.03), special.log_softmax(q_t / 0.03)
    expected = 1 + 0.9 * 0.03 * log_tm1[0] + 0.99 * np.exp(log_t) @ (q_t - 0.03 * log_t) - 0.3
    losses = agent.loss(online, target, make_batch([0], [1], [0.99]))
    assert losses.priorities[0] == pytest.approx(expected, rel=1e-5)


def test_dueling_scales_only_the_gradient_that_enters_the_torso():
    (dueling, params, target), batch = build_small_agent("dueling"), make_random_batch()
    double_q, _, _ = build_small_agent("double_q", dueling=True, shared_bias=False)
    scaled, unscaled = (
        jax.grad(compute_weighted_loss, 1, has_aux=True)(
            agent, params, target, KEY, batch, np.ones(8)
        )[0]
        for agent in (dueling, double_q)
    )
    for layer, factor in {"mlp1": 2**-0.5, "value_hidden": 1, "advantage_output": 1}.items():
        np.testing.assert_allclose(scaled[layer]["w"], factor * unscaled[layer]["w"], atol=1e-6)
    outputs = hk.transform(dueling.network).apply(params, KEY, batch.s_t)
    np.testing.assert_allclose(outputs.q_values.mean(axis=1), outputs.state_value, atol=1e-6)


def test_centered_rmsprop_over_100_steps():
    optimizer = build_agent("dqn")[0].optimizer
    state, update, mean, square = optimizer.init(jnp.zeros(3)), jax.jit(optimizer.update), 0, 0
    # The paper sums over a batch of 32 and adds 0.01; we are given the mean.
    for summed in np.random.default_rng(0).normal(size=(100, 3)) * [0.01, 0.1, 10]:
        mean, square = 0.95 * mean + 0.05 * summed, 0.95 * square + 0.05 * summed**2
        step, state = update(jnp.float32(summed / 32), state)
        np.testing.assert_allclose(
            step, -2.5e-4 * summed / np.sqrt(square - mean**2 + 0.01), rtol=1e-4
        )


@pytest.mark.parametrize(("size", "clipped_size"), [(0.0, 0.0), (1.0, 1.0), (5.0, 2.0)])
def test_gradients_are_clipped_to_a_global_norm(size, clipped_size):
    def compute_update(max_norm, size):
        gradients = {"a": jnp.full(1, 3 * size), "b": jnp.full(1, -4 * size)}
        optimizer = parts.make_optimizer("adam", 0.1, 1.0, max_norm)
        return optimizer.update(gradients, optimizer.init(gradients))[0]

    np.testing.assert_allclose(
        *map(jax.tree.leaves, (compute_update(10, size), compute_update(0, clipped_size))), 1e-6
    )
