"""From two screens of palette indices to one small grayscale frame, as in DQN Zoo.

This is the host's implementation. `parts/device_preprocessing.py` gives identical frames.
"""

import functools
import importlib.resources
from typing import Any

import numpy as np
from PIL import Image

# Recorded with each run and checkpoint: a network scores worse under other preprocessing.
DESCRIPTION = "maximum of the last two RGB frames, truncated luma, Pillow bilinear"


@functools.cache
def load_palettes() -> np.ndarray:
    """[3, 256] int32 colors as 0xRRGGBB: the standard NTSC, PAL and SECAM palettes of ALE.

    The values are those of ale-py 0.12.1, which does not expose its palette.
    """
    table = importlib.resources.files(__package__) / "data/palettes.csv"
    rows = [line.split(",") for line in table.read_text().splitlines()[1:]]
    return np.array([[int(color, 16) for color in row] for row in rows], np.int32).T.copy()


def convert_to_rgb(colors: np.ndarray) -> np.ndarray:
    """[...] colors as 0xRRGGBB to [..., 3] uint8."""
    return (colors[..., None] >> np.array([16, 8, 0])).astype(np.uint8)


def compute_pooled_luma(first: Any, second: Any) -> Any:
    """The truncated luma of the channel-wise maximum of two NumPy or JAX arrays of 0xRRGGBB."""
    maximum = first.__array_namespace__().maximum
    red, green, blue = (
        maximum(first >> shift & 255, second >> shift & 255) for shift in (16, 8, 0)
    )
    return ((299 * red + 587 * green + 114 * blue) // 1000).astype(np.uint8)


@functools.cache
def _make_luma_table(palette: int) -> np.ndarray:
    """[256 * 256] the pooled luma of each pair of palette indices."""
    colors = load_palettes()[palette]
    return compute_pooled_luma(colors[:, None], colors[None, :]).ravel()


class Preprocessor:
    """Max-pools two screens, converts them to grayscale and resizes the result.

    The width is resized first and the height second. Most rows of a screen equal those of the
    previous step, so their width-resized form is cached. The result does not depend on the cache.
    """

    def __init__(self, screen_shape: tuple[int, int], height: int, width: int) -> None:
        self._size = (width, height)
        self._palette: int | None = None
        self._screens = np.zeros((2, *screen_shape), np.uint8)
        self._resized_rows = np.zeros((screen_shape[0], width), np.uint8)
        # This image shares the array's memory.
        self._resized_rows_image = _wrap_image(self._resized_rows)

    def __call__(self, screens: np.ndarray, palette: int) -> np.ndarray:
        """[2, rows, columns] uint8 palette indices to a read-only [height, width] uint8 frame."""
        # Comparing 8 pixels at a time makes the reduction several times faster.
        differs = screens.view(np.uint64) != self._screens.view(np.uint64)
        if palette != self._palette:
            self._palette, differs[:] = palette, True
        (rows,) = (differs[0] | differs[1]).any(axis=1).nonzero()
        if rows.size:
            self._screens[:] = screens
            first, second = screens.take(rows, axis=1)
            luma = _make_luma_table(palette).take(first.astype(np.uint16) << 8 | second)
            self._resized_rows[rows] = _resize_image(_wrap_image(luma), (self._size[0], rows.size))
        return _resize_image(self._resized_rows_image, self._size)


def _wrap_image(pixels: np.ndarray) -> Image.Image:
    return Image.frombuffer("L", pixels.shape[::-1], pixels.data, "raw", "L", 0, 1)  # type: ignore[arg-type]


def _resize_image(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    pixels = image.resize(size, Image.Resampling.BILINEAR).tobytes()
    return np.frombuffer(pixels, np.uint8).reshape(size[::-1])
