"""The papers' per-game scores, baselines and game sets. data/SOURCES.md lists the sources."""

import collections
import csv
import functools
import importlib.resources
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dqn_zoo_lite.parts.environments.baselines import load_baselines

Baselines = Mapping[str, tuple[float, float]]  # For each game, the random and the human score.

# Aitchison et al. 2023: five games whose weighted log scores predict the median over 57.
ATARI5_WEIGHTS = {
    "battle_zone": 0.3820,
    "double_dunk": 0.0679,
    "name_this_game": 0.3108,
    "phoenix": 0.1241,
    "qbert": 0.0805,
}

# The games of van Hasselt et al. 2016, Figure 3, which compares value estimates with returns.
OVERESTIMATION_GAMES = (
    "alien",
    "space_invaders",
    "time_pilot",
    "zaxxon",
    "wizard_of_wor",
    "asterix",
)

_STICKY_SOURCES = ("clark_2025",)

_REASONS = {
    "": "",
    "video_pinball": "its mean recomputes only with Video Pinball's random score set to 0",
    "three_games_lost": "no copy of its table has jamesbond, riverraid or up_n_down",
    "more_runs": "the released scores hold 52 to 60 runs a game, and it reportedly used 50",
}


class PrintedSummary(NamedTuple):
    """The aggregates that a paper prints, as text so that their precision is preserved."""

    games: int
    median: str
    mean: str  # Empty where the paper gives none, as is `iqm`.
    iqm: str
    reason: str  # Why the per-game scores give another figure, if they do.


class Column(NamedTuple):
    """One agent's column in one paper's table."""

    source: str
    protocol: str
    agent: str
    training_frames: int
    scores: Mapping[str, float]  # For each game, the mean over runs.
    run_scores: Mapping[str, list[float]]  # Empty unless the authors released each run's score.
    printed: PrintedSummary | None

    @property
    def sticky_action_probability(self) -> float:
        return 0.25 if self.source in _STICKY_SOURCES else 0.0


def _read_rows(name: str) -> list[dict[str, str]]:
    table = importlib.resources.files(__package__) / "data" / name
    return list(csv.DictReader(table.read_text().splitlines()))


@functools.cache
def _load_columns() -> Mapping[tuple[str, str, str], Column]:
    means: dict[tuple[str, str, str, int], dict[str, float]] = collections.defaultdict(dict)
    run_scores: dict[tuple[str, str, str, int], dict[str, list[float]]] = {}
    for row in _read_rows("published_scores.csv"):
        key = (row["source"], row["protocol"], row["agent"], 200_000_000)
        means[key][row["game"]] = float(row["score"])
    for row in _read_rows("atari100k_scores.csv") + _read_rows("atari100k_run_scores.csv"):
        key = (row["source"], "noop_30min", row["agent"], 400_000)
        if "scores" in row:
            scores = [float(score) for score in row["scores"].split()]
            run_scores.setdefault(key, {})[row["game"]] = scores
            means[key][row["game"]] = float(np.mean(scores))
        else:
            means[key][row["game"]] = float(row["mean"])
    printed = {
        (row["source"], row["protocol"], row["agent"]): PrintedSummary(
            int(row["games"]), row["median"], row["mean"], row["iqm"], _REASONS[row["reason"]]
        )
        for row in _read_rows("printed_summaries.csv")
    }
    return {
        key[:3]: Column(*key, scores, run_scores.get(key, {}), printed.get(key[:3]))
        for key, scores in means.items()
    }


def list_sources() -> list[str]:
    return sorted({source for source, _, _ in _load_columns()})


def get_columns(source: str) -> list[Column]:
    """The agents of one paper, under each protocol that it reports."""
    return [
        column
        for column in _load_columns().values()
        if column.source == source and column.agent not in ("random", "human")
    ]


@functools.cache
def get_baselines(name: str) -> Baselines:
    """The random and human scores of `noop_5min`, `noop_30min` or `human_starts`."""
    if name == "noop_30min":
        return load_baselines()
    random, human = (
        _load_columns()["van_hasselt_2016", name, agent].scores for agent in ("random", "human")
    )
    return {game: (random[game], human[game]) for game in random}


def load_dqn_zoo_median_curves() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each of DQN Zoo's agents, frames and the median score over 57 games in percent."""
    points = collections.defaultdict(list)
    for row in _read_rows("dqn_zoo_median_curves.csv"):
        points[row["agent"]].append((float(row["frames_millions"]) * 1e6, float(row["median_pct"])))
    return {agent: tuple(np.transpose(pairs)) for agent, pairs in points.items()}


GAME_SETS: Mapping[str, tuple[str, ...]] = {
    "atari57": tuple(sorted(get_baselines("noop_30min"))),
    "atari49": tuple(sorted(get_baselines("noop_5min"))),
    "atari100k": tuple(sorted(get_columns("van_hasselt_2019")[0].scores)),
    "atari5": tuple(ATARI5_WEIGHTS),
}
