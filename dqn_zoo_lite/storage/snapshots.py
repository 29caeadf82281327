"""The best and the last network, saved separately so that they outlive the checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.storage import array_archive, results_table, run_directory, run_record
from dqn_zoo_lite.storage.results_table import Row
from dqn_zoo_lite.storage.run_record import RunRecord

SNAPSHOT_NAMES = ("best", "last")


class Snapshot(NamedTuple):
    params: Any
    iteration: int
    frame: int


def _get_snapshot_path(run_dir: Path, snapshot_name: str) -> Path:
    return run_dir / run_directory.NETWORKS / f"{snapshot_name}.zip"


def save_snapshot(
    run_dir: Path, record: RunRecord, snapshot_name: str, params: Any, row: Row
) -> None:
    """Saves `params`, the network at the end of the iteration of `row`."""
    path = _get_snapshot_path(run_dir, snapshot_name)
    path.parent.mkdir(exist_ok=True)
    header = {
        "identity": record.get_identity(),
        "iteration": row["iteration"],
        "frame": row["frame"],
    }
    array_archive.write_pytree(path, header, params)


def _find_snapshot(run_dir: Path, record: RunRecord, snapshot_name: str) -> Path:
    if snapshot_name not in SNAPSHOT_NAMES:
        raise ValidationError(
            f"The snapshot must be one of {', '.join(SNAPSHOT_NAMES)}, not {snapshot_name!r}."
        )
    path = _get_snapshot_path(run_dir, snapshot_name)
    if not path.exists():
        if snapshot_name == "best" and not record.settings["num_eval_frames"]:
            raise ValidationError(
                f"{run_dir} was never evaluated (--num_eval_frames=0), so it has no best network. "
                "Use --snapshot=last."
            )
        raise ValidationError(f"{path} is missing: it is written at the end of each iteration.")
    return path


def read_array_shapes(
    run_dir: Path, record: RunRecord, snapshot_name: str
) -> dict[str, tuple[int, ...]]:
    """The shape of each of a network's arrays, by `<layer>/<name>`."""
    header = array_archive.read_header(_find_snapshot(run_dir, record, snapshot_name))
    return {name: tuple(array["shape"]) for name, array in header["arrays"].items()}


def load_snapshot(run_dir: Path, record: RunRecord, snapshot_name: str, shapes: Any) -> Snapshot:
    """Loads a network, after checking it against `config.json` and, if present, `results.csv`.

    Args:
      run_dir: the run directory.
      record: its `config.json`.
      snapshot_name: one of `SNAPSHOT_NAMES`.
      shapes: a pytree with the structure, shapes and dtypes of the parameters.
    """
    path = _find_snapshot(run_dir, record, snapshot_name)
    # Training writes the networks first, so in this order they are never behind the table.
    scores = results_table.read_columns(run_dir, record)[results_table.SCORE_COLUMN]
    header = array_archive.read_header(path)
    run_record.check_identity(path, header, record)
    _check_iteration(path, header, record, scores)
    return Snapshot(
        array_archive.restore_pytree(path, shapes), header["iteration"], header["frame"]
    )


def _check_iteration(
    path: Path, header: Mapping[str, Any], record: RunRecord, scores: np.ndarray
) -> None:
    """Raises unless the network is of the iteration that `scores` selects, or of a later row."""
    iteration, num_iterations = header["iteration"], record.settings["num_iterations"]
    expected = results_table.find_best_index(scores) if path.stem == "best" else len(scores) - 1
    if iteration > num_iterations:
        mismatch = f"{run_directory.CONFIG} has num_iterations={num_iterations}"
    elif iteration < len(scores) and iteration != expected:
        mismatch = f"the {path.stem} iteration in {run_directory.RESULTS} is {expected}"
    else:
        return
    raise ValidationError(
        f"{path} is from iteration {iteration}, but {mismatch}: the files were copied at different "
        "times. Copy the whole run directory again."
    )
