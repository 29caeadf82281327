"""DrQ, SPR, BBF, BTR and PQN, against float64 loops written from the papers' formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import ATARI_SPEC, KEY, VECTOR_SPEC, build_agent, build_small_agent, make_random_batch

from dqn_zoo_lite import parts
from dqn_zoo_lite.bbf import run_experiment as bbf
from dqn_zoo_lite.parts import learning
from dqn_zoo_lite.pqn import run_experiment as pqn
from dqn_zoo_lite.spr import run_experiment as spr

VECTOR_BBF = {"torso": "nature", "augmentation": False}


def convert_to_float64(tree):
    return jax.tree.map(np.float64, tree)


def apply_dense(params, name, x):
    return x @ params[name]["w"].T + params[name]["b"]


def apply_relu(x):
    return np.maximum(x, 0)


def compute_losses(agent, params, target_params, batch):
    return jax.jit(
        lambda: agent.loss(*learning.bind_networks(agent, params, target_params, KEY), batch)
    )()


def test_drq_loss_is_double_q_on_dueling_streams_that_share_a_layer():
    (agent, *networks), b = build_small_agent("drq"), make_random_batch()
    losses, (online, target) = compute_losses(agent, *networks, b), convert_to_float64(networks)

    def compute_q(params, states):
        x = apply_relu(
            apply_dense(params, "hidden", apply_relu(apply_dense(params, "mlp1", states[..., 0])))
        )
        advantages = apply_dense(params, "advantage_output", x)
        return (
            apply_dense(params, "value_output", x) + advantages - advantages.mean(1, keepdims=True)
        )

    rows = np.arange(8)
    v_t = compute_q(target, b.s_t)[rows, compute_q(online, b.s_t).argmax(1)]
    errors = b.r_t + b.discount_t * v_t - compute_q(online, b.s_tm1)[rows, b.a_tm1]
    np.testing.assert_allclose(losses.values, errors**2 / 2, rtol=1e-4)


@pytest.mark.parametrize(("name", "overrides"), [("spr", {}), ("bbf", VECTOR_BBF)])
def test_prediction_loss_follows_the_formula(name, overrides):
    agent, *networks = build_small_agent(name, prediction_steps=3, **overrides)
    random, b = np.random.default_rng(1), make_random_batch()
    discounts, mask = np.ones((8, 3), np.float32), np.ones((8, 3), bool)
    discounts[0, 1], mask[1, 2:], mask[2, 1:] = 0, False, False  # A lost life, and two ends.
    future_states = np.float32(random.normal(size=(8, 3, 5, 1)))
    sequences = parts.Sequences(random.integers(3, size=(8, 3)), 0, discounts, future_states, mask)
    losses = compute_losses(agent, *networks, spr.Batch(b, sequences))
    online, target = convert_to_float64(networks)

    def normalize(x):
        return (x - x.min(1, keepdims=True)) / (np.ptp(x, 1, keepdims=True) + 1e-5)

    def encode(params, states):
        return normalize(apply_relu(apply_dense(params, "mlp1", states[..., 0])))

    def project(params, latent):
        names = ["advantage_hidden", "value_hidden"] if name == "spr" else ["hidden"]
        return np.hstack([apply_dense(params, layer, latent) for layer in names])

    def convolve(layer, x):
        return apply_relu(x @ online[layer]["w"][0, 0] + online[layer]["b"])

    def make_unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    latent, expected = encode(online, b.s_tm1), np.zeros(8)
    for k, masked_examples in enumerate([[], [0, 2], [0, 1, 2]]):
        x = convolve("transition1", np.hstack([latent, np.eye(3)[sequences.a_tm1[:, k]]]))
        x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) if name == "spr" else x
        latent = normalize(convolve("transition2", x))
        predicted = make_unit(apply_dense(online, "predictor", project(online, latent)))
        actual = make_unit(project(target, encode(target, future_states[:, k])))
        distances = np.sum((predicted - actual) ** 2, axis=1)
        distances[masked_examples] = 0
        expected += distances / 3
    np.testing.assert_allclose(losses.metrics["prediction_loss"], expected, rtol=2e-3)
    # The priority is the categorical loss alone.
    np.testing.assert_allclose(losses.values, losses.priorities + 5 * expected, rtol=2e-3)


def test_bbf_horizon_anneals_geometrically():
    _, config = build_agent("bbf")
    n_steps, discounts = bbf.compute_horizon(config, np.array([0, 2_500, 5_000, 10_000, 39_000]))
    assert n_steps.tolist() == [10, 7, 5, 3, 3]
    np.testing.assert_allclose(discounts, [0.97, 0.98313, 0.990513, 0.997, 0.997], rtol=1e-6)


@pytest.mark.parametrize(("presets", "reset_count"), [((), 3), (["replay_ratio_8"], 18)])
def test_bbf_resets_every_40000_updates_but_not_near_the_end(presets, reset_count):
    agent, config = build_agent("bbf", presets=presets)
    ((period, _, end_frame),) = agent.periodic_updates
    assert period.length // config.learn_period * agent.updates_per_period == 40_000
    assert len(range(period.length, end_frame, period.length)) == reset_count


def test_bbf_reset_keeps_half_of_the_encoder_and_restarts_the_optimizer():
    agent, params, _ = build_small_agent("bbf", **VECTOR_BBF)
    params = jax.tree.map(lambda x: jnp.full_like(x, 100), params)
    learner = learning.init_learner(agent, params, KEY)
    learner = jax.tree.map(lambda x: x + 1, learner)._replace(params=params)

    def init_learner(key):
        return learning.init_learner(agent, learning.init_params(agent, VECTOR_SPEC, 1, key), key)

    reset_learner = jax.jit(agent.periodic_updates[0].function, static_argnums=3)
    reset, target = reset_learner(learner, params, KEY, init_learner)
    for layer, kept in {"mlp1": 50, "transition2": 50, "hidden": 0, "predictor": 0}.items():
        for values in (reset.params[layer], target[layer]):
            assert np.all(values["b"] == kept) and 0 < np.abs(values["w"] - kept).max() < 1
        assert np.any(reset.params[layer]["w"] != target[layer]["w"])
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(reset.opt_state))
    assert (reset.update_count, reset.loss_sum) == (0, 1)


def test_btr_loss_is_munchausen_iqn():
    agent, _ = build_agent("btr", tau_samples_s_tm1=4, tau_samples_s_t=6)
    random, b = np.random.default_rng(1), make_random_batch()._replace(s_tm1="s_tm1", s_t="s_t")

    def make_outputs(count, scale):
        q_dist = np.float32(scale * random.normal(size=(8, count, 3)))
        return parts.QuantileOutputs(q_dist.mean(1), q_dist, np.float32(random.random((8, count))))

    online, target = make_outputs(4, 1), {"s_tm1": make_outputs(8, 2), "s_t": make_outputs(6, 0.1)}
    losses = agent.loss(lambda *_, **__: online, lambda state, *_: target[state], b)
    bonuses = []
    for i in range(8):
        log_policy_tm1, log_policy_t = (
            special.log_softmax(np.float64(target[state].q_values[i]) / 0.03) for state in target
        )
        bonuses.append(np.clip(0.03 * log_policy_tm1[b.a_tm1[i]], -1, 0))
        soft_values = (target["s_t"].q_dist[i] - 0.03 * log_policy_t) @ np.exp(log_policy_t)
        targets = b.r_t[i] + 0.9 * bonuses[-1] + b.discount_t[i] * soft_values
        loss = priority = 0
        for tau, quantile in zip(online.tau[i], online.q_dist[i, :, b.a_tm1[i]], strict=True):
            errors = targets - quantile
            loss += np.mean(abs(tau - (errors < 0)) * special.huber(1, errors))
            priority += np.mean(abs(errors))
        assert (losses.values[i], losses.priorities[i]) == pytest.approx((loss, priority), rel=1e-4)
    assert min(bonuses) == -1 and any(-1 < bonus < -0.01 for bonus in bonuses)


def test_btr_epsilon_decays_exponentially_and_then_stops():
    epsilon = build_agent("btr")[0].epsilon
    frames = (0, 8_000_000, 99_999_999, 100_000_000)
    assert list(map(epsilon, frames)) == pytest.approx([1, 0.01 + 0.99 / np.e, 0.01, 0], abs=1e-5)


def test_pqn_lambda_returns_stop_at_terminals_and_bootstrap_at_time_limits():
    r_t, v_t = np.random.default_rng(0).normal(size=(2, 7, 3))
    discount_t, mask = np.full((7, 3), 0.9), np.ones((7, 3), bool)
    discount_t[2, 0] = 0  # A lost life.
    discount_t[3, 1], mask[4, 1] = 0, False  # A game over, and the reset.
    mask[0, 2] = mask[3, 2] = False  # Resets after time limits.
    expected = np.zeros((7, 3))
    for t, e in reversed(list(np.ndindex(7, 3))):
        following = expected[t + 1, e] if t < 6 and mask[t + 1, e] else v_t[t, e]
        expected[t, e] = r_t[t, e] + discount_t[t, e] * (0.35 * v_t[t, e] + 0.65 * following)
    actual = pqn.compute_lambda_returns(0.65, *np.float32([r_t, discount_t, v_t]), mask)
    np.testing.assert_allclose(actual[mask], expected[mask], rtol=1e-5)


def test_pqn_targets_use_the_values_of_each_next_state():
    agent, params, _ = build_small_agent("pqn", n_steps=4, num_envs=2, num_minibatches=1)
    b, mask = make_random_batch(), np.ones(8, bool)
    networks = learning.bind_networks(agent, params, {}, KEY)
    v_t = networks[0](b.s_t).q_values.max(axis=1)
    arrays = (x.reshape(4, 2) for x in (b.r_t, b.discount_t, v_t, mask))
    expected = pqn.compute_lambda_returns(0.65, *arrays).ravel()
    actual = agent.transform_batch(*networks, (b, mask)).targets
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_pqn_loss_is_half_the_squared_error_of_a_normalized_network():
    (agent, params, _), b = build_small_agent("pqn"), make_random_batch()
    losses = compute_losses(agent, params, {}, pqn.Examples(b.s_tm1, b.a_tm1, b.r_t))
    x, params = b.s_tm1[..., 0], convert_to_float64(params)
    for layer in ("mlp1", "hidden"):
        x = apply_dense(params, layer, x)
        x = apply_relu((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6))
    errors = b.r_t - apply_dense(params, "output", x)[np.arange(8), b.a_tm1]
    np.testing.assert_allclose(losses.values, errors**2 / 2, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "layer", "shape"),
    [
        ("drq", "hidden", (512, 7_744)),
        ("spr", "value_hidden", (256, 3_136)),
        ("bbf", "hidden", (2_048, 15_488)),
        ("btr", "value_hidden", (512, 2_304)),
        ("pqn", "hidden", (512, 3_136)),
    ],
)
def test_atari_networks_have_the_papers_feature_counts(name, layer, shape):
    agent, _ = build_agent(name)
    params = jax.eval_shape(lambda: learning.init_params(agent, ATARI_SPEC, 4, KEY))
    assert params[layer]["w"].shape == shape
