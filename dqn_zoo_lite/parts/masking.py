"""Leaves one run's state unchanged in a computation that is batched over several runs."""

import jax
import jax.numpy as jnp

# A Boolean scalar: whether to apply a change. None applies it, and adds no operation.
type Mask = jax.Array | None


def select_tree[T](mask: Mask, changed: T, unchanged: T) -> T:
    if mask is None:
        return changed
    return jax.tree.map(lambda new, old: jnp.where(mask, new, old), changed, unchanged)
