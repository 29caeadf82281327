"""The single and double estimators of a maximum (van Hasselt et al. 2016, Figure 1)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

NUM_ACTIONS = tuple(2**power for power in range(1, 11))


def compute_single_estimate(values: np.ndarray) -> np.ndarray:
    """Q-learning's estimate of the best action's value. Actions are the last axis."""
    return values.max(axis=-1)


def compute_double_estimate(selecting: np.ndarray, evaluating: np.ndarray) -> np.ndarray:
    """Double Q-learning's: `selecting` selects the action and `evaluating` gives its value."""
    best = selecting.argmax(axis=-1, keepdims=True)
    return np.take_along_axis(evaluating, best, axis=-1)[..., 0]


def compute_lower_bound(mean_square: float, num_actions: int) -> float:
    """Theorem 1: the least overestimate from errors that sum to 0 and have this mean square."""
    return math.sqrt(mean_square / (num_actions - 1))


def standardize_errors(errors: np.ndarray, mean_square: float) -> np.ndarray:
    """Shifts and scales each row of errors so that it meets the conditions of Theorem 1."""
    centered = errors - errors.mean(axis=-1, keepdims=True)
    return centered * math.sqrt(mean_square) / centered.std(axis=-1, keepdims=True)


def compute_expected_uniform_maximum(num_actions: int) -> float:
    """Theorem 2: the single estimator's bias for independent errors uniform on [-1, 1]."""
    return (num_actions - 1) / (num_actions + 1)


def compute_expected_normal_maximum(num_actions: int) -> float:
    """The same for standard normal errors, by integrating the distribution of the maximum."""
    edges = np.linspace(-8, 8, 3201)
    cdf = np.array([math.erfc(-edge / math.sqrt(2)) / 2 for edge in edges]) ** num_actions
    return float(np.diff(cdf) @ (edges[1:] + edges[:-1]) / 2)


class ErrorDistribution(NamedTuple):
    sample: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    variance: float
    compute_expected_maximum: Callable[[int], float]


DISTRIBUTIONS = {
    "normal": ErrorDistribution(
        lambda rng, shape: rng.standard_normal(shape), 1.0, compute_expected_normal_maximum
    ),
    "uniform": ErrorDistribution(
        lambda rng, shape: rng.uniform(-1, 1, shape), 1 / 3, compute_expected_uniform_maximum
    ),
}


class Bias(NamedTuple):
    """A row of estimator_bias.csv."""

    distribution: str
    num_actions: int
    single_bias: float
    single_standard_error: float
    double_bias: float
    double_standard_error: float
    expected_single_bias: float
    lower_bound: float
    smallest_balanced_bias: float  # Over the same samples, after `standardize_errors`.


def measure_bias(distribution: str, num_actions: int, repetitions: int, seed: int) -> Bias:
    """Averages `repetitions` samples. True values are 0, so an estimate equals its error."""
    errors = DISTRIBUTIONS[distribution]
    rng = np.random.default_rng([seed, num_actions])
    first, second = errors.sample(rng, (2, repetitions, num_actions))
    single, double = compute_single_estimate(first), compute_double_estimate(first, second)
    return Bias(
        distribution,
        num_actions,
        single.mean(),
        single.std(ddof=1) / math.sqrt(repetitions),
        double.mean(),
        double.std(ddof=1) / math.sqrt(repetitions),
        errors.compute_expected_maximum(num_actions),
        compute_lower_bound(errors.variance, num_actions),
        compute_single_estimate(standardize_errors(first, errors.variance)).min(),
    )
