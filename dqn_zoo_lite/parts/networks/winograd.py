"""Convolution with fewer multiplications (Lavin and Gray 2015, arXiv 1509.09308).

An image is cut into cells of stride x stride pixels, over which the convolution has no stride.
Tiles of cells and the kernel are then taken as polynomials: evaluated at a few points, multiplied
point by point, and interpolated. DQN's layers need 1.7 to 2.6 times fewer multiplications so, all
of them in ordinary matrix products, forwards and backwards.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Where polynomials are evaluated, besides infinity, by the number of points. More points save more
# and round more. With these, DQN's three layers together round no more than direct convolutions do.
_POINTS = {4: (0.0, 1.0, -1.0), 5: (0.4, -0.4, 1.4, -1.4)}
_NUM_POINTS_BY_TAPS = {2: (4, 5), 3: (4,)}
MAX_TAPS = max(_NUM_POINTS_BY_TAPS)

# Keeps XLA from computing a step again for each of its readers, or inside a slower product.
_materialize = jax.lax.optimization_barrier


class _Tiling(NamedTuple):
    """Along one axis: overlapping tiles, each of which gives `outputs` outputs."""

    tiles: int
    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def cells(self) -> int:
        return self.tiles * self.outputs + self.taps - 1

    def make_evaluation_matrix(self, terms: int) -> np.ndarray:
        """[points, terms] from a polynomial's coefficients to its values."""
        finite = np.vander(_POINTS[self.points], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    def make_input_transform(self) -> np.ndarray:
        return np.linalg.inv(self.make_evaluation_matrix(self.points)).T.astype(np.float32)


def _find_cheapest_tiling(num_outputs: int, taps: int) -> _Tiling:
    sizes = [points + 1 - taps for points in _NUM_POINTS_BY_TAPS[taps]]
    tilings = [_Tiling(-(-num_outputs // size), size, taps) for size in sizes]
    return min(tilings, key=lambda tiling: tiling.tiles * tiling.points)


def _transform_axis(x: jax.Array, tiling: _Tiling) -> jax.Array:
    """[A, cells, ...] to [points, A, tiles, ...]."""
    span = (tiling.tiles - 1) * tiling.outputs + 1
    terms = (
        x[None, :, first : first + span : tiling.outputs] * column.reshape(-1, *[1] * x.ndim)
        for first, column in enumerate(tiling.make_input_transform().T)
    )
    return _materialize(functools.reduce(jnp.add, terms))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _transform_tiles(cells: jax.Array, rows: _Tiling, columns: _Tiling) -> jax.Array:
    """[rows, columns, N] to [row points, column points, row tiles, column tiles, N]."""
    return _transform_axis(_transform_axis(cells, columns), rows)


def _transform_tiles_backward(
    rows: _Tiling, columns: _Tiling, _: None, gradient: jax.Array
) -> tuple[jax.Array]:
    """As two matrix products, since the gradient of a strided slice is slow."""

    def make_matrix(tiling: _Tiling) -> np.ndarray:
        whole = np.zeros((tiling.cells, tiling.points, tiling.tiles), np.float32)
        for tile in range(tiling.tiles):
            whole[tile * tiling.outputs :][: tiling.points, :, tile] = (
                tiling.make_input_transform().T
            )
        return whole.reshape(tiling.cells, -1)

    down, across = make_matrix(rows), make_matrix(columns)
    x = _materialize(gradient.swapaxes(1, 2).reshape(down.shape[1], across.shape[1], -1))
    x = jnp.broadcast_to(across, (len(x), *across.shape)) @ x
    return ((down @ x.reshape(len(x), -1)).reshape(rows.cells, columns.cells, -1),)


_transform_tiles.defvjp(lambda *args: (_transform_tiles(*args), None), _transform_tiles_backward)


def _split_into_cells(x: jax.Array, rows: int, columns: int, stride: int) -> jax.Array:
    """[B, H, W, C], cropped or padded with zeros, to [B, rows, columns, values in a cell]."""
    extra = (0, rows * stride - x.shape[1], columns * stride - x.shape[2], 0)
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, high, 0) for high in extra])
    x = x.reshape(len(x), rows, stride, columns, -1).swapaxes(2, 3)
    return x.reshape(len(x), rows, columns, -1)


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """[B, H, W, C] and [size, size, C, filters] to [B, H', W', filters], without padding."""
    batch, size, filters = len(x), len(kernel), kernel.shape[-1]
    height, width = ((side - size) // stride + 1 for side in x.shape[1:3])
    taps = -(-size // stride)
    kernel = _split_into_cells(kernel.reshape(1, size, size, -1), taps, taps, stride).reshape(
        taps**2, -1
    )
    if taps == 1:  # Patches do not overlap, so there is nothing to save.
        cells = _materialize(
            _split_into_cells(x, height, width, stride).reshape(batch * height * width, -1)
        )
        return _materialize(cells @ kernel.reshape(-1, filters)).reshape(batch, height, width, -1)

    rows, columns = _find_cheapest_tiling(height, taps), _find_cheapest_tiling(width, taps)
    num_points = rows.points * columns.points
    cells = _split_into_cells(x, rows.cells, columns.cells, stride).transpose(1, 2, 0, 3)
    tiles = _transform_tiles(_materialize(cells.reshape(*cells.shape[:2], -1)), rows, columns)
    to_points = np.kron(rows.make_evaluation_matrix(taps), columns.make_evaluation_matrix(taps))
    kernel = (to_points.astype(np.float32) @ kernel).reshape(num_points, -1, filters)
    products = tiles.reshape(num_points, -1, cells.shape[-1]) @ kernel
    to_outputs = np.kron(
        rows.make_evaluation_matrix(rows.outputs), columns.make_evaluation_matrix(columns.outputs)
    ).T
    y = _materialize(to_outputs.astype(np.float32) @ products.reshape(num_points, -1))
    y = y.reshape(rows.outputs, columns.outputs, rows.tiles, columns.tiles, batch, filters)
    y = y.transpose(4, 2, 0, 3, 1, 5).reshape(batch, rows.tiles * rows.outputs, -1, filters)
    return y[:, :height, :width]
