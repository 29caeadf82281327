"""`load_results`: the learning curves under a path, as one pandas DataFrame."""

import os
import warnings
from pathlib import Path

import pandas as pd

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.report.analysis.variants import group_runs
from dqn_zoo_lite.studies.report.readers.discovery import read_inputs

_INTEGER_COLUMNS = ("iteration", "frame")


def load_results(path: str | os.PathLike[str], *, ignore_code_hash: bool = False) -> pd.DataFrame:
    """Returns one row per run and iteration, for finished and unfinished runs alike.

    The columns are `agent` (the label that a report gives the run), `environment_name`, `seed`,
    `finished`, `origin` (its path), and those of `results.csv`, with NaN where a run lacks one.
    Inputs that are left out, such as a second copy of a run, raise a warning.

    Args:
      path: a run directory, a directory to search, or a file of learning curves.
      ignore_code_hash: whether runs that differ only in their source code share a label.

    Raises:
      UserError: if `path` has no learning curves, or one of its files is corrupt.
    """
    inputs = read_inputs([Path(path).expanduser()])
    frames = [
        pd.DataFrame(
            {
                "agent": str(variant.label),
                "environment_name": run.game,
                "seed": int(run.seed) if run.seed.isdecimal() else run.seed or None,
                "finished": run.is_finished,
                "origin": run.origin,
                **run.curve,
            }
        )
        for variant in group_runs(inputs.runs, inputs.notes, ignore_code_hash)
        for run in variant.runs
        if len(run.curve.get("frame", ()))
    ]
    if not frames:
        raise UserError(f"{path} has no run with results and no file of learning curves.")
    for note in inputs.notes:
        if note.startswith("Left out"):
            warnings.warn(note, stacklevel=2)
    results = pd.concat(frames, ignore_index=True)
    integers = [
        name for name in _INTEGER_COLUMNS if name in results and (results[name] % 1 == 0).all()
    ]
    return results.astype(dict.fromkeys(integers, "int64"))
