"""A run's `results.csv`: one row per iteration, with DQN Zoo's columns first."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from dqn_zoo_lite.common import csv_io, files
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import run_directory, run_record

Row = dict[str, float]
Columns = dict[str, np.ndarray]

SCORE_COLUMN = "eval_episode_return"
_RATE_COLUMN = "eval_frame_rate"
# Users open `results.csv` in other programs, so its scores are checked against this second copy.
_SCORES_FILE = ".results_scores.json"
# Spreadsheets save 9 or more significant digits unless the user rounds.
_SCORE_TOLERANCE = 1e-8

# An agent has those that apply to it. The metrics of its loss and its sampler come last.
COLUMNS = (
    "iteration",
    "frame",
    "eval_episode_return",
    "train_episode_return",
    "eval_num_episodes",
    "train_num_episodes",
    "eval_frame_rate",
    "train_frame_rate",
    "train_exploration_epsilon",
    "train_state_value",
    "importance_sampling_exponent",
    "max_seen_priority",
    "normalized_return",
    "capped_normalized_return",
    "human_gap",
    "eval_value_estimate",
    "eval_discounted_return",
    "eval_num_frames",
    "eval_capped_episodes",
    "eval_score_rollovers",
    "train_loss",
    "train_num_updates",
    "train_num_frames",
)


class _StoredScores(pydantic.BaseModel):
    identity: dict[str, Any]
    scores: list[float | None]  # None for an iteration without an evaluation.


def order_columns(row: Mapping[str, float]) -> Row:
    return {name: row[name] for name in COLUMNS if name in row} | dict(row)


def format_rows(rows: Sequence[Mapping[str, float]]) -> str:
    """Returns CSV text with the union of the rows' columns, and NaN where a row lacks one."""
    names = list(order_columns({name: 0 for row in rows for name in row}))
    cells = ([row.get(name, math.nan) for name in names] for row in rows)
    return csv_io.encode_csv(names, cells, float_format="").decode()


def _parse_table(content: bytes, names: Collection[str] | None) -> Columns:
    return csv_io.parse_numeric_columns(content, "iteration", ("frame", SCORE_COLUMN), names)


def _check_schedule(columns: Columns, record: run_record.RunRecord) -> None:
    iterations, settings = columns["iteration"], record.settings
    if len(iterations) > settings["num_iterations"] + 1:
        raise ValueError(
            f"it ends at iteration {len(iterations) - 1}, but {run_directory.CONFIG} has "
            f"num_iterations={settings['num_iterations']}"
        )
    if (columns["frame"] != iterations * settings["num_train_frames"]).any():
        raise ValueError(
            f"its frames do not match num_train_frames={settings['num_train_frames']} in "
            f"{run_directory.CONFIG}"
        )


def _check_scores(columns: Columns, run_dir: Path, record: run_record.RunRecord) -> None:
    path = run_dir / _SCORES_FILE
    if not path.exists():
        # A measured frame rate has 16 significant digits, unless the table has been rounded.
        rates = columns.get(_RATE_COLUMN, np.empty(0))
        rates = rates[np.isfinite(rates)]
        if len(rates) and np.allclose(rates, rates.round(4), rtol=1e-15, atol=0):
            raise ValueError("its values have been rounded")
        return
    try:
        stored = _StoredScores.model_validate_json(path.read_bytes())
    except pydantic.ValidationError as error:
        raise UserError(f"{path} is corrupt: {error.errors()[0]['msg']}.") from None
    run_record.check_identity(run_dir / run_directory.RESULTS, dict(stored), record)
    # The lengths differ if a process was killed between writing the two files.
    actual = columns[SCORE_COLUMN][: len(stored.scores)]
    expected = np.array(stored.scores[: len(actual)], dtype=float)
    is_equal = np.isclose(actual, expected, rtol=_SCORE_TOLERANCE, atol=0, equal_nan=True)
    if not is_equal.all():
        index = np.argmin(is_equal)
        raise ValueError(
            f"{SCORE_COLUMN} is {actual[index]} at iteration {index}, but training wrote "
            f"{expected[index]}"
        )


def read_columns(
    run_dir: Path, record: run_record.RunRecord, names: Collection[str] | None = None
) -> Columns:
    """Returns the results so far, each column indexed by iteration.

    Args:
      run_dir: the run directory.
      record: its `config.json`.
      names: the columns to parse besides the iteration, frame and score; all of them if None.

    Raises:
      UserError: if the table is corrupt, has been filtered or rounded, or is another run's.
    """
    path = run_dir / run_directory.RESULTS
    if not path.exists():
        return {name: np.empty(0) for name in ("iteration", "frame", SCORE_COLUMN)}
    try:
        columns = _parse_table(path.read_bytes(), None if names is None else {*names, _RATE_COLUMN})
        _check_schedule(columns, record)
        _check_scores(columns, run_dir, record)
    except ValueError as error:
        advice = "Restore the original file"
        if any((run_dir / run_directory.CHECKPOINTS).glob("*.zip")):
            advice += ", or rename this one and rerun the training command to regenerate it"
        raise UserError(f"{path} is corrupt or has been edited: {error}. {advice}.") from None
    return columns


def read_rows(run_dir: Path) -> list[Row]:
    """Returns the results so far, in order of iteration, validated as by `read_columns`."""
    if not (run_dir / run_directory.RESULTS).exists():
        return []
    columns = read_columns(run_dir, run_record.read_record(run_dir))
    rows = np.column_stack(list(columns.values())).tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows]


def is_finished(record: run_record.RunRecord, row_count: int) -> bool:
    """Whether a table of `row_count` rows reaches `num_iterations`. Row 0 precedes training."""
    return row_count > record.settings["num_iterations"]


def check_copy_path(path: Path, run_dir: Path) -> None:
    """Rejects a `--results_csv_path` that holds anything but a prefix of the run's table."""
    results_path = run_dir / run_directory.RESULTS
    table = results_path.read_bytes() if results_path.exists() else b""
    if path.exists() and not (
        path.is_file() and path.stat().st_size <= len(table) and table.startswith(path.read_bytes())
    ):
        raise UserError(
            f"{path} exists and is not this run's table. Move it, or choose another "
            "--results_csv_path."
        )
    files.check_writable(path)


def write_table(run_dir: Path, table: str, copy_path: Path | None) -> None:
    """Writes the CSV text `table` to a run directory that has its record, and to `copy_path`."""
    if copy_path:  # Another run may have taken the path since the check at start-up.
        check_copy_path(copy_path, run_dir)
    stored = _StoredScores(
        identity=run_record.read_record(run_dir).get_identity(),
        scores=_parse_table(table.encode(), ())[SCORE_COLUMN].tolist(),
    )
    files.write_text(run_dir / _SCORES_FILE, stored.model_dump_json())
    files.write_text(run_dir / run_directory.RESULTS, table)
    if copy_path:
        files.write_text(copy_path, table)


def find_best_index(scores: Sequence[float] | np.ndarray) -> int | None:
    """Returns the last index of the highest score, or None if every score is NaN."""
    indices = [index for index in reversed(range(len(scores))) if not math.isnan(scores[index])]
    return max(indices, key=scores.__getitem__, default=None)


def find_best_row(rows: list[Row]) -> Row | None:
    """Returns the latest of the iterations with the highest evaluation score."""
    index = find_best_index([row[SCORE_COLUMN] for row in rows])
    return None if index is None else rows[index]
