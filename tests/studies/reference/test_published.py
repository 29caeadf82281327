"""The shipped scores give the figures that the papers print."""

import numpy as np
import pytest

from dqn_zoo_lite.parts.environments.baselines import load_baselines, normalize_score
from dqn_zoo_lite.parts.environments.names import canonical_game
from dqn_zoo_lite.studies.reference import published_scores

COLUMNS = [
    column
    for source in published_scores.list_sources()
    for column in published_scores.get_columns(source)
]


def test_game_sets():
    sizes = {name: len(set(games)) for name, games in published_scores.GAME_SETS.items()}
    assert sizes == {"atari57": 57, "atari49": 49, "atari100k": 26, "atari5": 5}
    all_games = published_scores.GAME_SETS["atari57"]
    assert [canonical_game(game) for game in all_games] == list(all_games)
    assert all(set(games) <= set(all_games) for games in published_scores.GAME_SETS.values())


def test_baselines_differ_by_protocol():
    assert published_scores.get_baselines("noop_5min")["alien"] == pytest.approx(
        (227.8, 6875), abs=0.5
    )
    assert published_scores.get_baselines("noop_30min")["alien"] == (227.8, 7127.7)
    assert published_scores.get_baselines("human_starts")["video_pinball"] == (20452, 15641.1)
    assert all(set(c.scores) <= set(published_scores.get_baselines(c.protocol)) for c in COLUMNS)


@pytest.mark.parametrize(
    "column",
    [c for c in COLUMNS if c.printed and c.source not in ("hessel_2018", "schwarzer_2023")],
    ids=lambda column: "-".join(column[:3]),
)
def test_printed_summary_recomputes(column):
    printed, baselines = column.printed, dict(published_scores.get_baselines(column.protocol))
    if "Video Pinball" in printed.reason:
        baselines["video_pinball"] = (0, baselines["video_pinball"][1])
    games = published_scores.GAME_SETS["atari49"] if printed.games == 49 else column.scores
    random, human = np.array([baselines[game] for game in games]).T
    percent = (
        100 * (np.array([column.scores[game] for game in games]) - random) / abs(human - random)
    )
    tolerance = 0.6 if printed.reason or "." not in printed.mean else 0.1
    assert len(games) == printed.games
    assert np.median(percent) == pytest.approx(float(printed.median), abs=tolerance)
    assert percent.mean() == pytest.approx(float(printed.mean), abs=tolerance)


def test_training_lengths_and_reference_curves():
    assert {c.training_frames for c in published_scores.get_columns("agarwal_2021")} == {400_000}
    assert {c.training_frames for c in published_scores.get_columns("hessel_2018")} == {200_000_000}
    frames, medians = published_scores.load_dqn_zoo_median_curves()["rainbow"]
    assert (frames[-1], medians[-1]) == (200e6, 186.9)


def test_btr_column_is_sticky_and_has_its_known_median():
    (column,), baselines = published_scores.get_columns("clark_2025"), load_baselines()
    scores = [normalize_score(score, *baselines[game]) for game, score in column.scores.items()]
    assert np.median(scores) == pytest.approx(3.92, abs=0.005)
    assert {c.source for c in COLUMNS if c.sticky_action_probability} == {"clark_2025"}
