"""A run's `evaluation_<protocol>.json` (conditions) and `evaluation_<protocol>.csv` (episodes)."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pydantic

from dqn_zoo_lite.common import csv_io, files
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import results_table, run_directory, run_record

_EPISODE_COLUMNS = ("return", "frames", "capped", "score_rollovers")


class EvaluationRecord(pydantic.BaseModel, frozen=True, extra="allow"):
    """The contents of `evaluation_<protocol>.json`. Fields that are not declared are preserved.

    Attributes:
      protocol: the name of the evaluation protocol.
      snapshot: which network was evaluated.
      run_iterations: the last iteration in `results.csv` at the time of the evaluation.
      num_episodes: the number of episodes.
      epsilon: the exploration epsilon.
      max_frames_per_episode: the time limit, in frames.
      sticky_action_probability: the probability that the emulator repeats the previous action.
      starts_sha256: the hash of the start states' file, if one was used.
      seed: the evaluation's seed, which is combined with the run's.
      iteration: the iteration at which the network was saved.
      frame: the frame at which the network was saved.
      noisy: whether the network's noise was on.
      code_hash: the hash of the source that ran the evaluation.
      identity: the run's identity. Set by `write_evaluation`; absent in release 0.1.0.
      episodes_checksum: the hash of the episodes. Set by `write_evaluation`; absent in 0.1.0.
    """

    protocol: str
    snapshot: Literal["best", "last"]
    run_iterations: int
    num_episodes: pydantic.PositiveInt
    epsilon: float
    max_frames_per_episode: int
    sticky_action_probability: float
    starts_sha256: str | None
    seed: int
    iteration: int
    frame: int
    noisy: bool
    code_hash: str
    identity: dict[str, Any] | None = None
    episodes_checksum: str | None = None


class EpisodeStatistics(Protocol):
    """The part of the evaluator's episode type that is stored."""

    @property
    def score(self) -> float: ...
    @property
    def frames(self) -> int: ...
    @property
    def capped(self) -> bool: ...
    @property
    def score_rollovers(self) -> int: ...


class EpisodeRow(NamedTuple):
    """One row of `evaluation_<protocol>.csv`."""

    score: float
    frames: int
    capped: bool  # Whether the time limit truncated the episode.
    score_rollovers: int


class Evaluation(NamedTuple):
    record: EvaluationRecord
    episodes: list[EpisodeRow]
    is_current: bool  # False if the run has trained further since.


def _compute_checksum(values: np.ndarray) -> str:
    """Hashes [episodes, fields of `EpisodeRow`]."""
    # As float32, because pandas and spreadsheets change the last digits of a float64.
    return hashlib.sha256((values + 0.0).astype("<f4").tobytes()).hexdigest()[:16]


def write_evaluation(
    run_dir: Path, record: EvaluationRecord, episodes: Sequence[EpisodeStatistics]
) -> Path:
    """Writes both files, adding the run's identity and the checksum. Returns the CSV's path."""
    episodes_path, record_path = run_directory.get_evaluation_paths(run_dir, record.protocol)
    rows = [EpisodeRow(float(e.score), e.frames, e.capped, e.score_rollovers) for e in episodes]
    stamps = {
        "identity": run_record.read_record(run_dir).get_identity(),
        "episodes_checksum": _compute_checksum(np.array(rows, dtype=float)),
    }
    cells = (
        (index, row.score, row.frames, int(row.capped), row.score_rollovers)
        for index, row in enumerate(rows)
    )
    table = csv_io.encode_csv(("episode", *_EPISODE_COLUMNS), cells, float_format="")
    record_path.unlink(missing_ok=True)  # A kill must not leave new episodes with an old record.
    files.write_text(episodes_path, table.decode())
    files.write_json(record_path, record.model_dump() | stamps)
    return episodes_path


def _parse_record(content: bytes) -> EvaluationRecord:
    try:
        return EvaluationRecord.model_validate_json(content)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        raise ValueError(": ".join([*map(str, first_error["loc"]), first_error["msg"]])) from None


def _check_run(
    record: EvaluationRecord, protocol: str, run: run_record.RunRecord, scores: np.ndarray
) -> None:
    """Raises ValueError unless `record` can be of the run with these per-iteration `scores`."""
    last_iteration = len(scores) - 1
    if record.run_iterations > last_iteration:
        raise ValueError(
            f"it has run_iterations={record.run_iterations}, but {run_directory.RESULTS} has "
            f"{len(scores)} rows"
        )
    expected: dict[str, Any] = {
        "protocol": protocol,
        "frame": record.iteration * run.settings["num_train_frames"],
    }
    if record.identity is None:
        expected["sticky_action_probability"] = run.settings["sticky_action_probability"]
    else:
        expected["identity"] = run.get_identity()
    if record.run_iterations == last_iteration:
        is_best = record.snapshot == "best"
        expected["iteration"] = results_table.find_best_index(scores) if is_best else last_iteration
    for name, value in expected.items():
        if getattr(record, name) != value:
            raise ValueError(f"it has {name}={getattr(record, name)}, but the run has {value}")


def _parse_episodes(content: bytes, record: EvaluationRecord) -> list[EpisodeRow]:
    columns = csv_io.parse_numeric_columns(content, "episode", _EPISODE_COLUMNS)
    values = np.column_stack([columns[name] for name in _EPISODE_COLUMNS])
    complete_count = np.isfinite(values).all(axis=1).sum()
    if not complete_count == len(values) == record.num_episodes:
        raise ValueError(
            f"it has {complete_count} complete episodes in {len(values)} rows, but the record has "
            f"num_episodes={record.num_episodes}"
        )
    if record.episodes_checksum not in (None, _compute_checksum(values)):
        raise ValueError(f"it does not match episodes_checksum={record.episodes_checksum}")
    scores, *counts = values.T
    frames, truncated, rollovers = np.array(counts, dtype=int).tolist()
    return list(map(EpisodeRow, scores.tolist(), frames, map(bool, truncated), rollovers))


def read_evaluation(
    run_dir: Path, protocol: str, results: results_table.Columns | None = None
) -> Evaluation | None:
    """Returns the run's evaluation under `protocol`, or None if it has no record of one.

    Args:
      run_dir: the run directory.
      protocol: the name of the evaluation protocol.
      results: the run's `results_table.read_columns`, if the caller has read them already.

    Raises:
      UserError: if a file is corrupt, incomplete or edited, or comes from another run.
    """
    episodes_path, record_path = run_directory.get_evaluation_paths(run_dir, protocol)
    if not record_path.exists():
        return None
    run = run_record.read_record(run_dir)
    scores = (results or results_table.read_columns(run_dir, run, ()))[results_table.SCORE_COLUMN]
    advice = "Restore the original file, or evaluate the run again."
    try:
        record = _parse_record(record_path.read_bytes())
        _check_run(record, protocol, run, scores)
    except ValueError as error:
        raise UserError(
            f"{record_path} is corrupt or comes from another run: {error}. {advice}"
        ) from None
    try:
        episodes = _parse_episodes(episodes_path.read_bytes(), record)
    except FileNotFoundError:
        raise UserError(f"{episodes_path} is missing. {advice}") from None
    except ValueError as error:
        raise UserError(
            f"{episodes_path} is corrupt or has been edited: {error}. {advice}"
        ) from None
    return Evaluation(record, episodes, is_current=record.run_iterations == len(scores) - 1)
