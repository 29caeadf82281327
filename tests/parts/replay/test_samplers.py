import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import make_replay_buffer, stack_timesteps

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts.environments.types import FIRST
from dqn_zoo_lite.parts.replay import samplers, sum_tree

SAMPLE_COUNT = 40_000


def test_parents_stay_exact_over_ten_million_updates():
    def update_tree(tree, key):
        leaves = jax.random.randint(key, (1000,), 0, 700)  # So with many duplicates.
        exponents = jax.random.uniform(jax.random.fold_in(key, 1), (1000,), minval=-8, maxval=2)
        return sum_tree.set_leaves(tree, leaves, 10**exponents * (leaves % 3 == 1)), None

    keys = jax.random.split(jax.random.PRNGKey(0), 10_000)
    tree, _ = jax.lax.scan(update_tree, sum_tree.build_tree(jnp.zeros(700)), keys)
    for level, above in zip(tree, tree[1:], strict=False):  # noqa: RUF007
        sums = np.asarray(level, np.float64).sum(axis=1)
        np.testing.assert_allclose(above.ravel()[: len(level)], sums, rtol=3e-7)
    edges = np.float32([0, 1e-30, 0.5, np.nextafter(np.float32(1), 0), 1])
    uniform_samples = np.stack(np.meshgrid(*[edges] * sum_tree.DEPTH)).reshape(sum_tree.DEPTH, -1)
    assert (sum_tree.get_leaves(tree, sum_tree.sample_leaves(tree, uniform_samples)) > 0).all()


class SamplerFixture:
    """A replay of one endless episode, with a sampler that follows it."""

    def __init__(self, sampler, row_count, step_count):
        self.sampler, self.replay = sampler, make_replay_buffer(row_count, 1, 2, 2)
        self.state, self.sampler_state = self.replay.init(), sampler.init(row_count)
        self._insert, self._admit = jax.jit(self.replay.insert_timesteps), jax.jit(sampler.admit)
        self.insert_step(FIRST)
        for _ in range(step_count):
            self.insert_step()

    def insert_step(self, step_type=1):
        self.state, validity_update = self._insert(
            self.state, stack_timesteps([(step_type, 0, 0, 1, [1, 1])])
        )
        self.sampler_state = self._admit(self.sampler_state, validity_update)

    def get_valid_indices(self):
        return np.flatnonzero(self.state.valid[0])

    def update_priorities(self, indices, priorities):
        indices, priorities = np.array(indices), np.float32(priorities)
        self.sampler_state = self.sampler.update(
            self.sampler_state, self.state.valid, indices, priorities
        )

    def get_weights(self, indices):
        return np.asarray(sum_tree.get_leaves(self.sampler_state.priority_tree, np.array(indices)))

    def assert_frequencies(self, expected):
        draw = jax.jit(self.sampler.draw, static_argnums=1)
        indices, probabilities = draw(
            self.sampler_state, self.replay.frame_buffer, self.state, jax.random.PRNGKey(0)
        )
        counts = np.bincount(indices, minlength=self.replay.frame_buffer.capacity)[
            self.get_valid_indices()
        ]
        assert counts.sum() == SAMPLE_COUNT
        assert stats.chisquare(counts, expected * SAMPLE_COUNT).pvalue > 1e-3
        np.testing.assert_allclose(
            probabilities, expected[np.searchsorted(self.get_valid_indices(), indices)], rtol=1e-5
        )


def make_proportional_sampler(exponent=1.0, uniform=0.0):
    return parts.ProportionalSampler(
        batch_size=SAMPLE_COUNT, exponent=exponent, uniform_probability=uniform
    )


SIZES = pytest.mark.parametrize(("rows", "steps"), [(5, 9), (50, 20), (50, 137)])


@SIZES
def test_uniform_frequencies(rows, steps):
    fixture = SamplerFixture(parts.UniformSampler(batch_size=SAMPLE_COUNT), rows, steps)
    fixture.assert_frequencies(
        np.full(len(fixture.get_valid_indices()), 1 / len(fixture.get_valid_indices()))
    )


