"""Decodes, on the device, the one array of bytes that the host transfers for a step."""

import math

import jax
import numpy as np

from dqn_zoo_lite.parts import device_preprocessing
from dqn_zoo_lite.parts.environments.types import Spec, TimeSteps


def view_bytes(records: np.ndarray) -> np.ndarray:
    """[...] structured records as [..., record size] uint8, without a copy."""
    return records[..., None].view(np.uint8)


def unpack_records(
    record_bytes: jax.Array, dtype: np.dtype, spec: Spec
) -> tuple[TimeSteps, dict[str, jax.Array]]:
    """Returns the timesteps, with preprocessed frames, and the extra fields by name.

    Args:
      record_bytes: [E, record size] uint8, from `view_bytes`.
      dtype: from `RecordLayout.make_dtype`.
      spec: gives the shape of preprocessed frames.
    """
    fields = {}
    for name, (field_dtype, offset, *_) in (dtype.fields or {}).items():
        base, shape = field_dtype.base, field_dtype.shape
        values = record_bytes[:, offset : offset + field_dtype.itemsize]
        if base != np.uint8:
            values = values.reshape(len(values), math.prod(shape), base.itemsize)
            values = jax.lax.bitcast_convert_type(values, base)
        fields[name] = values.reshape(len(values), *shape)
    if "screens" in fields:
        fields["frame"] = device_preprocessing.preprocess_screens(
            fields.pop("screens"), fields.pop("palette"), spec.frame_shape
        )
    return TimeSteps(*map(fields.pop, TimeSteps._fields)), fields
