"""Sampling rules: which indices of a replay buffer form each batch."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.replay import buffer, sum_tree
from dqn_zoo_lite.parts.replay.buffer import ReplayState, ValidityUpdate
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer
from dqn_zoo_lite.parts.schedules import LinearSchedule, Period


class SampledIndices(NamedTuple):
    indices: jax.Array  # [B]
    probabilities: jax.Array  # [B] of each index in one sample; 0 marks padding.


def compute_importance_weights(
    probabilities: jax.Array, valid_count: jax.Array, exponent: jax.Array, normalize: bool
) -> jax.Array:
    """Returns [B] weights (N P)^-beta (Schaul et al. 2016, section 3.4).

    Args:
      probabilities: [B] P, the sampling probabilities. A probability of 0 gives a weight of 0.
      valid_count: N, the number of valid transitions.
      exponent: beta.
      normalize: whether to divide by the largest weight in the batch.
    """
    weights = jnp.where(probabilities > 0, (valid_count * probabilities) ** -exponent, 0.0)
    return weights / weights.max() if normalize else weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampler:
    """The pure functions of a sampling rule. These defaults suit one that keeps no state.

    Attributes:
      importance_exponent: beta for the importance weights, or None for equal weights.
      normalize_weights: whether to divide those weights by the largest in the batch.
      refresh_period: how often `refresh` is called, or None for never.
    """

    importance_exponent: LinearSchedule | None = None
    normalize_weights: bool = False
    refresh_period: Period | None = None

    def init(self, capacity: int) -> Any:
        """The sampler's state for an empty replay buffer with `capacity` indices."""
        return ()

    def admit(self, state: Any, validity_update: ValidityUpdate) -> Any:
        """Records the indices that an insertion made valid or invalid.

        An update that adds and removes no index must leave `state` unchanged.
        """
        return state

    def draw(
        self, state: Any, frame_buffer: FrameBuffer, replay: ReplayState, key: jax.Array
    ) -> SampledIndices:
        """Samples one batch: [B] indices and their [B] probabilities."""
        raise NotImplementedError

    def update(
        self, state: Any, valid: sum_tree.Tree, indices: jax.Array, priorities: jax.Array
    ) -> Any:
        """Records the [B] priorities that the loss assigned to the [B] `indices` of a batch."""
        return state

    def refresh(self, state: Any) -> Any:
        """Does work that is too slow for every update."""
        return state

    def statistics(self, state: Any) -> dict[str, jax.Array]:
        """Scalars to add to `results.csv`, by column name."""
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class UniformSampler(Sampler):
    """Every valid index is equally likely. Sampling is with replacement."""

    batch_size: int

    def draw(
        self, state: Any, frame_buffer: FrameBuffer, replay: ReplayState, key: jax.Array
    ) -> SampledIndices:
        uniform_samples = jax.random.uniform(key, (sum_tree.DEPTH, self.batch_size))
        probabilities = jnp.full(self.batch_size, 1 / buffer.count_valid(replay))
        return SampledIndices(sum_tree.sample_leaves(replay.valid, uniform_samples), probabilities)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RolloutSampler(Sampler):
    """The latest `length` steps of every environment, for on-policy agents."""

    length: int

    def draw(
        self, state: Any, frame_buffer: FrameBuffer, replay: ReplayState, key: jax.Array
    ) -> SampledIndices:
        latest = frame_buffer.get_latest_indices(replay.frames)[None, :]
        indices = frame_buffer.offset_indices(latest, jnp.arange(-self.length, 0)[:, None]).ravel()
        is_transition = replay.frames.episode_steps[frame_buffer.offset_indices(indices, 1)] > 0
        return SampledIndices(indices, is_transition / len(indices))


