"""The extension points of the update: state, keys, metrics, minibatches and target averaging."""

import functools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import KEY, VECTOR_SPEC, build_agent

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts import learning


def apply_counting_network(states, is_training=False):
    """Returns its parameter, and counts its training passes in its state."""
    pass_count = hk.get_state("pass_count", (), init=jnp.zeros)
    hk.set_state("pass_count", pass_count + is_training)
    return hk.get_parameter("w", (), init=jnp.zeros) + jnp.zeros(len(states))


def run_updates(update_count, batch, metric_names=(), **changes):
    agent = build_agent("dqn")[0]._replace(
        network=apply_counting_network, optimizer=optax.sgd(1.0), **changes
    )
    params = learning.init_params(agent, VECTOR_SPEC, 1, KEY)
    state = learning.init_learner(agent, params, KEY, metric_names)
    update = jax.jit(functools.partial(learning.update_learner, agent))
    for _ in range(update_count):
        state, priorities = update(state, params, batch, np.ones(len(batch)))
    return state, priorities


def test_loss_receives_keys_and_the_count_and_keeps_state_and_metrics():
    def compute_loss(online, target, batch):
        values = 3 * online(batch, is_training=True) + 0 * online(batch, is_training=True)
        values += 0 * (online(batch) + target(batch, is_training=True))
        noise = jax.random.uniform(online.next_rng_key(), batch.shape)
        return parts.Losses(values, noise, {"count": online.update_count, "mean": batch})

    arguments = (np.float32([1, 2]), ["count", "mean"])
    state, priorities = run_updates(3, *arguments, loss=compute_loss)
    assert jax.tree.map(float, state.params) == {"~": {"w": -9}, "~state/~": {"pass_count": 6}}
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(state.metric_sums)) == {
        "gradient_norm": [9, 3],
        "count": [0 + 1 + 2, 3],
        "mean": [4.5, 3],
    }
    assert np.all(priorities != run_updates(2, *arguments, loss=compute_loss)[1])


def test_each_epoch_visits_every_example_of_the_transformed_batch_once():
    def compute_loss(online, target, batch):
        return parts.Losses(
            batch * online(batch), batch, {"first": batch[0] * 8**online.update_count}
        )

    options = {"loss": compute_loss, "epoch_count": 2, "transform_batch": lambda _, __, b: b + 1}
    state, priorities = run_updates(1, np.arange(6.0), ["first"], minibatch_count=3, **options)
    assert state.update_count == 6 and state.params["~"]["w"] == -2 * 21 / 2
    assert priorities.tolist() == [1, 2, 3, 4, 5, 6]
    first_examples = f"{int(state.metric_sums['first'][0]):o}"  # One octal digit per step.
    assert first_examples[:3] != first_examples[3:] and len(set(first_examples[:3])) == 3
    with pytest.raises(UserError, match="4 minibatches do not divide a batch of 6"):
        run_updates(1, np.arange(6.0), minibatch_count=4, **options)


def test_target_average_moves_parameters_and_copies_state():
    online, target = ({"a": {"w": x}, "~state/a": {"count": x}} for x in (10.0, 2.0))
    assert learning.average_target(online, target, 0.25) == {
        "a": {"w": 4},
        "~state/a": {"count": 10},
    }


def test_adamw_decays_weights_but_not_biases():
    params = {"w": jnp.full((1, 1), 2.0), "b": jnp.full(1, 2.0)}
    optimizer = build_agent("dqn", optimizer="adamw", weight_decay=0.1, learning_rate=0.5)[
        0
    ].optimizer
    updates, _ = optimizer.update(
        jax.tree.map(jnp.zeros_like, params), optimizer.init(params), params
    )
    assert (updates["w"].item(), updates["b"].item()) == pytest.approx((-0.1, 0))


@pytest.mark.parametrize(("updates_per_period", "last_step"), [(1, 50), (2, 100)])
def test_learning_rate_decays_linearly_over_the_runs_updates(updates_per_period, last_step):
    _, config = build_agent(
        "dqn",
        num_iterations=1,
        num_train_frames=1_000,
        replay_capacity=1_000,  # Learning starts at frame 200.
        learning_rate=0.4,
        final_learning_rate_fraction=0.25,
        updates_per_period=updates_per_period,
    )
    steps = np.array([0, last_step // 2, last_step, 2 * last_step])
    np.testing.assert_allclose(
        config.make_learning_rate_schedule()(steps), [0.4, 0.25, 0.1, 0.1], 1e-6
    )
