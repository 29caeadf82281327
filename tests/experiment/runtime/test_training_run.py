"""Initial parameters, and TensorBoard's scalars between iterations."""

import shutil
import struct

import jax
import numpy as np
import pytest
from support import load_params, read_results, train_agent
from tensorboardX.proto import event_pb2

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import array_archive, checkpoints


def read_events(run_dir):
    for path in sorted((run_dir / "tensorboard").iterdir(), key=lambda p: p.stat().st_mtime_ns):
        data = path.read_bytes()
        while data:  # Each record is a length, a checksum, the event and another checksum.
            (length,) = struct.unpack("<Q", data[:8])
            yield event_pb2.Event.FromString(data[12 : 12 + length])
            data = data[16 + length :]


def test_scalars_between_iterations_average_to_the_row_and_survive_a_resume(tmp_path):
    train_agent("dqn", tmp_path, log_period_frames=100)
    (event_path,) = (tmp_path / "tensorboard").iterdir()
    event_path.rename(event_path.with_suffix(".first"))  # Names have a resolution of one second.
    rows = read_results(train_agent("dqn", tmp_path, log_period_frames=149, num_iterations=3))
    events = list(read_events(tmp_path))
    assert [event.step for event in events if event.HasField("session_log")] == [0, 601]
    losses = {
        e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "train_loss"
    }
    assert list(losses) == [100, 200, 300, 400, 500, 600, 746, 894, 900]
    # 36, 37 and 2 of the last iteration's 75 updates precede its three points.
    assert (
        0
        < 75 * float(rows[3]["train_loss"]) - 36 * losses[746] - 37 * losses[894]
        < 5 * losses[900]
    )


def test_initial_params_copy_matching_layers_and_outlive_their_source(tmp_path, capsys):
    source_dir = train_agent("dqn", tmp_path / "source")
    expected = load_params(source_dir)
    # One bias for all actions changes a shape of the output layer.
    options = {"initial_params_dir": source_dir, "shared_bias": True, "seed": 2}
    run_dir = train_agent("dqn", tmp_path / "run", num_train_frames=2, **options)
    assert "newly initialized: output." in capsys.readouterr().out
    actual = load_params(run_dir)
    assert not np.any(actual.pop("output")["w"] == expected.pop("output")["w"])
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    template = {"state": {"learned": {"target_params": expected}}}
    stored = array_archive.restore_pytree(checkpoints.list_checkpoints(run_dir)[-1], template)
    jax.tree.map(np.testing.assert_array_equal, stored, template)

    with pytest.raises(UserError, match="no layer of"):
        train_agent("dqn", tmp_path / "other", mlp_units=(3,), hidden_units=3, **options)
    shutil.rmtree(source_dir)
    train_agent("dqn", run_dir, num_train_frames=2, num_iterations=3, **options)
    assert len(read_results(run_dir)) == 4
