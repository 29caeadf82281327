"""An edited or partial results.csv gives the original values or an error."""

import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
from report_fixtures import write_run

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import results_table, run_record

SCORES = [-20.5, 10 / 3, 2 / 7]
RELEASED_RUN = Path(__file__).parents[1] / "data/run_format_1"


def write_results(run_dir, **settings):
    write_run(run_dir, scores=(), **settings)
    rows = [
        {"iteration": i, "frame": i * 1_000_000, "eval_episode_return": x, "train_loss": math.nan}
        for i, x in enumerate(SCORES)
    ]
    results_table.write_table(run_dir, results_table.format_rows(rows), None)
    return run_dir / "results.csv"


def read_scores(run_dir):
    return [row["eval_episode_return"] for row in results_table.read_rows(run_dir)]


def test_format_rows_writes_union_of_columns():
    rows = [{"iteration": 0, "train_loss": 1 / 3}, {"iteration": 1, "train_x": 2.5, "frame": 7}]
    assert results_table.format_rows(rows) == (
        "iteration,frame,train_loss,train_x\n0,nan,0.3333333333333333,nan\n1,7,nan,2.5\n"
    )


@pytest.mark.parametrize(
    "export",
    [
        lambda table: table.to_csv(),
        lambda table: table.sort_values("eval_episode_return", ascending=False).to_csv(index=False),
        lambda table: table.iloc[:, ::-1].to_csv(index=False),
        lambda table: "\ufeff" + table.to_csv(index=False, float_format="%.10g") + ",,,\r\n",
    ],
    ids=["index_column", "sorted", "reordered_columns", "spreadsheet"],
)
def test_lossless_edit_preserves_scores(tmp_path, export):
    path = write_results(tmp_path / "run")
    path.write_text(export(pd.read_csv(path)), encoding="utf-8")
    rows = results_table.read_rows(path.parent)
    assert read_scores(path.parent) == pytest.approx(SCORES, rel=1e-9)
    assert set(rows[0]) == {"iteration", "frame", "eval_episode_return", "train_loss"}
    assert math.isnan(rows[0]["train_loss"])


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda table: table.iloc[[0, 2]].to_csv(), "expected iteration 1, but found 2"),
        (lambda table: table.iloc[[0, 1, 1]].to_csv(), "expected iteration 2, but found 1"),
        (lambda table: table.round(2).to_csv(), "is 3.33 at iteration 1"),
        (lambda table: table.assign(frame=table.frame / 1e6).to_csv(), "num_train_frames=1000000"),
        (lambda table: table.to_csv()[:-8], "row 3 has 4 cells; expected 5"),
        (lambda table: table.to_csv(sep=";"), "0 columns named 'iteration'"),
        (lambda table: "", "0 columns named 'iteration'"),
    ],
    ids=["filtered", "repeated", "rounded", "rescaled", "truncated", "semicolons", "empty"],
)
def test_lossy_edit_is_rejected(tmp_path, export, message):
    path = write_results(tmp_path / "run")
    path.write_text(export(pd.read_csv(path)))
    with pytest.raises(UserError, match=message) as error:
        results_table.read_rows(path.parent)
    assert str(error.value).endswith("Restore the original file.")


def test_rounding_is_detected_in_released_format(tmp_path):
    run_dir = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    assert read_scores(run_dir) == [-0.5294117647058824, 1.0]
    pd.read_csv(run_dir / "results.csv").round(2).to_csv(run_dir / "results.csv")
    with pytest.raises(UserError, match=r"rounded.*rerun the training command"):
        results_table.read_rows(run_dir)


def test_results_of_another_run_are_rejected(tmp_path):
    write_results(tmp_path / "first")
    write_results(tmp_path / "second", seed=2)
    shutil.copy(tmp_path / "second/config.json", tmp_path / "first")
    with pytest.raises(UserError, match=r"results\.csv.*config\.json"):
        results_table.read_rows(tmp_path / "first")


def test_table_without_last_row_is_unfinished(tmp_path):
    path = write_results(tmp_path / "run")
    record = run_record.read_record(path.parent)
    assert results_table.is_finished(record, len(read_scores(path.parent)))
    pd.read_csv(path).head(2).to_csv(path)
    assert not results_table.is_finished(record, len(read_scores(path.parent)))


def test_best_index_is_last_maximum():
    assert results_table.find_best_index([math.nan, 3, 1, 3, math.nan]) == 3
    assert results_table.find_best_index([math.nan]) is None
