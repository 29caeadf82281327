"""An evaluation is read back exactly, and is never attributed to another run."""

import json
import shutil

import pandas as pd
import pytest
from report_fixtures import write_evaluation, write_run

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage.evaluation_record import EpisodeRow, read_evaluation

RETURNS = [1 / 3, -21.0, 7.25]
PROTOCOL = "noop_30min"


@pytest.fixture
def run_dir(tmp_path):
    run_dir = write_run(tmp_path / "run", scores=(0, 9, 5))
    write_evaluation(run_dir, RETURNS, capped=1, rollovers=2, game_mode=3)
    return run_dir


def remove_new_fields(run_dir):
    """Leaves the fields that release 0.1.0 wrote."""
    path = run_dir / f"evaluation_{PROTOCOL}.json"
    fields = json.loads(path.read_text())
    del fields["identity"], fields["episodes_checksum"]
    path.write_text(json.dumps(fields))


def copy_evaluation(source, destination):
    for path in source.glob("evaluation_*"):
        shutil.copy(path, destination)


@pytest.mark.parametrize("is_released_format", [False, True])
def test_round_trip(run_dir, is_released_format):
    if is_released_format:
        remove_new_fields(run_dir)
    record, episodes, is_current = read_evaluation(run_dir, PROTOCOL)
    assert (record.iteration, record.frame, record.game_mode) == (1, 1_000_000, 3)
    assert is_current
    assert episodes[0] == EpisodeRow(1 / 3, 1000, True, 2)
    assert [episode.score for episode in episodes] == RETURNS
    assert read_evaluation(run_dir, "noop_5min") is None


def test_evaluation_of_another_seed_is_rejected(run_dir, tmp_path):
    other_dir = write_run(tmp_path / "other", seed=2, scores=(0, 9, 5))
    copy_evaluation(run_dir, other_dir)
    with pytest.raises(UserError, match="another run: it has identity="):
        read_evaluation(other_dir, PROTOCOL)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scores": (0,), "num_iterations": 0}, "run_iterations=2"),
        ({"scores": (0, 5, 9)}, "iteration=1, but the run has 2"),
        ({"num_train_frames": 5}, "frame=1000000, but the run has 5"),
        ({"sticky_action_probability": 0.25}, "sticky_action_probability=0.0"),
    ],
)
def test_released_format_is_checked_against_run(run_dir, tmp_path, settings, message):
    remove_new_fields(run_dir)
    other_dir = write_run(tmp_path / "other", **{"scores": (0, 9, 5)} | settings)
    copy_evaluation(run_dir, other_dir)
    with pytest.raises(UserError, match=message):
        read_evaluation(other_dir, PROTOCOL)


def test_evaluation_before_extension_is_not_current(run_dir, tmp_path):
    extended_dir = write_run(tmp_path / "extended", scores=(0, 9, 5, 11), num_iterations=3)
    copy_evaluation(run_dir, extended_dir)
    assert not read_evaluation(extended_dir, PROTOCOL).is_current


def test_sorted_episodes_keep_their_values(run_dir):
    path = run_dir / f"evaluation_{PROTOCOL}.csv"
    pd.read_csv(path).sort_values("return").to_csv(path, float_format="%.15g")
    episodes = read_evaluation(run_dir, PROTOCOL).episodes
    assert [episode.score for episode in episodes] == pytest.approx(RETURNS)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.round(1), "does not match episodes_checksum"),
        (lambda table: table.head(2), "2 complete episodes in 2 rows"),
        (lambda table: table.replace(7.25, None), "2 complete episodes in 3 rows"),
        (lambda table: table[table["return"] > 0], "expected episode 1, but found 2"),
    ],
)
def test_edited_episodes_are_rejected(run_dir, edit, message):
    path = run_dir / f"evaluation_{PROTOCOL}.csv"
    edit(pd.read_csv(path)).to_csv(path, index=False)
    with pytest.raises(UserError, match=message):
        read_evaluation(run_dir, PROTOCOL)


def test_missing_episodes_are_rejected(run_dir):
    (run_dir / f"evaluation_{PROTOCOL}.csv").unlink()
    with pytest.raises(UserError, match=r"evaluation_noop_30min\.csv is missing"):
        read_evaluation(run_dir, PROTOCOL)


def test_invalid_field_is_named(run_dir):
    path = run_dir / f"evaluation_{PROTOCOL}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"epsilon": "low"}))
    with pytest.raises(UserError, match="epsilon: Input should be a valid number"):
        read_evaluation(run_dir, PROTOCOL)
