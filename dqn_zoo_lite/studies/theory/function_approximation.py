"""Overestimation from an inflexible or overfitted model (van Hasselt et al. 2016, Figure 2)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dqn_zoo_lite.studies.theory.estimators import compute_double_estimate, compute_single_estimate

NUM_ACTIONS = 10
STATES = np.linspace(-6, 6, 1201)

TRUE_VALUES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sin(s)": np.sin,
    "2exp(-s^2)": lambda states: 2 * np.exp(-(states**2)),
}
CASES = (("sin(s)", 6), ("2exp(-s^2)", 6), ("2exp(-s^2)", 9))


class Fit(NamedTuple):
    """One row of the figure. Arrays run over `STATES`."""

    function: str
    degree: int
    true_values: np.ndarray  # The same for every action.
    action_values: np.ndarray  # [states, actions].
    q_learning_error: np.ndarray
    double_q_error: np.ndarray


def get_sampled_states(action: int) -> np.ndarray:
    """Returns the integers from -6 to 6, except `action` - 6 and - 5. Actions start at 1."""
    return np.setdiff1d(np.arange(-6, 7), [action - 6, action - 5])


def fit_action_values(function: str, degree: int) -> Fit:
    """Fits a polynomial for each action to exact samples: all error is the model's."""
    true_value = TRUE_VALUES[function]
    samples = [get_sampled_states(action) for action in range(1, NUM_ACTIONS + 1)]
    fits = [np.polynomial.Polynomial.fit(states, true_value(states), degree) for states in samples]
    values = np.stack([fit(STATES) for fit in fits], axis=-1)
    # Action i's second estimate is fitted on the samples of action i + 5 or i - 5.
    second_values = np.roll(values, NUM_ACTIONS // 2, axis=-1)
    truth = true_value(STATES)
    return Fit(
        function,
        degree,
        truth,
        values,
        compute_single_estimate(values) - truth,
        compute_double_estimate(values, second_values) - truth,
    )
