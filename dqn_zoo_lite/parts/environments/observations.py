"""Encodes an observation, which may be a nest of arrays, as the one frame that agents store.

Version 2 is current. Version 1 is what runs of release 0.1.0 were trained with: it keeps an array's
layout, and flattens a dictionary without scaling it.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.parts.environments.types import Spec

OBSERVATION_VERSION = 2
MIN_LARGE_IMAGE_SIDE = 20  # A smaller array without a channel axis is a board, not an image.
_MIN_IMAGE_SIDE = 5

EntryPath = tuple[Any, ...]  # The keys and indices that lead to an array in a nest.


def is_image_shape(frame_shape: Sequence[int], version: int = OBSERVATION_VERSION) -> bool:
    """Whether a frame is a [height, width] or a [height, width, channels] image."""
    min_side = _MIN_IMAGE_SIDE if len(frame_shape) == 3 and version > 1 else MIN_LARGE_IMAGE_SIDE
    return len(frame_shape) in (2, 3) and min(frame_shape[:2]) >= min_side


def iterate_entries(nest: Any, path: EntryPath = ()) -> Iterator[tuple[EntryPath, Any]]:
    """Yields each leaf of nested mappings, tuples and lists. Mappings go by sorted key."""
    if isinstance(nest, Mapping | tuple | list):
        for key in sorted(nest) if isinstance(nest, Mapping) else range(len(nest)):
            yield from iterate_entries(nest[key], (*path, key))
    else:
        yield path, nest


def _move_channels_last(array: np.ndarray) -> np.ndarray:
    """Reorders a [C, H, W] image or a [stack, H, W, C] stack. Other arrays are unchanged."""
    shape = array.shape
    if array.ndim == 3 and shape[0] < min(shape[1:]):
        return array.transpose(1, 2, 0) if is_image_shape((*shape[1:], shape[0])) else array
    if array.ndim == 4 and min(shape[1:3]) >= MIN_LARGE_IMAGE_SIDE:
        return array.transpose(1, 2, 0, 3).reshape(*shape[1:3], -1)
    return array


def _format_paths(paths: Sequence[EntryPath]) -> str:
    return ", ".join("/".join(map(str, path)) for path in paths)


class ObservationEncoder:
    """A function from observations to frames.

    The largest images are concatenated along their last axis, as uint8 if none has another type
    than uint8 or bool. All other numeric entries form a float32 vector. If there are both, the
    frame is flat: the image, then the vector's memory viewed as the image's dtype.

    Args:
      example: the shape and dtype of each entry, as `iterate_entries` yields them: arrays or specs.
      version: of the encoding.

    Attributes:
      messages: what a user needs to know of the encoding, one line each.
    """

    def __init__(self, example: Mapping[EntryPath, Any], version: int = OBSERVATION_VERSION):
        self._version = version
        self._zeros = zeros = {
            path: np.zeros(entry.shape, entry.dtype)
            for path, entry in example.items()
            if np.dtype(entry.dtype).kind in "biuf"
        }
        if not zeros:
            raise ValidationError("The environment's observations have no numeric entry.")
        shapes = {path: _move_channels_last(array).shape for path, array in zeros.items()}
        sizes = {
            p: shape[:2] for p, shape in shapes.items() if is_image_shape(shape) and version > 1
        }
        largest = max(sizes.values(), key=math.prod, default=None)
        self._image_paths = [path for path, size in sizes.items() if size == largest]
        self._vector_paths = [path for path in zeros if path not in self._image_paths]
        self._is_image_uint8 = all(zeros[p].dtype in (np.uint8, bool) for p in self._image_paths)
        self.messages = [
            f"The image {_format_paths([path]) or 'observation'} of shape {zeros[path].shape} is "
            f"read as channel-first, and transposed to {shapes[path]}."
            for path in self._image_paths
            if shapes[path] != zeros[path].shape
        ]
        if dropped := [path for path in example if path not in zeros]:
            self.messages.append(f"Non-numeric entries are dropped: {_format_paths(dropped)}.")
        if flattened := [path for path in sizes if path not in self._image_paths]:
            self.messages.append(f"Smaller images are read as vectors: {_format_paths(flattened)}.")

    def make_spec(self, num_actions: int) -> Spec:
        frame, is_packed = (
            self._encode_entries(self._zeros),
            self._image_paths and self._vector_paths,
        )
        image_shape = self._encode_image(self._zeros).shape if is_packed else None
        return Spec(num_actions, frame.shape, frame.dtype.name, image_shape)

    def __call__(self, observation: Any) -> np.ndarray:
        entries = {
            path: np.asarray(functools.reduce(operator.getitem, path, observation), zeros.dtype)
            for path, zeros in self._zeros.items()
        }
        return self._encode_entries(entries)

    def _encode_entries(self, entries: Mapping[EntryPath, np.ndarray]) -> np.ndarray:
        if not self._vector_paths:
            return self._encode_image(entries)
        if (array := entries.get(())) is not None:
            return array if array.dtype == np.uint8 else array.astype(np.float32)
        vector = np.concatenate([self._scale_entry(entries[p]).ravel() for p in self._vector_paths])
        if not self._image_paths:
            return vector
        image = self._encode_image(entries)
        return np.concatenate([image.ravel(), vector.view(image.dtype)])

    def _encode_image(self, entries: Mapping[EntryPath, np.ndarray]) -> np.ndarray:
        images = [_move_channels_last(entries[path]) for path in self._image_paths]
        if self._is_image_uint8:  # The torso divides by 255, so true becomes 1.
            images = [image * np.uint8(255) if image.dtype == bool else image for image in images]
        else:
            images = [self._scale_entry(image) for image in images]
        return images[0] if len(images) == 1 else np.dstack(images)

    def _scale_entry(self, array: np.ndarray) -> np.ndarray:
        values = array.astype(np.float32)
        return values / np.float32(255) if array.dtype == np.uint8 and self._version > 1 else values
