"""Archives restore their arrays exactly, or report corruption."""

import jax
import numpy as np
from run_fixtures import flip_bit

from dqn_zoo_lite.storage import array_archive


def test_flipped_bit_never_restores_wrong_data(tmp_path):
    path, tree = tmp_path / "file.zip", {"a": np.arange(9, dtype=np.float32), "b": np.int32(3)}
    array_archive.write_pytree(path, {"note": 12}, tree)
    detected_count, header = 0, array_archive.read_header(path)
    for offset in range(path.stat().st_size):
        flip_bit(path, offset)
        try:
            assert array_archive.read_header(path) == header
            jax.tree.map(
                np.testing.assert_array_equal, array_archive.restore_pytree(path, tree), tree
            )
        except array_archive.CorruptArchiveError:
            detected_count += 1
        flip_bit(path, offset)
    assert detected_count > 200


def test_large_arrays_are_stored_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(array_archive, "_CHUNK_BYTES", 64)
    values = np.arange(1, 231, dtype=np.uint8).reshape(23, 10)
    part = np.where(np.arange(23)[:, None] < 7, values, 0)
    tree = {"host": values, "full": jax.device_put(values), "part": jax.device_put(part)}
    array_archive.write_pytree(tmp_path / "file.zip", {}, tree, {"part": 7})
    template = {"host": 0 * values, "full": 0 * tree["full"], "part": 0 * tree["part"]}
    restored = array_archive.restore_pytree(tmp_path / "file.zip", template)
    jax.tree.map(np.testing.assert_array_equal, restored, tree)
    assert array_archive.read_header(tmp_path / "file.zip")["arrays"]["part"]["chunks"] == [0, 6]
