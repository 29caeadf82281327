"""The host's and the device's preprocessing, against Pillow applied to the emulator's RGB."""

import functools

import jax
import numpy as np
import pytest
from PIL import Image

from dqn_zoo_lite import parts
from dqn_zoo_lite.parts import device_preprocessing, records
from dqn_zoo_lite.parts.environments import atari, atari_preprocessing, baselines
from dqn_zoo_lite.parts.environments.types import RecordLayout

preprocess_on_device = jax.jit(device_preprocessing.preprocess_screens, static_argnums=2)


def compute_reference_frame(rgb_screens, shape):
    luma = (np.max(rgb_screens, axis=0).astype(int) @ [299, 587, 114] // 1000).astype(np.uint8)
    # In one call, Pillow 13 resizes the height first for some shapes.
    image = Image.fromarray(luma).resize((shape[1], len(luma)), Image.Resampling.BILINEAR)
    return np.array(image.resize(shape[::-1], Image.Resampling.BILINEAR))


@pytest.mark.parametrize("shape", [(84, 84), (42, 60), (52, 21), (210, 160), (256, 97)])
def test_random_screens_match_the_reference_whatever_came_before(shape):
    random, screens = np.random.default_rng(0), np.zeros((2, 210, 160), np.uint8)
    preprocess = atari_preprocessing.Preprocessor((210, 160), *shape)
    for row_count, palette in ((0, 0), (210, 0), (1, 0), (0, 0), (0, 1), (7, 1), (100, 2)):
        rows = random.choice(210, row_count, replace=False)
        screens[random.integers(2), rows] = random.integers(0, 256, (row_count, 160))
        colors = atari_preprocessing.convert_to_rgb(atari_preprocessing.load_palettes()[palette])
        expected = compute_reference_frame(colors[screens], shape)
        np.testing.assert_array_equal(preprocess(screens, palette), expected)
        actual = preprocess_on_device(screens[None], np.int32([palette]), shape)
        np.testing.assert_array_equal(actual[0], expected)


class RgbRecorder:
    """An emulator that keeps the RGB form of each screen that is read."""

    def __init__(self, game):
        self._emulator, self.rgb_screens = atari.load_emulator(game), []

    def __getattr__(self, name):
        return getattr(self._emulator, name)

    def getScreen(self, out):
        self.rgb_screens.append(self._emulator.getScreenRGB())
        self._emulator.getScreen(out)


# Air Raid is a PAL game with 250 rows, and uses odd palette indices.
@pytest.mark.parametrize("game", [*sorted(baselines.load_baselines()), "air_raid"])
def test_games_match_the_reference_on_host_and_device(game):
    emulator = RgbRecorder(game)
    environment = parts.Atari(emulator)
    actions = np.random.default_rng(0).integers(len(environment.action_codes), size=64)
    for index, action in enumerate(actions):
        emulator.rgb_screens.clear()
        frame = environment.step(action).observation
        if index % 8 == 0:
            np.testing.assert_array_equal(
                frame, compute_reference_frame(emulator.rgb_screens, (84, 84))
            )
            palettes = np.int32([environment.palette])
            actual = preprocess_on_device(environment.screens[None], palettes, (84, 84))
            np.testing.assert_array_equal(actual[0], frame)


@pytest.mark.parametrize("spec", [parts.Spec(2, (3,), "uint8"), parts.Spec(2, (), "float32")])
def test_records_survive_the_packed_transfer(spec):
    dtype = RecordLayout(spec).make_dtype([("key", "u4", (2,))])
    expected, random = np.zeros(3, dtype), np.random.default_rng(0)
    for name in dtype.names:
        expected[name] = random.uniform(0, 200, expected[name].shape)
    expected["key"] += 2**31
    unpack = jax.jit(functools.partial(records.unpack_records, dtype=dtype, spec=spec))
    timesteps, extras = unpack(records.view_bytes(expected))
    for name in dtype.names:
        np.testing.assert_array_equal(
            (timesteps._asdict() | extras)[name], expected[name], strict=True
        )
