"""The names of a run directory's files. docs/runs.md has the format."""

from pathlib import Path

from dqn_zoo_lite.errors import ValidationError

FORMAT = "dqn_zoo_lite run"

CONFIG = "config.json"
RESULTS = "results.csv"
CHECKPOINTS = "checkpoints"
NETWORKS = "networks"
TENSORBOARD = "tensorboard"
LEARNING_CURVE = "learning_curve.png"
_WRITTEN_BY_TRAINING = (CONFIG, RESULTS, CHECKPOINTS, NETWORKS, TENSORBOARD, LEARNING_CURVE)


def is_run_directory(directory: Path) -> bool:
    """Whether `directory` holds a run, as opposed to another program's `config.json`."""
    path = directory / CONFIG
    return path.is_file() and FORMAT.encode() in path.read_bytes()


def get_evaluation_paths(run_dir: Path, protocol: str) -> tuple[Path, Path]:
    """Returns the paths of an evaluation's episodes (CSV) and settings (JSON)."""
    return run_dir / f"evaluation_{protocol}.csv", run_dir / f"evaluation_{protocol}.json"


def check_no_conflicting_files(run_dir: Path) -> None:
    """A new run may be in a directory with other files, but never overwrites one."""
    for name in _WRITTEN_BY_TRAINING:
        if (run_dir / name).exists():
            raise ValidationError(
                f"{run_dir / name} exists and does not belong to a run. Move it, or choose another "
                "--run_dir."
            )
