"""The statistics of Agarwal et al. 2021, with stratified bootstrap intervals.

A sample is a list with one array per game, of the scores of that game's runs in percent. Each
statistic is a function of the runs' weights, so that a resample is only another weight vector.
Every game has the same total weight, whatever its number of runs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from dqn_zoo_lite.studies.reference.published_scores import ATARI5_WEIGHTS

RESAMPLE_COUNT = 10_000
CURVE_RESAMPLE_COUNT = 2_000  # For statistics with many points, as in rliable.
HUMAN_SCORE = 100.0
_PERCENTILES = (2.5, 97.5)
_MAX_BATCH_ELEMENTS = 1_000_000  # Bounds the memory that resampling takes.

Sample = Sequence[np.ndarray]


class Aggregates(NamedTuple):
    median: float
    mean: float
    iqm: float
    optimality_gap: float


AGGREGATE_TITLES = ("Median", "Mean", "IQM", "Optimality gap")


class Estimate(NamedTuple):
    """A statistic and the bounds of its 95% interval, which are NaN if a game has one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _generate_weights(run_counts: np.ndarray, resample_count: int) -> Iterator[np.ndarray]:
    """Yields batches of [resamples, runs]. Each game's runs are resampled with replacement."""
    rng, total = np.random.default_rng(0), run_counts.sum()
    offsets = np.repeat(np.cumsum(run_counts) - run_counts, run_counts)
    group_sizes = np.repeat(run_counts, run_counts)
    batch_size = max(1, _MAX_BATCH_ELEMENTS // total)
    for start in range(0, resample_count, batch_size):
        size = min(batch_size, resample_count - start)
        indices = offsets + rng.integers(group_sizes, size=(size, total))
        indices += total * np.arange(size)[:, None]
        counts = np.bincount(indices.ravel(), minlength=size * total).reshape(size, total)
        yield counts / group_sizes


def _bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray], sample: Sample, resample_count: int
) -> Estimate:
    """Applies `statistic` to weights [resamples, runs] that sum to 1 within each game."""
    run_counts = np.array([len(scores) for scores in sample])
    value = statistic(1 / np.repeat(run_counts, run_counts)[None])[0]
    if run_counts.min() < 2:  # That game's variance would count as zero and narrow the interval.
        return Estimate(value, value * np.nan, value * np.nan)
    resamples = np.concatenate(list(map(statistic, _generate_weights(run_counts, resample_count))))
    return Estimate(value, *np.percentile(resamples, _PERCENTILES, axis=0))


def _multiply(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`weights @ values` without BLAS, whose threads spin for seconds when the cores are busy."""
    return np.einsum("ij,j...->i...", weights, values)


def _sort_runs(sample: Sample) -> np.ndarray:
    """Concatenates the games. Sorting makes the intervals independent of the inputs' order."""
    return np.concatenate([np.sort(scores, axis=0) for scores in sample])


def _compute_iqm(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns [resamples] from scores [runs] and weights [resamples, runs] that sum to 1.

    With equal weights this is `scipy.stats.trim_mean`, which drops a quarter of the runs, rounded
    down, at each end.
    """
    order, cut = np.argsort(scores), (len(scores) // 4) / len(scores)
    cumulative = weights[:, order].cumsum(axis=1).clip(cut, 1 - cut)
    # Summation by parts of the differences of `cumulative` times the sorted scores.
    steps = np.diff(scores[order], append=0)
    return -(_multiply(cumulative, steps) + cut * scores.min()) / (1 - 2 * cut)


def estimate_aggregates(sample: Sample) -> Estimate:
    """Returns arrays in the order of `Aggregates`. The median is that of the games' means."""
    scores, starts = _sort_runs(sample), np.cumsum([0, *map(len, sample[:-1])])

    def compute_aggregates(weights: np.ndarray) -> np.ndarray:
        means = np.add.reduceat(weights * scores, starts, axis=1)
        iqm = _compute_iqm(scores, weights / len(sample))
        gap = _multiply(weights, np.maximum(HUMAN_SCORE - scores, 0)) / len(sample)
        return np.stack([np.median(means, axis=1), means.mean(axis=1), iqm, gap], axis=1)

    return _bootstrap(compute_aggregates, sample, RESAMPLE_COUNT)


def estimate_profile(sample: Sample, thresholds: np.ndarray) -> Estimate:
    """Returns the performance profile: the fraction of runs above each threshold."""
    is_above = (_sort_runs(sample)[:, None] > thresholds) / len(sample)
    return _bootstrap(lambda weights: _multiply(weights, is_above), sample, CURVE_RESAMPLE_COUNT)


def estimate_iqm_curve(sample: Sample) -> Estimate:
    """Returns the IQM at each point, from one array of [runs, points] per game."""
    points = _sort_runs(sample).T

    def compute_curve(weights: np.ndarray) -> np.ndarray:
        weights = np.asfortranarray(weights / len(sample))  # Each point reorders the columns.
        return np.stack([_compute_iqm(scores, weights) for scores in points], axis=1)

    return _bootstrap(compute_curve, sample, CURVE_RESAMPLE_COUNT)


def estimate_improvement(sample: Sample, reference: Sample) -> Estimate:
    """Returns the probability that a run beats a run of `reference` on a random game.

    A tie counts one half. The two samples list the same games, and are resampled independently.
    """
    pairs = zip(sample, reference, strict=True)
    wins = [(1 + np.sign(np.sort(x)[:, None] - np.sort(y))) / 2 for x, y in pairs]
    boundaries = np.cumsum([len(scores) for scores in (*sample, *reference)])[:-1]

    def compute_probability(weights: np.ndarray) -> np.ndarray:
        groups = np.split(weights, boundaries, axis=1)
        games = zip(groups[: len(wins)], wins, groups[len(wins) :], strict=True)
        return np.mean([(_multiply(x, matrix) * y).sum(axis=1) for x, matrix, y in games], axis=0)

    return _bootstrap(compute_probability, [*sample, *reference], CURVE_RESAMPLE_COUNT)


def estimate_mean(values: np.ndarray) -> Estimate:
    """Returns the mean over axis 0 and Student's t interval; for under 3 values, their range."""
    mean, count = values.mean(axis=0), len(values)
    if count < 3:
        return Estimate(mean, values.min(axis=0), values.max(axis=0))
    quantile = scipy.special.stdtrit(count - 1, _PERCENTILES[1] / 100)
    margin = quantile * values.std(axis=0, ddof=1) / np.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_median(values: np.ndarray) -> Estimate:
    """Returns the median over axis 0 and its bootstrap interval, at most the values' range."""
    count = len(values)
    indices = np.random.default_rng(0).integers(count, size=(CURVE_RESAMPLE_COUNT, count))
    middle_indices = np.sort(indices, axis=1)[:, [(count - 1) // 2, count // 2]]
    medians = np.sort(values, axis=0)[middle_indices].mean(axis=1)
    return Estimate(np.median(values, axis=0), *np.percentile(medians, _PERCENTILES, axis=0))


def compute_atari5(percent: Mapping[str, float]) -> float | None:
    """Estimates the median over 57 games from five of them (Aitchison et al. 2023)."""
    if not ATARI5_WEIGHTS.keys() <= percent.keys():
        return None
    exponent = sum(w * np.log10(1 + max(percent[game], 0)) for game, w in ATARI5_WEIGHTS.items())
    return float(10**exponent - 1)
