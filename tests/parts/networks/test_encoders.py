import haiku as hk
import jax
import numpy as np
import pytest
from scipy import ndimage
from support import KEY

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts.networks import kernels


def convolve_same(x, kernel, bias):
    """A 3x3 convolution of one [H, W, C] image."""
    patches = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1)
    )
    return np.einsum("hwcij,ijcf->hwf", patches, kernel) + bias


def test_impala_stage_equals_a_numpy_reference_with_exact_spectral_norms():
    images = np.float32(np.random.default_rng(0).normal(size=(16, 7, 7, 2)))
    network = hk.transform_with_state(
        lambda x, is_training: parts.apply_impala(
            x, [3], spectral_norm=True, is_training=is_training
        )
    )
    params, state = network.init(KEY, images, False)
    apply = jax.jit(network.apply, static_argnums=4)
    jax.tree.map(np.testing.assert_array_equal, apply(params, state, None, images, False)[1], state)
    for _ in range(200):
        outputs, state = apply(params, state, None, images, True)

    x = convolve_same(images[0], *map(np.float64, (params["conv1"]["w"], params["conv1"]["b"])))
    x = ndimage.maximum_filter(x, (3, 3, 1), mode="constant", cval=-np.inf)[::2, ::2]
    for block in (1, 2):
        residual = x
        for layer in (1, 2):
            kernel, bias = (np.float64(params[f"conv1_{block}_{layer}"][name]) for name in "wb")
            norm = np.linalg.norm(kernel.reshape(-1, 3), 2)
            residual = convolve_same(np.maximum(residual, 0), kernel / norm, bias)
        x = x + residual
    np.testing.assert_allclose(outputs[0], np.maximum(x, 0), atol=1e-3)


@pytest.mark.parametrize(("side", "size", "stride"), [(84, 8, 4), (21, 4, 2)])
def test_padded_convolution_is_the_same_on_every_backend(monkeypatch, side, size, stride):
    random = np.random.default_rng(0)
    x, kernel = (
        np.float32(random.normal(size=s)) for s in ((16, side, side, 2), (size, size, 2, 3))
    )
    actual = jax.jit(lambda: kernels.convolve(x, kernel, stride, "SAME"))()
    monkeypatch.setattr(kernels, "is_cpu_backend", lambda: False)
    np.testing.assert_allclose(actual, kernels.convolve(x, kernel, stride, "SAME"), atol=3e-4)


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        ("dqn", 1 / 300),
        ("xavier_uniform", 2 / 500),
        ("he_normal", 2 / 100),
        ("lecun_normal", 1 / 100),
    ],
)
def test_initializers_have_their_variances(initializer, variance):
    with parts.use_layer_options(initializer=initializer):
        layer = hk.transform(lambda x: parts.Linear(400)(x)).init(
            KEY, np.ones((1, 100), np.float32)
        )
    assert layer["linear"]["w"].var() == pytest.approx(variance, rel=0.03)
    assert layer["linear"]["b"].any() == (initializer == "dqn")


def test_bfloat16_rounds_hidden_layers_but_not_outputs():
    def compute_outputs(stream, compute_dtype):
        x, network = np.full((1, 4), 1 / 3, np.float32), hk.transform(lambda x: stream(x, 3))
        with parts.use_layer_options(compute_dtype=compute_dtype):
            return network.apply(network.init(KEY, x), KEY, x)

    for stream, is_rounded in ((parts.stream(8), True), (parts.apply_output_layer, False)):
        actual, expected = (compute_outputs(stream, dtype) for dtype in ("bfloat16", "float32"))
        assert actual.dtype == np.float32 and np.abs(actual - expected).max() < 0.01
        assert (np.abs(actual - expected).max() > 1e-6) == is_rounded
