import numpy as np
import pytest
from dm_env import specs

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments import observations
from dqn_zoo_lite.parts.networks import torsos


def make_pixels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def make_encoder(observation, version=2):
    example = {path: np.asarray(x) for path, x in observations.iterate_entries(observation)}
    return observations.ObservationEncoder(example, version)


def encode(observation, version=2):
    return make_encoder(observation, version)(observation)


@pytest.mark.parametrize(
    ("shape", "expected_shape", "is_image"),
    [
        ((84, 84), (84, 84), True),
        ((4, 84, 84), (84, 84, 4), True),
        ((1, 84, 84), (84, 84, 1), True),
        ((3, 48, 64), (48, 64, 3), True),
        ((48, 64, 3), (48, 64, 3), True),
        ((4, 32, 32, 3), (32, 32, 12), True),
        ((10, 10, 10), (10, 10, 10), True),
        ((7, 7, 20), (7, 7, 20), True),
        ((6, 10, 10), (10, 10, 6), True),
        ((10, 5), (10, 5), False),
        ((2, 3, 3), (2, 3, 3), False),
        ((128,), (128,), False),
    ],
)
def test_images_become_channel_last(shape, expected_shape, is_image):
    frame = encode(make_pixels(*shape))
    assert (frame.shape, frame.dtype) == (expected_shape, np.uint8)
    assert observations.is_image_shape(frame.shape) == is_image


def test_transposition_keeps_each_channel():
    image = make_pixels(3, 20, 24)
    np.testing.assert_array_equal(encode(image)[..., 2], image[2])
    assert "channel-first" in make_encoder(image).messages[0]


def test_boolean_planes_take_one_byte_per_cell():
    planes = make_pixels(10, 10, 4) > 128
    assert encode(planes).dtype == np.uint8
    np.testing.assert_array_equal(encode(planes) / 255, planes)


def test_nested_vectors_are_concatenated_with_uint8_scaled():
    observation = {"b": (np.uint8([51, 255]), True), "a": np.float64([-3]), "c": {"d": 7}}
    assert encode(observation).tolist() == pytest.approx([-3, 0.2, 1, 1, 7])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_packed_frame_round_trips(dtype):
    image, vector = make_pixels(3, 21, 21).astype(dtype), np.float32([1e-9, -2.5, 3e30])
    observation = {"camera": image, "velocity": vector}
    frame, spec = encode(observation), make_encoder(observation).make_spec(2)
    assert spec == parts.Spec(2, frame.shape, np.dtype(dtype).name, (21, 21, 3))
    states = torsos.unpack_states(np.stack([frame, 0 * frame], axis=-1)[None], spec.image_shape)
    np.testing.assert_array_equal(states.image[0, ..., 0], image.transpose(1, 2, 0))
    np.testing.assert_array_equal(states.vector[0].T, [vector, 0 * vector])


def test_images_of_one_size_share_channels():
    rgb, depth = make_pixels(20, 20, 3), np.full((20, 20), 7, np.float32)
    np.testing.assert_allclose(encode((rgb, depth)), np.dstack([rgb / 255, depth]), rtol=1e-6)
    encoder = make_encoder({"camera": rgb, "map": make_pixels(5, 5, 2)})
    assert encoder.make_spec(2).image_shape == (20, 20, 3)
    assert encoder.messages == ["Smaller images are read as vectors: map."]


def test_non_numeric_entries_are_dropped_by_name():
    example = {("goal", "text"): specs.StringArray(()), ("x",): specs.Array((1,), float)}
    encoder = observations.ObservationEncoder(example)
    assert encoder({"goal": {"text": "exit"}, "x": [2.0]}).tolist() == [2]
    assert encoder.messages == ["Non-numeric entries are dropped: goal/text."]
    with pytest.raises(UserError, match="no numeric entry"):
        make_encoder("exit")


def test_version_1_keeps_the_encoding_of_stored_runs():
    image = make_pixels(4, 84, 84)
    np.testing.assert_array_equal(encode(image, version=1), image)
    flat = encode({"b": image, "a": 0.5}, version=1)
    assert flat.dtype == np.float32 and flat.tolist() == [0.5, *image.ravel()]
    assert encode(np.ones((10, 10, 4), bool), version=1).dtype == np.float32
