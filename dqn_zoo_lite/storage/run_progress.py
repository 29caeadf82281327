"""How far a stored run has trained. After a kill, its checkpoint may be ahead of its results."""

import contextlib
import shutil
from pathlib import Path

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import (
    array_archive,
    checkpoints,
    results_table,
    run_directory,
    run_record,
)


def find_reached_iteration(run_dir: Path) -> int:
    """Returns the last iteration whose training is complete, or -1."""
    row_count = len(results_table.read_rows(run_dir))
    if results_table.is_finished(run_record.read_record(run_dir), row_count):
        return row_count - 1  # Reading a checkpoint verifies gigabytes.
    for path in reversed(checkpoints.list_checkpoints(run_dir)):
        with contextlib.suppress(array_archive.CorruptArchiveError):
            header = array_archive.read_header(path)
            return max(row_count, len(header["rows"]) + bool(header.get("pending_row"))) - 1
    return row_count - 1


def has_training(run_dir: Path) -> bool:
    """Whether any file is from after frame 0. An unreadable file counts, since it may be."""
    read_header = array_archive.read_header
    try:
        return (
            any(row["frame"] for row in results_table.read_rows(run_dir))
            or any(read_header(p)["frame"] for p in run_dir.glob(f"{run_directory.NETWORKS}/*.zip"))
            or any(
                read_header(path)["progress"]["frames"]
                for path in checkpoints.list_checkpoints(run_dir)
            )
        )
    except UserError:
        return True


def delete_untrained_outputs(run_dir: Path) -> None:
    """Deletes the outputs of a run for which `has_training` is false, but not `config.json`."""
    for name in (run_directory.RESULTS, run_directory.LEARNING_CURVE):
        (run_dir / name).unlink(missing_ok=True)
    for name in (run_directory.NETWORKS, run_directory.CHECKPOINTS, run_directory.TENSORBOARD):
        if (run_dir / name).exists():
            shutil.rmtree(run_dir / name)
