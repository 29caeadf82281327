"""Aggregates, intervals and curve arithmetic against slow reference implementations."""

import itertools

import numpy as np
import pytest
import scipy.stats

from dqn_zoo_lite.studies.report.analysis import curves, statistics
from dqn_zoo_lite.studies.report.records import Conditions, RunResults


def compute_reference_aggregates(matrices):
    """The definitions of Agarwal et al. 2021, from [..., games, seeds] to [..., 4]."""
    means, runs = matrices.mean(axis=-1), matrices.reshape(*matrices.shape[:-2], -1)
    iqm, gap = scipy.stats.trim_mean(runs, 0.25, axis=-1), 100 - np.minimum(runs, 100).mean(axis=-1)
    return np.stack([np.median(means, axis=-1), means.mean(axis=-1), iqm, gap], axis=-1)


def enumerate_resamples(matrix):
    """Returns every stratified resample of [games, seeds], as [resamples, games, seeds]."""
    per_game = [list(itertools.product(seeds, repeat=len(seeds))) for seeds in matrix]
    return np.array(list(itertools.product(*per_game)))


def assert_interval_matches(estimate, exact_values, tolerance):
    """`tolerance` is the sampling error of each bound, in percentiles."""
    for bound, level in ((estimate.low, 2.5), (estimate.high, 97.5)):
        below, above = np.percentile(exact_values, [level - tolerance, level + tolerance], axis=0)
        assert np.all((below - 1e-9 <= bound) & (bound <= above + 1e-9))


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 5), (7, 3), (26, 2), (57, 5)])
def test_aggregates_match_definitions(shape):
    matrix = np.random.default_rng(0).lognormal(4, 2, shape)
    actual = statistics.estimate_aggregates(list(matrix)).value
    assert actual == pytest.approx(compute_reference_aggregates(matrix))


def test_game_weight_is_independent_of_seed_count():
    sample = [np.array([10.0]), np.array([20.0]), np.array([40.0]), np.full(9, 1000.0)]
    assert statistics.estimate_aggregates(sample).value == pytest.approx((30, 267.5, 30, 57.5))
    assert statistics.estimate_profile(sample, np.array([20])).value == pytest.approx([0.5])


def test_intervals_match_exact_bootstrap():
    matrix = np.random.default_rng(1).normal([[60], [90], [110]], 30, (3, 3))
    resamples, thresholds = enumerate_resamples(matrix), np.array([70, 100])
    exact = compute_reference_aggregates(resamples)
    assert_interval_matches(statistics.estimate_aggregates(list(matrix)), exact, 0.6)
    curve = statistics.estimate_iqm_curve(list(np.stack([matrix, -matrix], axis=-1)))
    assert_interval_matches(curve, np.stack([exact[:, 2], -exact[:, 2]], axis=1), 1.2)
    fractions = (resamples[..., None] > thresholds).mean(axis=(1, 2))
    assert_interval_matches(statistics.estimate_profile(list(matrix), thresholds), fractions, 1.2)


def test_improvement_matches_mann_whitney():
    x, y = np.array([[1.0, 4, 6]]), np.array([[2.0, 4, 5, 0]])
    estimate = statistics.estimate_improvement(list(x), list(y))
    assert estimate.value == pytest.approx(scipy.stats.mannwhitneyu(x[0], y[0]).statistic / 12)
    differences = enumerate_resamples(x)[:, None, 0, :, None] - enumerate_resamples(y)[None, :]
    exact = ((differences > 0) + (differences == 0) / 2).mean(axis=(2, 3)).ravel()
    assert_interval_matches(estimate, exact, 1.2)
    two_games = statistics.estimate_improvement([x[0], np.ones(2)], [y[0], np.zeros(2)])
    assert two_games.value == pytest.approx((7.5 / 12 + 1) / 2)


def test_bootstrap_resamples_seeds_and_not_games():
    sample = [np.full(2, 1.0), np.full(3, 10.0), np.full(4, 100.0)]
    _, low, high = statistics.estimate_aggregates(sample)
    assert low == pytest.approx(high) and low[1] == pytest.approx(37)
    assert np.isnan(statistics.estimate_aggregates([np.array([1.0, 2.0]), np.ones(1)]).low).all()


def test_mean_interval_is_students_t_from_three_seeds():
    values = np.array([1.0, 2.0, 6.0])
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.estimate_mean(values) == pytest.approx((3, *expected))
    assert statistics.estimate_mean(values[:2]) == (1.5, 1, 2)


def test_median_interval_excludes_extremes_of_many_seeds():
    # With 11 values, P(median <= second) = 0.007 and P(median <= third) = 0.051.
    assert statistics.estimate_median(np.arange(11.0)[::-1]) == (5, 2, 8)


def test_atari5():
    games = ("battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert")
    percent = dict(zip(games, (171.27, 848.84, 188.37, 1662.77, 253.20), strict=True))
    assert statistics.compute_atari5(percent) == pytest.approx(225.1, abs=0.05)
    assert statistics.compute_atari5(dict.fromkeys(games, -50.0)) == 0
    del percent["qbert"]
    assert statistics.compute_atari5(percent) is None


def make_run(game, seed, scores, is_finished=True):
    return RunResults(
        origin="",
        agent_path=("a",),
        game=game,
        seed=seed,
        is_finished=is_finished,
        curve={"frame": np.arange(len(scores)) * 1e6, "score": np.array(scores, float)},
        curve_conditions=Conditions("noop_30min", ""),
    )


def test_aggregate_curves_match_definitions():
    scores = np.random.default_rng(2).normal(size=(3, 5, 201))
    baselines = {"a": (0, 1), "b": (-1, 3), "c": (2, 1)}
    by_game = {
        game: [make_run(game, str(seed), curve) for seed, curve in enumerate(game_scores)]
        for game, game_scores in zip(baselines, scores, strict=True)
    }
    by_game["b"].reverse()
    median_band = curves.compute_median_band(by_game, "score", baselines)
    iqm_band = curves.compute_iqm_band(by_game, "score", baselines)
    for t in (0, 10, 20, 200):
        a, b, c = scores[:, :, max(0, t - 9) : t + 1].mean(axis=2)
        percent = 100 * np.array([a, (b + 1) / 4, c - 2])
        by_seed = np.median(percent, axis=0)
        expected = (t * 1e6, np.median(by_seed), by_seed.min(), by_seed.max())
        assert [values[t] for values in median_band] == pytest.approx(expected)
        expected = (t * 1e6, scipy.stats.trim_mean(percent, 0.25, axis=None))
        assert (iqm_band.x[t // 10], iqm_band.middle[t // 10]) == pytest.approx(expected)


def test_games_with_different_seeds_get_no_median_band():
    by_game = {
        "a": [make_run("a", "1", [0, 1]), make_run("a", "2", [0, 3])],
        "b": [make_run("b", "3", [0, 10])],
    }
    band = curves.compute_median_band(by_game, "score", dict.fromkeys("ab", (0, 100)))
    assert band.low[-1] == band.high[-1] == pytest.approx(6)


def test_unfinished_run_is_drawn_only_without_finished_run():
    finished, unfinished = make_run("a", "1", [1, 2, 3]), make_run("a", "2", [5], False)
    short, long = make_run("b", "1", [0, 2], False), make_run("b", "2", [2, 4, 9], False)
    by_game = curves.group_by_game([finished, unfinished, short, long], "score")
    assert by_game == {"a": [finished], "b": [short, long]}
    assert curves.compute_game_band(by_game["b"], "score").middle.tolist() == [1, 3]
