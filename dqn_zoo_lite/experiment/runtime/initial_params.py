"""Starts a run from another run's network. None of that run's code is needed."""

from pathlib import Path
from typing import Any

import jax

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.storage import array_archive, run_record, snapshots


def load_initial_params(source_dir: Path, new_params: Any) -> tuple[Any, list[str]]:
    """Returns the parameters, and the names of the layers that keep their new initialization.

    Args:
      source_dir: the run directory whose `last` network is copied.
      new_params: NumPy parameters. A layer is kept whole if any of its shapes differs.
    """
    record = run_record.read_record(source_dir)
    stored_shapes = snapshots.read_array_shapes(source_dir, record, "last")
    matching = {
        layer: values
        for layer, values in new_params.items()
        if all(
            stored_shapes.get(name) == leaf.shape
            for name, leaf in array_archive.flatten_with_names({layer: values}).items()
        )
    }
    if not matching:
        raise ValidationError(
            f"--initial_params_dir: no layer of {source_dir} has the name and shape of a layer of "
            "this network."
        )
    shapes = jax.eval_shape(lambda: matching)
    loaded = snapshots.load_snapshot(source_dir, record, "last", shapes).params
    return {**new_params, **loaded}, sorted(new_params.keys() - matching.keys())
