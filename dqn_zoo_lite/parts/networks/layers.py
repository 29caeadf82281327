"""Haiku layers. Dense weights are [outputs, inputs], which is the transpose of `hk.Linear`'s."""

import math
from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp

from dqn_zoo_lite.parts.networks import kernels
from dqn_zoo_lite.parts.networks.layer_options import get_layer_options

Initializer = hk.initializers.Initializer


def _make_uniform_initializer(bound: float) -> Initializer:
    return hk.initializers.RandomUniform(-bound, bound)


def _make_normal_initializer(variance: float) -> Initializer:
    # The divisor is the standard deviation of a unit normal truncated to [-2, 2].
    return hk.initializers.TruncatedNormal(math.sqrt(variance) / 0.87962566)


def make_initializers(fan_in: int, fan_out: int) -> tuple[Initializer, Initializer]:
    """The weight and bias initializers that `LayerOptions.initializer` names.

    `dqn` makes both uniform within 1/sqrt(fan_in). The others zero the bias.
    """
    name, zeros = get_layer_options().initializer, hk.initializers.Constant(0)
    uniform = _make_uniform_initializer(1 / math.sqrt(fan_in))
    initializers: dict[str, tuple[Initializer, Initializer]] = {
        "dqn": (uniform, uniform),
        "xavier_uniform": (_make_uniform_initializer(math.sqrt(6 / (fan_in + fan_out))), zeros),
        "he_normal": (_make_normal_initializer(2 / fan_in), zeros),
        "lecun_normal": (_make_normal_initializer(1 / fan_in), zeros),
    }
    return initializers[name]


class Conv(hk.Module):
    """A square convolution of [B, H, W, C] inputs.

    Args:
      filters: the number of output channels.
      size: of the kernel, in pixels.
      stride: in pixels.
      name: of the module.
      padding: `VALID` or `SAME`, as in `jax.lax`.
      transform_kernel: applied to the [size, size, C, filters] kernel, as in spectral
        normalization.
    """

    def __init__(
        self,
        filters: int,
        size: int,
        stride: int,
        name: str | None = None,
        *,
        padding: str = "VALID",
        transform_kernel: Callable[[jax.Array], jax.Array] | None = None,
    ) -> None:
        super().__init__(name=name)
        self._filters, self._size, self._stride = filters, size, stride
        self._padding, self._transform_kernel = padding, transform_kernel

    def __call__(self, x: jax.Array) -> jax.Array:
        size, filters = self._size, self._filters
        weight_init, bias_init = make_initializers(size**2 * x.shape[-1], size**2 * filters)
        kernel = hk.get_parameter("w", (size, size, x.shape[-1], filters), init=weight_init)
        bias = hk.get_parameter("b", (filters,), init=bias_init)
        if self._transform_kernel:
            kernel = self._transform_kernel(kernel)
        y = kernels.convolve(x, kernel, self._stride, self._padding)
        return y + jnp.broadcast_to(bias, y.shape)


class Linear(hk.Module):
    """A dense layer on the last axis. With `shared_bias`, one scalar is added to every output."""

    def __init__(self, units: int, shared_bias: bool = False, name: str | None = None) -> None:
        super().__init__(name=name)
        self._units, self._bias_count = units, 1 if shared_bias else units

    def __call__(self, x: jax.Array) -> jax.Array:
        weight_init, bias_init = make_initializers(x.shape[-1], self._units)
        weights = hk.get_parameter("w", (self._units, x.shape[-1]), init=weight_init)
        bias = hk.get_parameter("b", (self._bias_count,), init=bias_init)
        y = kernels.apply_dense(x, weights)
        return y + jnp.broadcast_to(bias, y.shape)


def sample_noise(key: jax.Array, size: int) -> jax.Array:
    """sign(x) sqrt(|x|) of normal samples, which are truncated to [-2, 2] as in DQN Zoo."""
    samples = jax.random.truncated_normal(key, -2.0, 2.0, (size,))
    return jnp.sign(samples) * jnp.sqrt(jnp.abs(samples))


class NoisyLinear(hk.Module):
    """A dense layer on the last axis, with factorized noise (Fortunato et al., arXiv 1706.10295).

    Each call samples new noise, which the whole batch shares.

    Args:
      units: the number of outputs.
      initial_scale: noise scales start at this over sqrt(fan-in).
      with_mean_bias: if false, the bias is noise alone, as in the last layers of Rainbow.
      name: of the module.
    """

    def __init__(
        self, units: int, initial_scale: float, with_mean_bias: bool = True, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._units, self._initial_scale = units, initial_scale
        self._with_mean_bias = with_mean_bias

    def __call__(self, x: jax.Array) -> jax.Array:
        fan_in, units, use_noise = x.shape[-1], self._units, get_layer_options().use_noise
        mean_init = _make_uniform_initializer(1 / math.sqrt(fan_in))
        scale_init = hk.initializers.Constant(self._initial_scale / math.sqrt(fan_in))
        w = hk.get_parameter("w", (units, fan_in), init=mean_init)
        w_scale = hk.get_parameter("w_scale", (units, fan_in), init=scale_init)
        # Without the barrier, XLA computes the noise again for every weight that it multiplies.
        noise = jax.lax.optimization_barrier(sample_noise(hk.next_rng_key(), fan_in + units))
        noise_in, noise_out = noise[None, :fan_in], noise[None, fan_in:] * use_noise
        bias = hk.get_parameter("b_scale", (units,), init=scale_init)[None] * noise_out
        if self._with_mean_bias:
            bias += hk.get_parameter("b", (units,), init=mean_init)[None]
        rows = x.reshape(-1, fan_in)
        if not use_noise:
            y = kernels.apply_dense(rows, w)
        elif len(x) == 1:
            # When acting, each environment has separate noise, and this form builds no matrix.
            y = (
                kernels.apply_dense(rows, w)
                + kernels.apply_dense(rows * noise_in, w_scale) * noise_out
            )
        else:
            y = kernels.apply_dense(rows, w + w_scale * (noise_out.T * noise_in))
        return (y + bias).reshape(*x.shape[:-1], units)
