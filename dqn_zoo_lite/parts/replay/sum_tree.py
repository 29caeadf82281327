"""A sum tree for sampling leaves in proportion to their values.

The tree is wide and always four levels deep, so that an operation is a few array operations
whatever the capacity. Parents are recomputed from their children, never adjusted by a difference,
so float32 rounding cannot accumulate.
"""

import math

import jax
import jax.numpy as jnp

DEPTH = 4

# Leaves first. Level k is [nodes, fan-out], and each of its rows sums to one entry of level k + 1.
Tree = tuple[jax.Array, ...]


def build_tree(values: jax.Array) -> Tree:
    fan_out = max(2, math.ceil(len(values) ** (1 / DEPTH)))
    levels = []
    for _ in range(DEPTH):
        levels.append(jnp.pad(values, (0, -len(values) % fan_out)).reshape(-1, fan_out))
        values = levels[-1].sum(axis=1)
    return tuple(levels)


def get_total(tree: Tree) -> jax.Array:
    return tree[-1].sum()


def get_leaves(tree: Tree, leaves: jax.Array) -> jax.Array:
    return tree[0].reshape(-1)[leaves]


def set_leaves(tree: Tree, leaves: jax.Array, values: jax.Array) -> Tree:
    """Sets leaves. One that is listed twice takes either value, and the sums stay exact."""
    levels, indices = [], leaves
    for level in tree:
        flat = level.reshape(-1).at[indices].set(values, mode="promise_in_bounds")
        levels.append(flat.reshape(level.shape))
        indices = indices // level.shape[1]
        values = levels[-1][indices].sum(axis=1)
    return tuple(levels)


def sample_leaves(tree: Tree, uniform_samples: jax.Array) -> jax.Array:
    """[DEPTH, B] uniform samples from [0, 1] to [B] leaves, none of value 0 unless all are.

    Each level has a separate sample: one float32 is too coarse to share among a million leaves.
    """
    nodes = jnp.zeros(uniform_samples.shape[1], jnp.int32)
    for level, sample in zip(reversed(tree), uniform_samples, strict=True):
        values = level[nodes].astype(jnp.float32)
        ends = jnp.cumsum(values, axis=1)
        starts = ends - values
        # The last nonzero child that starts at or before the target, whatever the rounding.
        first = jnp.argmax(values > 0, axis=1)
        reached = (values > 0) & (starts <= sample[:, None] * ends[:, -1:])
        children = jnp.where(reached, jnp.arange(level.shape[1])[None, :], first[:, None])
        nodes = nodes * level.shape[1] + children.max(axis=1)
    return nodes
