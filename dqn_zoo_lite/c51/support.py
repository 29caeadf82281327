"""The bounds of a categorical support: choosing them, and detecting that they clip the values."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import RunError

_IMPROVEMENT_FACTOR = 4  # How far a trained policy's returns may exceed the random policy's best.
_MAX_CLIPPED_FRACTION = 0.1
_TOLERANCE = 1e-3  # Of the support's width. An optimal value may lie exactly on a bound.
_MAX_HORIZON = 1_000  # Transitions, in place of infinity when the discount is 1.


def _round_bound(bound: float) -> float:
    return float(f"{bound:.2g}")


def choose_bounds(
    returns: parts.RandomPolicyExtremes, discount: float
) -> tuple[float, float] | None:
    """Returns (vmin, vmax) from a random policy's `returns`, or None if it had no reward."""
    worst, best = min(returns.min_return, 0), max(returns.max_return, 0)
    if worst == best:
        return None
    horizon = 1 / (1 - discount) if discount < 1 else math.inf
    # Learning moves returns upward, so that side gets most of the atoms.
    vmin, vmax = 2 * worst, best + max(_IMPROVEMENT_FACTOR * best, best - worst)
    # No return exceeds that of the extreme reward on every step.
    if returns.min_reward < 0:
        vmin = max(vmin, returns.min_reward * horizon)
    if returns.max_reward > 0:
        vmax = min(vmax, returns.max_reward * horizon)
    return _round_bound(min(vmin, -0.1 * vmax)), _round_bound(vmax)


def compute_clipping_metrics(
    support: np.ndarray, batch: parts.Transitions, value_t: jax.Array
) -> dict[str, jax.Array]:
    """Returns [B] metrics of the targets whose mean lies outside `support`.

    `above_support` and `below_support` mark them. For each, `excess_...` is the distance from the
    bound to the return of repeating its transition forever, which estimates the unclipped value.

    Args:
      support: [atoms] in increasing order.
      batch: B transitions.
      value_t: [B] the target network's values of the next states.
    """
    vmin, vmax = float(support[0]), float(support[-1])
    target = batch.r_t + batch.discount_t * value_t
    tolerance = _TOLERANCE * (vmax - vmin)
    is_above, is_below = target > vmax + tolerance, target < vmin - tolerance
    fixed_point = batch.r_t / jnp.maximum(1 - batch.discount_t, 1 / _MAX_HORIZON)
    return {
        "above_support": is_above.astype(jnp.float32),
        "below_support": is_below.astype(jnp.float32),
        "excess_above_support": is_above * jnp.maximum(fixed_point - vmax, 0),
        "excess_below_support": is_below * jnp.maximum(vmin - fixed_point, 0),
    }


def check_clipping(vmin: float, vmax: float, row: Mapping[str, float]) -> None:
    """Raises `RunError` if too many targets of an iteration's `row` lay outside the support."""
    # They are NaN before the first update, and absent if a derived agent replaces the loss.
    above, below = (row.get(f"train_{side}_support", math.nan) for side in ("above", "below"))
    if not above + below > _MAX_CLIPPED_FRACTION:
        return

    def estimate_margin(side: str) -> float:
        fraction = row[f"train_{side}_support"]
        excess = row[f"train_excess_{side}_support"] / fraction if fraction else 0.0
        return 1.2 * excess + 0.2 * (vmax - vmin)

    raise RunError(
        f"{above + below:.0%} of the targets in iteration {row['iteration']:.0f} lay outside the "
        f"support from vmin={vmin:g} to vmax={vmax:g}, so the learned values are clipped. Start a "
        f"new run with --vmin={_round_bound(vmin - estimate_margin('below')):g} "
        f"--vmax={_round_bound(vmax + estimate_margin('above')):g} --check_support."
    )
