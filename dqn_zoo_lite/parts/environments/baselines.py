"""Random and human scores of the Atari games, and score normalization."""

import csv
import functools
import importlib.resources
from collections.abc import Mapping


@functools.cache
def load_baselines() -> Mapping[str, tuple[float, float]]:
    """The baselines of the 57 games for no-op starts and 30-minute episodes.

    From Wang et al. 2016 (arXiv 1511.06581), Table 2, which DQN Zoo uses too.
    """
    table = importlib.resources.files(__package__) / "data/human_random_scores.csv"
    rows = csv.DictReader(table.read_text().splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def normalize_score(score: float, random: float, human: float) -> float:
    """0 is a random policy and 1 is human (Schaul et al. 2016, equation 4)."""
    return (score - random) / abs(human - random)
