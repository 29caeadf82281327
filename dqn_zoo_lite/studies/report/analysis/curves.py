"""Smooths learning curves and combines them over seeds and games."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dqn_zoo_lite.parts.environments.baselines import normalize_score
from dqn_zoo_lite.storage.results_table import SCORE_COLUMN
from dqn_zoo_lite.studies.reference.published_scores import Baselines
from dqn_zoo_lite.studies.report.analysis import statistics
from dqn_zoo_lite.studies.report.records import TRAINING_SCORE_COLUMN, RunResults

# A twentieth of 200 iterations is DQN Zoo's window of 10. Short runs are not smoothed.
_WINDOWS_PER_RUN = 20
SMOOTHING = "Curves of 40 iterations or more are averaged over the trailing twentieth of the run."
_MAX_IQM_POINTS = 21  # Each point has its own bootstrap.

RunsByGame = Mapping[str, Sequence[RunResults]]


class Band(NamedTuple):
    """A line and the bounds of the shaded area around it."""

    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


def compute_trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    """Averages each value with the `window - 1` before it, or as many as there are."""
    sums = np.convolve(values, np.ones(window))[: len(values)]
    return sums / np.minimum(np.arange(1, len(values) + 1), window)


def has_points(run: RunResults, column: str) -> bool:
    return column in run.curve and bool(np.isfinite(run.curve[column]).any())


def select_score_column(runs: Sequence[RunResults]) -> str:
    """Returns the evaluation scores' column, or the training scores' if no run has evaluations."""
    is_evaluated = any(has_points(run, SCORE_COLUMN) for run in runs)
    return SCORE_COLUMN if is_evaluated else TRAINING_SCORE_COLUMN


def group_by_game(runs: Sequence[RunResults], column: str) -> dict[str, list[RunResults]]:
    """Returns the runs to draw. Unfinished runs would truncate the others, so they come last."""
    by_game: dict[str, list[RunResults]] = {}
    for run in runs:
        if has_points(run, column):
            by_game.setdefault(run.game, []).append(run)
    return {game: [r for r in group if r.is_finished] or group for game, group in by_game.items()}


def _interpolate_curves(
    runs: Sequence[RunResults], column: str, max_points: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns frames, and smoothed values [runs, frames], over the span that every run covers."""
    points = []
    for run in runs:
        values = run.curve[column]
        is_known = np.isfinite(values)
        window = max(1, (len(values) - 1) // _WINDOWS_PER_RUN)
        points.append(
            (run.curve["frame"][is_known], compute_trailing_mean(values[is_known], window))
        )
    grid = min((frames for frames, _ in points), key=lambda frames: frames[-1])
    # The same iteration ends a few frames apart in different runs.
    grid = grid[grid >= 0.99 * max(frames[0] for frames, _ in points)]
    if max_points is not None and len(grid) > max_points:
        grid = grid[np.linspace(0, len(grid) - 1, max_points).round().astype(int)]
    return grid, np.array([np.interp(grid, frames, values) for frames, values in points])


def compute_game_band(
    runs: Sequence[RunResults], column: str, max_points: int | None = None
) -> Band:
    """Returns the mean over `runs`, with its confidence interval, at up to `max_points` frames."""
    frames, values = _interpolate_curves(runs, column, max_points)
    return Band(frames, *statistics.estimate_mean(values))


def _normalize_curves(
    by_game: RunsByGame, column: str, baselines: Baselines, max_points: int | None = None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns frames, and for each game [runs, frames] in percent, with runs in order of seed."""
    groups = [sorted(runs, key=lambda run: run.seed) for runs in by_game.values()]
    frames, values = _interpolate_curves([r for runs in groups for r in runs], column, max_points)
    arrays = np.split(values, np.cumsum([len(runs) for runs in groups])[:-1])
    pairs: Iterable[tuple[str, Any]] = zip(by_game, arrays, strict=True)
    return frames, [100 * np.asarray(normalize_score(a, *baselines[game])) for game, a in pairs]


def compute_median_band(by_game: RunsByGame, column: str, baselines: Baselines) -> Band:
    """Takes each seed's median over games in percent, then the median over seeds, as DQN Zoo does.

    If the games have different seeds, no seed has such a curve. Each game's seeds are then
    combined first, and the band has no width.
    """
    frames, percent = _normalize_curves(by_game, column, baselines)
    if len({tuple(sorted(run.seed for run in runs)) for runs in by_game.values()}) > 1:
        percent = [np.median(array, axis=0, keepdims=True) for array in percent]
    return Band(frames, *statistics.estimate_median(np.median(percent, axis=0)))


def compute_iqm_band(by_game: RunsByGame, column: str, baselines: Baselines) -> Band:
    """Returns the IQM over all runs in percent, with its stratified bootstrap interval."""
    frames, percent = _normalize_curves(by_game, column, baselines, _MAX_IQM_POINTS)
    return Band(frames, *statistics.estimate_iqm_curve(percent))
