"""Pytrees of arrays in a file, with checksums and without pickle.

The file is a zip of `header.json` and of each array's raw bytes, in zstandard chunks along its
first axis. Chunks keep the extra memory small while a 7 GB replay buffer is saved or restored.
"""

import collections
import concurrent.futures
import contextlib
import functools
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import zstandard

from dqn_zoo_lite.common import files, host_resources
from dqn_zoo_lite.errors import UserError

_HEADER = "header.json"
_CHUNK_BYTES = 8 << 20
_MAX_THREAD_COUNT = 16


class CorruptArchiveError(UserError):
    """A file does not match its checksums."""


def flatten_with_names(tree: Any) -> dict[str, Any]:
    """The leaves, in order, by their paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def _get_index_prefix(leaf: Any, run_index: int | None) -> tuple[int, ...]:
    return (run_index,) if run_index is not None and isinstance(leaf, jax.Array) else ()


def _describe_array(leaf: Any, prefix: tuple[int, ...]) -> dict[str, Any]:
    return {"shape": list(leaf.shape[len(prefix) :]), "dtype": leaf.dtype.name}


@functools.partial(jax.jit, static_argnums=2)
def _get_rows(array: jax.Array, start: tuple[int, ...], row_count: int) -> jax.Array:
    row_shape = array.shape[len(start) :]
    sizes = (*[1] * (len(start) - 1), row_count, *row_shape)
    return jax.lax.dynamic_slice(array, (*start, *[0] * len(row_shape)), sizes)


@functools.partial(jax.jit, donate_argnums=0)
def _set_rows(array: jax.Array, start: tuple[int, ...], values: jax.Array) -> jax.Array:
    row_shape = array.shape[len(start) :]
    rows = values.reshape(*[1] * (len(start) - 1), -1, *row_shape)
    return jax.lax.dynamic_update_slice(array, rows, (*start, *[0] * len(row_shape)))


def _list_chunks(
    leaf: Any, prefix: tuple[int, ...], used_row_count: int | None
) -> list[tuple[int, int | None]]:
    """The first row and the row count of each chunk. A count of None is the whole array."""
    shape = leaf.shape[len(prefix) :]
    byte_count = math.prod(shape) * leaf.dtype.itemsize
    if byte_count <= _CHUNK_BYTES:
        return [(0, None)]
    size = max(1, _CHUNK_BYTES * shape[0] // byte_count)
    starts = range(0, shape[0] if used_row_count is None else used_row_count, size)
    return [(start, min(size, shape[0] - start)) for start in starts]


def _compress_chunk(leaf: Any, prefix: tuple[int, ...], start: int, row_count: int | None) -> bytes:
    if row_count is None:
        chunk = np.array(leaf)[prefix]
    elif isinstance(leaf, np.ndarray):
        chunk = leaf[start : start + row_count]
    else:  # A NumPy view of a JAX array would prevent its donation, so the device slices it.
        chunk = np.asarray(_get_rows(leaf, (*prefix, start), row_count))
    level = -5 if leaf.dtype.kind == "f" else 1  # Floats hardly compress.
    compressor = zstandard.ZstdCompressor(level=level, write_checksum=True)
    return compressor.compress(np.ascontiguousarray(chunk).data)


def write_pytree(
    path: Path,
    header: Mapping[str, Any],
    tree: Any,
    used_row_counts: Mapping[str, int] | None = None,
    run_index: int | None = None,
) -> None:
    """Writes atomically.

    Args:
      path: the zip file.
      header: JSON data to store with the arrays.
      tree: a pytree of JAX and NumPy arrays.
      used_row_counts: by array name, the number of rows after which the array is all zero.
      run_index: if set, JAX arrays have a leading run axis, and only this entry is written.
    """
    arrays: dict[str, Any] = {}
    thread_count = min(len(host_resources.get_usable_cores()), _MAX_THREAD_COUNT)
    pending: collections.deque[tuple[str, concurrent.futures.Future[bytes]]] = collections.deque()
    with (
        files.open_atomic(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        concurrent.futures.ThreadPoolExecutor(thread_count) as executor,
    ):
        # An explicit ZipInfo has no timestamp, so equal contents give equal files.
        def write_pending(max_pending_count: int) -> None:
            while len(pending) > max_pending_count:
                entry_name, future = pending.popleft()
                archive.writestr(zipfile.ZipInfo(entry_name), future.result())

        for name, leaf in flatten_with_names(tree).items():
            prefix = _get_index_prefix(leaf, run_index)
            chunks = _list_chunks(leaf, prefix, (used_row_counts or {}).get(name))
            arrays[name] = _describe_array(leaf, prefix) | {
                "chunks": [start for start, _ in chunks]
            }
            for start, row_count in chunks:
                future = executor.submit(_compress_chunk, leaf, prefix, start, row_count)
                pending.append((f"{name}/{start}.zst", future))
                write_pending(2 * thread_count)
        write_pending(0)
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps({**header, "arrays": arrays}))


@contextlib.contextmanager
def _detect_corruption(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # A flipped bit can make zipfile raise nearly anything.
        raise CorruptArchiveError(f"{path} is corrupt ({error}).") from None


def read_header(path: Path) -> dict[str, Any]:
    """Verifies the whole file, so that corruption is found before any state is overwritten."""
    with path.open("rb") as file, _detect_corruption(path):
        archive = zipfile.ZipFile(file)
        header = json.loads(archive.read(_HEADER))
        for name, array in header["arrays"].items():
            for start in array["chunks"]:
                archive.read(f"{name}/{start}.zst")
        return header


def restore_pytree(path: Path, template: Any, run_index: int | None = None) -> Any:
    """Loads the arrays at `path` into a pytree with the structure, shapes and dtypes of `template`.

    JAX arrays in `template` are donated, unless a shape or dtype differs, and keep the rows that
    the file omits. With `run_index` they have a leading run axis, and only that entry is replaced.
    """
    leaves = flatten_with_names(template)
    with path.open("rb") as file:
        with _detect_corruption(path):
            archive = zipfile.ZipFile(file)
            arrays = json.loads(archive.read(_HEADER))["arrays"]
        for name, leaf in leaves.items():
            expected = _describe_array(leaf, _get_index_prefix(leaf, run_index))
            if expected != (actual := {key: arrays.get(name, {}).get(key) for key in expected}):
                raise UserError(
                    f"{path} does not match this agent: {name} is {actual} in the file, and "
                    f"{expected} in the agent."
                )

        def read_chunks(name: str) -> Iterator[tuple[int, np.ndarray]]:
            for start in arrays[name]["chunks"]:
                with _detect_corruption(path):
                    data = zstandard.decompress(archive.read(f"{name}/{start}.zst"))
                yield start, np.frombuffer(data, arrays[name]["dtype"])

        restored = [
            _restore_array(leaf, _get_index_prefix(leaf, run_index), read_chunks(name))
            for name, leaf in leaves.items()
        ]
    return jax.tree.unflatten(jax.tree.structure(template), restored)


def _restore_array(
    leaf: Any, prefix: tuple[int, ...], chunks: Iterator[tuple[int, np.ndarray]]
) -> Any:
    if not isinstance(leaf, jax.Array):
        return np.concatenate([chunk for _, chunk in chunks]).reshape(leaf.shape)
    for start, chunk in chunks:
        if leaf.nbytes <= _CHUNK_BYTES and chunk.size == math.prod(leaf.shape[len(prefix) :]):
            values = np.array(leaf)  # On the host, so that nothing is compiled for small arrays.
            values[prefix] = chunk.reshape(leaf.shape[len(prefix) :])
            leaf = jax.device_put(values, leaf.sharding, may_alias=False)
        else:  # Without the wait, chunks would accumulate in the dispatch queue.
            leaf = _set_rows(leaf, (*prefix, start), chunk).block_until_ready()
    return leaf
