"""Options that apply to every layer of a network while it is traced."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple


class LayerOptions(NamedTuple):
    compute_dtype: str = "float32"  # Products cast their operands to it, and their result back.
    initializer: str = "dqn"  # See `layers.make_initializers`.
    use_noise: bool = True  # If false, noisy layers use their mean weights.


_OPTIONS = contextvars.ContextVar("layer_options", default=LayerOptions())  # noqa: B039


def get_layer_options() -> LayerOptions:
    return _OPTIONS.get()


@contextlib.contextmanager
def use_layer_options(**changes: Any) -> Iterator[None]:
    """Changes fields of `LayerOptions` in a `with` block, or in a function that it decorates."""
    token = _OPTIONS.set(_OPTIONS.get()._replace(**changes))
    try:
        yield
    finally:
        _OPTIONS.reset(token)
