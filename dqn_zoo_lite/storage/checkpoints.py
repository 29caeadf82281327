"""A run's numbered checkpoints. The latest is authoritative: all other outputs derive from it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import array_archive, run_directory, run_record
from dqn_zoo_lite.storage.results_table import Row

# Format 1's names for what the code names differently. Array names are rewritten in this order.
_STORED_ARRAY_NAMES = {
    "^state/agent/": "state/learned/",
    "^state/learned/actor/keys/rng_key$": "state/learned/actor/keys/stream",
    "^state/buffer/": "state/stored/",
    "^state/stored/replay/frames/episode_steps$": "state/stored/replay/frames/ages",
    "^state/stored/sampling/": "state/stored/sampler/",
    "^state/stored/sampler/sampler_state": "state/stored/sampler/rule",
    "^state/stored/sampler/rule/priority_tree/": "state/stored/sampler/rule/masses/",
    "^state/stored/sampler/rule/sorted_priorities$": "state/stored/sampler/rule/ladder",
}
_STORED_COUNTER_NAMES = {
    "episode_returns": "scores",
    "iteration_frames": "new_frames",
    "iteration_updates": "new_updates",
    "iteration_episodes": "new_episodes",
    "iteration_return_sum": "new_return_sum",
    "iteration_seconds": "new_seconds",
}
# Arrays that keep their initial values if the checkpoint predates them.
_OPTIONAL_ARRAY_PREFIXES = (
    "state/learned/learner/metric_sums/",
    "state/learned/learner/update_count",
)
_PIXELS = "state/stored/replay/frames/pixels"


class CheckpointArrays(NamedTuple):
    state: Any  # The `TrainState`, on the device.
    best_params: Any
    iteration_params: Any  # The network at the end of the latest iteration, or None if unknown.


class CheckpointHeader(NamedTuple):
    counters: Mapping[str, Any]  # The fields of `TrainerCounters`.
    rows: list[Row]
    pending_row: Row | None  # The training columns of an iteration whose evaluation is unfinished.
    environments: list[Any] | None


def list_checkpoints(run_dir: Path) -> list[Path]:
    """Oldest first."""
    return sorted((run_dir / run_directory.CHECKPOINTS).glob("[0-9]" * 8 + ".zip"))


def check_checkpoint_exists(run_dir: Path) -> None:
    """A run whose checkpoints were deleted must not restart from newly initialized weights."""
    names = (run_directory.RESULTS, run_directory.NETWORKS)
    if any((run_dir / name).exists() for name in names) and not list_checkpoints(run_dir):
        raise UserError(
            f"{run_dir} has results but no checkpoint, so it cannot be resumed or extended. Its "
            "networks can still be evaluated; a new run needs another --run_dir."
        )


def _flatten_with_stored_names(arrays: CheckpointArrays) -> dict[str, Any]:
    leaves = {}
    for name, leaf in array_archive.flatten_with_names(arrays).items():
        for pattern, replacement in _STORED_ARRAY_NAMES.items():
            name = re.sub(pattern, replacement, name)
        leaves[name] = leaf
    return leaves


class CheckpointManager:
    """Keeps the latest checkpoint and the valid one before it.

    Args:
      run_dir: the run directory, whose lock the caller holds.
      record: the run's `config.json`.
      run_index: the run's index on the state's leading axis, or None if it has no run axis.
    """

    def __init__(
        self, run_dir: Path, record: run_record.RunRecord, run_index: int | None = None
    ) -> None:
        self._run_dir, self._record, self._run_index = run_dir, record, run_index
        self._directory = run_dir / run_directory.CHECKPOINTS
        self._last_valid_path: Path | None = None

    def save_checkpoint(
        self, header: CheckpointHeader, arrays: CheckpointArrays, used_frame_count: int
    ) -> None:
        """`used_frame_count` is the number of indices after which the frame buffer is all zero."""
        self._directory.mkdir(exist_ok=True)
        earlier = list_checkpoints(self._run_dir)
        path = self._directory / f"{int(earlier[-1].stem) + 1 if earlier else 0:08d}.zip"
        for stale in {*earlier, *self._directory.glob(".*.partial")} - {self._last_valid_path}:
            stale.unlink()
        stored_header = {
            "identity": self._record.get_identity(),
            "progress": {_STORED_COUNTER_NAMES.get(k, k): v for k, v in header.counters.items()},
            "rows": header.rows,
            "pending_row": header.pending_row,
            "environments": header.environments,
        }
        leaves = _flatten_with_stored_names(arrays)
        array_archive.write_pytree(
            path, stored_header, leaves, {_PIXELS: used_frame_count}, self._run_index
        )
        self._last_valid_path = path

    def restore_latest(
        self, template: CheckpointArrays, log_message: Callable[[str], None]
    ) -> tuple[CheckpointHeader, CheckpointArrays] | None:
        """The latest valid checkpoint, or None if there is none. Donates `template.state`."""
        latest = self._find_latest_valid(log_message)
        if latest is None:
            return None
        path, header = latest
        if not any(name.startswith("iteration_params/") for name in header["arrays"]):
            template = template._replace(iteration_params=None)
        leaves = _flatten_with_stored_names(template)
        stored_leaves = {
            name: leaf
            for name, leaf in leaves.items()
            if name in header["arrays"] or not name.startswith(_OPTIONAL_ARRAY_PREFIXES)
        }
        restored = leaves | array_archive.restore_pytree(path, stored_leaves, self._run_index)
        arrays = jax.tree.unflatten(jax.tree.structure(template), [restored[n] for n in leaves])
        field_names = {stored: name for name, stored in _STORED_COUNTER_NAMES.items()}
        counters = {field_names.get(key, key): value for key, value in header["progress"].items()}
        self._last_valid_path = path
        return (
            CheckpointHeader(
                counters, header["rows"], header.get("pending_row"), header["environments"]
            ),
            arrays,
        )

    def _find_latest_valid(
        self, log_message: Callable[[str], None]
    ) -> tuple[Path, dict[str, Any]] | None:
        errors = []
        for path in reversed(list_checkpoints(self._run_dir)):
            try:
                header = array_archive.read_header(path)
            except array_archive.CorruptArchiveError as error:
                errors.append(error)
                continue
            run_record.check_identity(path, header, self._record)
            if errors:
                log_message(f"{errors[0]} Resuming from the previous checkpoint, {path.name}.")
            return path, header
        if errors:
            raise UserError(f"{errors[0]} No valid checkpoint is left, so the run cannot resume.")
        return None
