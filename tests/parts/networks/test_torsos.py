import haiku as hk
import jax
import numpy as np
import pytest
from support import KEY

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts.networks import torsos


def capture_inputs(states, **options):
    """Returns the name and the input of the torso's first layer."""
    names, inputs = [], []

    def intercept_call(call, args, kwargs, context):
        if context.method_name == "__call__":
            names.append(context.module.module_name)
            inputs.append(args[0])
        return call(*args, **kwargs)

    def compute_inputs(states):
        with hk.intercept_methods(intercept_call):
            hk.transform(lambda: parts.torso(states, [(2, 1, 1)], [2], **options)).init(KEY)
        return inputs[0]

    values = np.asarray(jax.jit(compute_inputs)(states))
    return names[0], values


def make_stacks(*stacks):
    """[B, 20, 20, 4] frames that are black except for one pixel."""
    states = np.zeros((len(stacks), 20, 20, 4), np.uint8)
    states[:, 3, 5] = stacks
    return states


def test_frame_differences_ignore_padding():
    states = make_stacks([10, 0, 0, 0], [10, 30, 0, 0], [10, 30, 35, 0], [10, 0, 35, 40], [0] * 4)
    _, inputs = capture_inputs(states, frame_differences=True)
    expected = [[0, 0, 0, 10], [-160, 0, 0, 30], [-200, -40, 0, 35], [-240, -320, -40, 40], [0] * 4]
    np.testing.assert_allclose(255 * inputs[:, 3, 5], expected, atol=1e-3)
    assert np.count_nonzero(inputs.any(axis=(0, 3))) == 1


def test_version_1_frame_differences_subtract_padding():
    states = make_stacks([10, 30, 0, 0])
    _, inputs = capture_inputs(states, frame_differences=True, observation_version=1)
    np.testing.assert_allclose(255 * inputs[0, 3, 5], [80, 240, 0, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("frame_shape", "version", "expected_layer", "expected_input"),
    [
        ((128,), 2, "mlp1", 1),
        ((10, 10, 4), 2, "conv1", 1),
        ((128,), 1, "mlp1", 255),
        ((10, 10, 4), 1, "mlp1", 255),
        ((20, 20), 1, "conv1", 1),
    ],
)
def test_torso_choice_and_uint8_scale(frame_shape, version, expected_layer, expected_input):
    states = np.full((1, *frame_shape, 1), 255, np.uint8)
    layer, inputs = capture_inputs(states, observation_version=version)
    assert layer == expected_layer
    np.testing.assert_allclose(inputs, expected_input, rtol=1e-6)


def test_image_divisor_scales_the_image():
    _, inputs = capture_inputs(np.full((1, 7, 7, 3, 1), 4, np.uint8), image_divisor=8)
    np.testing.assert_allclose(inputs, 0.5)


def test_features_depend_on_both_image_and_vector():
    def apply_torso(image, vector):
        return parts.torso(torsos.ImageAndVector(image, vector), [(4, 5, 1)], [8])

    image, vector = np.zeros((3, 5, 5, 1, 1), np.uint8), np.zeros((3, 2, 1), np.float32)
    image[1], vector[2] = 255, 1
    network = hk.transform(apply_torso)
    features = jax.jit(lambda *x: network.apply(network.init(KEY, *x), None, *x))(image, vector)
    changed = np.asarray(features[1:] != features[:1])
    assert changed[0, :4].any() and not changed[0, 4:].any()
    assert changed[1, 4:].any() and not changed[1, :4].any()
