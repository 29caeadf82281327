"""Independent random streams, each labeled with its purpose."""

import hashlib

import numpy as np


def derive_seed(seed: int, *labels: str | int) -> int:
    """A 64-bit seed for the stream that `labels` name, such as `"evaluation", frame, episode`."""
    name = "/".join(map(str, (seed, *labels)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest())


def derive_key(seed: int, *labels: str | int) -> np.ndarray:
    """The same as a raw JAX key, made on the host so that it costs the device nothing."""
    return np.array(divmod(derive_seed(seed, *labels), 2**32), np.uint32)
