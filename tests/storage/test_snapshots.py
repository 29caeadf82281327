"""A network is checked against the other files of its run."""

import numpy as np
import pytest
import report_fixtures

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import run_record, snapshots

PARAMS = {"w": np.float32([1, 2])}


def save_and_load(run_dir, snapshot_name, iteration, source_dir=None):
    row = {"iteration": iteration, "frame": iteration * 1_000_000}
    source_record = run_record.read_record(source_dir or run_dir)
    snapshots.save_snapshot(run_dir, source_record, snapshot_name, PARAMS, row)
    return snapshots.load_snapshot(run_dir, run_record.read_record(run_dir), snapshot_name, PARAMS)


@pytest.mark.parametrize(
    ("scores", "snapshot_name", "valid_iterations"),
    [
        ((0, 9, 5), "best", {1}),
        ((0, 9, 5), "last", {2}),
        ((9, 0), "best", {0, 2}),  # Training writes a network before its row.
        ((), "last", {0, 1, 2}),
    ],
)
def test_iteration_must_match_results(tmp_path, scores, snapshot_name, valid_iterations):
    run_dir = report_fixtures.write_run(tmp_path / "run", scores=scores, num_iterations=2)
    for iteration in range(4):
        if iteration in valid_iterations:
            assert save_and_load(run_dir, snapshot_name, iteration).iteration == iteration
        else:
            with pytest.raises(UserError, match=f"is from iteration {iteration}, but"):
                save_and_load(run_dir, snapshot_name, iteration)


def test_network_of_another_run_is_rejected(tmp_path):
    run_dir, other_dir = (report_fixtures.write_run(tmp_path / str(n), seed=n) for n in (1, 2))
    with pytest.raises(UserError, match=r"settings_hash=.*another run"):
        save_and_load(run_dir, "last", 2, source_dir=other_dir)