class ProportionalState(NamedTuple):
    priority_tree: sum_tree.Tree  # Each leaf is a sampling weight: priority^exponent.
    max_seen_priority: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProportionalSampler(Sampler):
    """Samples in proportion to priority^exponent (Schaul et al. 2016, arXiv 1511.05952).

    A new index gets the largest priority seen so far. As in DQN Zoo, samples are independent, and
    each is uniform with `uniform_probability`, so that a priority of 0 is not permanent.
    """

    batch_size: int
    exponent: float
    uniform_probability: float

    def init(self, capacity: int) -> Any:
        return ProportionalState(sum_tree.build_tree(jnp.zeros(capacity)), jnp.float32(1))

    def _get_initial_sampling_weight(self, state: Any) -> jax.Array:
        return state.max_seen_priority**self.exponent

    def _compute_sampling_weights(
        self, state: Any, indices: jax.Array, priorities: jax.Array
    ) -> jax.Array:
        return priorities**self.exponent

    def admit(self, state: Any, validity_update: ValidityUpdate) -> Any:
        tree, indices = state.priority_tree, validity_update.indices
        weights = validity_update.apply(
            sum_tree.get_leaves(tree, indices), self._get_initial_sampling_weight(state), 0
        )
        return state._replace(priority_tree=sum_tree.set_leaves(tree, indices, weights))

    def draw(
        self, state: Any, frame_buffer: FrameBuffer, replay: ReplayState, key: jax.Array
    ) -> SampledIndices:
        uniform_samples = jax.random.uniform(key, (1 + sum_tree.DEPTH, self.batch_size))
        total = sum_tree.get_total(state.priority_tree)
        uniform_fraction = jnp.where(total > 0, self.uniform_probability, 1.0)
        indices = jnp.where(
            uniform_samples[0] < uniform_fraction,
            sum_tree.sample_leaves(replay.valid, uniform_samples[1:]),
            sum_tree.sample_leaves(state.priority_tree, uniform_samples[1:]),
        )
        weights = sum_tree.get_leaves(state.priority_tree, indices)
        prioritized = weights / jnp.where(total > 0, total, 1.0)
        uniform = 1 / buffer.count_valid(replay)
        probabilities = (1 - uniform_fraction) * prioritized + uniform_fraction * uniform
        return SampledIndices(indices, probabilities)

    def update(
        self, state: Any, valid: sum_tree.Tree, indices: jax.Array, priorities: jax.Array
    ) -> Any:
        weights = self._compute_sampling_weights(state, indices, priorities)
        weights *= sum_tree.get_leaves(valid, indices)
        return state._replace(
            priority_tree=sum_tree.set_leaves(state.priority_tree, indices, weights),
            max_seen_priority=jnp.maximum(state.max_seen_priority, priorities.max()),
        )

    def statistics(self, state: Any) -> dict[str, jax.Array]:
        return {"max_seen_priority": state.max_seen_priority}


class RankState(NamedTuple):
    priority_tree: sum_tree.Tree  # Each leaf is a sampling weight: rank^-exponent.
    max_seen_priority: jax.Array
    priorities: jax.Array  # [capacity] infinite where not yet replayed, and -1 where invalid.
    sorted_priorities: jax.Array  # [capacity] in ascending order, as of the last refresh.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankSampler(ProportionalSampler):
    """Samples in proportion to (1 / rank)^exponent (Schaul et al. 2016).

    `refresh` sorts the priorities and gives every index its exact rank. In between, a new index
    has rank 1, and a replayed one the rank that its new priority would have had in the last sort.
    """

    def init(self, capacity: int) -> Any:
        # Before the first sort, every replayed index ranks below every new one.
        priorities = jnp.full(capacity, -1, float)
        tree, max_seen_priority = super().init(capacity)
        return RankState(tree, max_seen_priority, priorities, jnp.full(capacity, jnp.inf, float))

    def _get_initial_sampling_weight(self, state: Any) -> jax.Array:
        return jnp.float32(1)

    def _compute_sampling_weights(
        self, state: Any, indices: jax.Array, priorities: jax.Array
    ) -> jax.Array:
        positions = jnp.searchsorted(state.sorted_priorities, state.priorities[indices], "right")
        return (len(state.sorted_priorities) - positions + 1.0) ** -self.exponent

    def admit(self, state: Any, validity_update: ValidityUpdate) -> Any:
        indices = validity_update.indices
        priorities = validity_update.apply(state.priorities[indices], jnp.float32(jnp.inf), -1)
        state = state._replace(priorities=state.priorities.at[indices].set(priorities))
        return super().admit(state, validity_update)

    def update(
        self, state: Any, valid: sum_tree.Tree, indices: jax.Array, priorities: jax.Array
    ) -> Any:
        valid_priorities = jnp.where(sum_tree.get_leaves(valid, indices) > 0, priorities, -1)
        state = state._replace(priorities=state.priorities.at[indices].set(valid_priorities))
        return super().update(state, valid, indices, priorities)

    def refresh(self, state: Any) -> Any:
        size = len(state.priorities)
        sorted_priorities, order = jax.lax.sort_key_val(state.priorities, jnp.arange(size))
        ranks = jnp.arange(size, 0, -1.0)
        sorted_weights = jnp.where(sorted_priorities >= 0, ranks**-self.exponent, 0.0)
        weights = jnp.zeros(size).at[order].set(sorted_weights, unique_indices=True)
        return state._replace(
            priority_tree=sum_tree.build_tree(weights), sorted_priorities=sorted_priorities
        )