@SIZES
def test_proportional_frequencies(rows, steps):
    fixture = SamplerFixture(make_proportional_sampler(0.6, uniform=0.1), rows, steps)
    priorities = np.random.default_rng(0).exponential(size=len(fixture.get_valid_indices()))
    priorities[0] = 0
    fixture.update_priorities(fixture.get_valid_indices(), priorities)
    weights = priorities**0.6
    fixture.assert_frequencies(0.9 * weights / weights.sum() + 0.1 / len(weights))


@SIZES
def test_rank_frequencies(rows, steps):
    sampler = parts.RankSampler(batch_size=SAMPLE_COUNT, exponent=0.7, uniform_probability=0.0)
    fixture = SamplerFixture(sampler, rows, steps)
    priorities = np.random.default_rng(0).exponential(size=len(fixture.get_valid_indices()))
    fixture.update_priorities(fixture.get_valid_indices(), priorities)
    fixture.sampler_state = sampler.refresh(fixture.sampler_state)
    weights = stats.rankdata(-priorities) ** -0.7
    fixture.assert_frequencies(weights / weights.sum())


def test_ranks_between_refreshes():
    sampler = parts.RankSampler(batch_size=1, exponent=1.0, uniform_probability=0.0)
    fixture = SamplerFixture(sampler, 20, 5)
    fixture.update_priorities([0, 1, 2, 3], [4, 3, 2, 1])
    fixture.sampler_state = sampler.refresh(fixture.sampler_state)
    fixture.update_priorities([0, 3], [1.5, 3.5])
    fixture.insert_step()
    np.testing.assert_allclose(fixture.get_weights(range(6)), [1 / 4, 1 / 2, 1 / 3, 1 / 2, 1, 0])
    fixture.sampler_state = sampler.refresh(fixture.sampler_state)
    np.testing.assert_allclose(fixture.get_weights(range(6)), [1 / 5, 1 / 3, 1 / 4, 1 / 2, 1, 0])


def test_new_index_gets_the_largest_priority_ever_seen():
    fixture = SamplerFixture(make_proportional_sampler(0.5), 20, 5)
    assert fixture.get_weights([3, 4]).tolist() == [1, 0]
    fixture.update_priorities([0], [2.7])
    fixture.update_priorities([0], [0.1])
    fixture.insert_step()
    assert fixture.get_weights([4])[0] == pytest.approx(2.7**0.5)


def test_duplicates_and_invalid_indices_leave_the_tree_exact():
    fixture = SamplerFixture(make_proportional_sampler(), 6, 8)
    valid, head = fixture.get_valid_indices(), int(fixture.state.frames.head)
    fixture.update_priorities([valid[0], valid[0], head], [3, 3, 1e9])
    assert fixture.get_weights([head])[0] == 0
    assert sum_tree.get_total(fixture.sampler_state.priority_tree) == 3 + len(valid) - 1


def test_priorities_that_are_all_zero_give_uniform_samples():
    fixture = SamplerFixture(make_proportional_sampler(), 9, 20)
    fixture.update_priorities(
        fixture.get_valid_indices(), np.zeros(len(fixture.get_valid_indices()))
    )
    fixture.assert_frequencies(
        np.full(len(fixture.get_valid_indices()), 1 / len(fixture.get_valid_indices()))
    )


def test_importance_weights_by_hand():
    probabilities = jnp.array([0.1, 0.4, 0.025, 0.0])
    weights = samplers.compute_importance_weights(probabilities, 10, 0.5, normalize=False)
    np.testing.assert_allclose(weights, [1, 0.5, 2, 0], rtol=1e-6)
    weights = samplers.compute_importance_weights(probabilities, 10, 0.5, normalize=True)
    np.testing.assert_allclose(weights, [0.5, 0.25, 1, 0], rtol=1e-6)


def test_exponent_of_zero_gives_weights_of_one():
    fixture = SamplerFixture(make_proportional_sampler(0.0), 9, 20)
    fixture.update_priorities(fixture.get_valid_indices()[:2], [0, 50])
    draw = fixture.sampler.draw(
        fixture.sampler_state, fixture.replay.frame_buffer, fixture.state, jax.random.PRNGKey(0)
    )
    weights = samplers.compute_importance_weights(
        draw.probabilities, len(fixture.get_valid_indices()), 1.0, False
    )
    np.testing.assert_allclose(weights, 1, rtol=1e-6)
