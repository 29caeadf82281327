"""Atari games as `dm_env` environments, with the papers' no-ops, action repeat and time limit."""

import base64
import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ale_py
import dm_env
import numpy as np
from ale_py import roms
from dm_env import specs

from dqn_zoo_lite.errors import RunError, ValidationError
from dqn_zoo_lite.parts.environments import atari_preprocessing, names
from dqn_zoo_lite.parts.environments.types import FIRST, LAST, MID

FRAMES_PER_SECOND = 60
_NOOP = 0
_MAX_RESET_ATTEMPTS = 10
_CARTRIDGE_SIZES = [1024 * kilobytes for kilobytes in (2, 4, 8, 12, 16, 32, 64)]


def read_rom(game: str, rom_path: str = "") -> bytes:
    """The cartridge at `rom_path`, or by default the one that ale-py ships."""
    if not rom_path:
        default_path: Any = roms.get_rom_path(names.canonical_game(game))
        return default_path.read_bytes()
    path = Path(rom_path)
    if not path.is_file():
        raise ValidationError(f"rom_path={rom_path} is not a file.")
    # ALE ends the process on a file that it cannot load.
    known_game, size = ale_py.ALEInterface.isSupportedROM(path), path.stat().st_size
    if known_game not in (None, names.canonical_game(game)):
        raise ValidationError(f"rom_path={rom_path} is a ROM of {known_game}, not of {game}.")
    if not known_game and size not in _CARTRIDGE_SIZES:
        raise ValidationError(
            f"rom_path={rom_path} has {size:,} bytes, which no Atari 2600 ROM has."
        )
    return path.read_bytes()


def compute_rom_md5(game: str, rom_path: str = "") -> str:
    return hashlib.md5(read_rom(game, rom_path), usedforsecurity=False).hexdigest()


def load_emulator(
    game: str, rom_path: str = "", game_mode: int | None = None, game_difficulty: int | None = None
) -> ale_py.ALEInterface:
    """The emulator, with ALE's sticky actions off: its saved state omits the previous action.

    Args:
      game: selects the rules for rewards, lives and the game's end.
      rom_path: another cartridge of that game.
      game_mode: one of the game's variations, or None for its default.
      game_difficulty: a position of the console's difficulty switches, or None for the default.
    """
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setInt("random_seed", 0)
    emulator.setFloat("repeat_action_probability", 0.0)
    with tempfile.TemporaryDirectory() as directory:
        # ALE selects the rules of a cartridge whose hash it does not know by its file name.
        path = Path(directory) / f"{names.canonical_game(game)}.bin"
        path.write_bytes(read_rom(game, rom_path))
        emulator.loadROM(path)
    for name, value, available, set_value in (
        ("game_mode", game_mode, emulator.getAvailableModes(), emulator.setMode),
        (
            "game_difficulty",
            game_difficulty,
            emulator.getAvailableDifficulties(),
            emulator.setDifficulty,
        ),
    ):
        if value in available:
            set_value(value)
        elif value is not None:
            raise ValidationError(f"{game} has no {name}={value}. Available values: {available}.")
    return emulator


class Atari(dm_env.Environment):
    """One step is one action repeat; the observation is one grayscale frame; the reward is raw.

    The discount is 0 at game over, and by default at a lost life; otherwise it is 1. A lost life
    does not end the episode. The time limit does, and does not change the discount.

    Args:
      emulator: an `ALEInterface` with a game just loaded.
      seed: for the no-ops and sticky actions.
      min_noop_steps: the minimum number of no-op frames at the start of an episode.
      max_noop_steps: the maximum. No-ops earn no reward and do not count towards the time limit.
      num_action_repeats: frames per step.
      max_frames_per_episode: the time limit, or 0 for none.
      sticky_action_probability: the probability that a frame repeats the previous frame's action.
      terminal_on_life_loss: whether a lost life zeroes the discount.
      full_action_space: all 18 actions, instead of the game's minimal set.
      height: of the observation, in pixels.
      width: of the observation, in pixels.

    Attributes:
      screens: [2, rows, columns] palette indices of the two frames that the last step max-pools.
    """

    def __init__(
        self,
        emulator: Any,
        seed: int = 0,
        min_noop_steps: int = 1,
        max_noop_steps: int = 30,
        *,
        num_action_repeats: int = 4,
        max_frames_per_episode: int = 108_000,
        sticky_action_probability: float = 0.0,
        terminal_on_life_loss: bool = True,
        full_action_space: bool = False,
        height: int = 84,
        width: int = 84,
    ) -> None:
        if not 0 <= min_noop_steps <= max_noop_steps:
            raise ValidationError(
                f"min_noop_steps ({min_noop_steps}) must be between 0 and max_noop_steps "
                f"({max_noop_steps})."
            )
        self._emulator = emulator
        self._noop_range = (min_noop_steps, max_noop_steps + 1)
        self._num_action_repeats = num_action_repeats
        self._max_frames = max_frames_per_episode
        self._sticky_action_probability = sticky_action_probability
        action_set = (
            emulator.getLegalActionSet() if full_action_space else emulator.getMinimalActionSet()
        )
        self.action_codes = [action.value for action in action_set]
        self._get_lives = emulator.lives if terminal_on_life_loss else lambda: 0
        self._lives = 0
        self._frame_shape = (height, width)
        screen_shape = emulator.getScreenDims()
        self.set_screen_buffer(np.zeros((2, *screen_shape), np.uint8))
        self._palette_candidates = list(range(len(atari_preprocessing.load_palettes())))
        self._preprocess = atari_preprocessing.Preprocessor(screen_shape, height, width)
        self._initial_state = emulator.cloneState(include_rng=True)
        self.restart(seed)

    def set_screen_buffer(self, screens: np.ndarray) -> None:
        """Makes later steps write `screens` directly, such as a view of shared memory."""
        self.screens = screens
        self._screen_views = tuple(screens)

    @property
    def palette(self) -> int:
        """The index, in `load_palettes()`, of the palette that gives `screens` their colors."""
        return self._palette_candidates[0]

    def restart(self, seed: int, start_actions: Sequence[int] | None = None) -> None:
        """Restores the just-loaded game, since some games keep state across a reset.

        Args:
          seed: replaces the constructor's.
          start_actions: ALE action codes, one per frame, that start each episode instead of
            no-ops. They earn no reward, but count towards the time limit.
        """
        self._emulator.restoreState(self._initial_state)
        self._seed = seed
        self._start_actions = start_actions
        self._episode_count = 0
        self._state_before_episode = self._initial_state
        self._actions: list[int] = []
        self._needs_reset = True

    def reset(self) -> dm_env.TimeStep:
        self._needs_reset = True
        return self.step(_NOOP)

    def step(self, action: int) -> dm_env.TimeStep:
        step_type, reward, discount = self.advance(action)
        frame = self.compute_frame().copy()
        if step_type == FIRST:
            return dm_env.restart(frame)
        return dm_env.TimeStep(dm_env.StepType(step_type), reward, discount, frame)

    def compute_frame(self) -> np.ndarray:
        """The last step's observation, read-only."""
        return self._preprocess(self.screens, self.palette)

    def advance(self, action: int) -> tuple[int, float, float]:
        """`step` without preprocessing. Returns the step type, the reward and the discount."""
        if self._needs_reset:
            self._start_episode()
            return FIRST, 0.0, 0.0
        if not 0 <= action < len(self.action_codes):
            raise ValueError(f"Action {action} is not in 0 to {len(self.action_codes) - 1}.")
        self._actions.append(int(action))
        emulator, get_lives = self._emulator, self._get_lives
        sticky_probability = self._sticky_action_probability
        repeats = self._num_action_repeats
        if self._max_frames:
            repeats = min(repeats, self._max_frames - self._frame_count)
        reward, discount, screen_count, game_over = 0.0, 1.0, 0, False
        for frames_left in range(repeats - 1, -1, -1):
            if not (sticky_probability and self._random.random() < sticky_probability):
                self._previous_action_code = self.action_codes[action]
            reward += emulator.act(self._previous_action_code)
            lives, game_over = get_lives(), emulator.game_over()
            if game_over or lives < self._lives:
                discount = 0.0
            self._lives = lives
            # Many games draw some sprites on alternate frames only, so two frames are pooled.
            if game_over or frames_left < 2:
                self._read_screen(screen_count)
                screen_count += 1
            if game_over:
                break
        if screen_count == 1:
            self.screens[1] = self.screens[0]
        self._frame_count += repeats
        self._needs_reset = game_over or self._frame_count == self._max_frames
        return LAST if self._needs_reset else MID, reward, discount

    def _read_screen(self, index: int) -> None:
        screen = self._screen_views[index]
        self._emulator.getScreen(screen)
        # ALE does not name its palette. Candidates that remain agree on every screen so far.
        if len(self._palette_candidates) > 1:
            rgb, palettes = self._emulator.getScreenRGB(), atari_preprocessing.load_palettes()
            self._palette_candidates = [
                candidate
                for candidate in self._palette_candidates
                if np.array_equal(
                    atari_preprocessing.convert_to_rgb(palettes[candidate])[screen], rgb
                )
            ]
            if not self._palette_candidates:
                raise RunError("The emulator's colors match none of ALE's standard palettes.")

    def _start_episode(self) -> None:
        self._state_before_episode = self._emulator.cloneState(include_rng=True)
        self._random = np.random.default_rng(
            np.random.SeedSequence(self._seed, spawn_key=(self._episode_count,))
        )
        self._episode_count += 1
        self._actions = []
        self._apply_start_actions()
        self._needs_reset = False
        self._lives = self._get_lives()
        self._read_screen(0)
        self.screens[1] = self.screens[0]

    def _apply_start_actions(self) -> None:
        self._frame_count = len(self._start_actions or ())
        for _ in range(_MAX_RESET_ATTEMPTS):
            self._emulator.reset_game()
            codes = self._start_actions
            if codes is None:
                codes = [_NOOP] * self._random.integers(*self._noop_range)
            self._previous_action_code = _NOOP
            for self._previous_action_code in codes:
                self._emulator.act(self._previous_action_code)
                if self._emulator.game_over():
                    break
            else:
                return
        raise RunError(
            f"The game ended during its no-ops or start actions, {_MAX_RESET_ATTEMPTS} times."
        )

    def render(self) -> np.ndarray:
        """The max-pooled RGB screen that the last observation was computed from."""
        colors = atari_preprocessing.load_palettes()[self.palette]
        return atari_preprocessing.convert_to_rgb(colors)[self.screens].max(axis=0)

    def save_state(self) -> dict[str, Any]:
        """The emulator's state before this episode, and the actions since.

        ALE does not restore a state from the middle of an episode faithfully.
        """
        return {
            "seed": self._seed,
            "num_episodes": self._episode_count,
            "emulator": base64.b64encode(self._state_before_episode.serialize()).decode(),
            "actions": list(self._actions),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Replays the saved episode, up to the step at which it was saved."""
        self.restart(state["seed"])
        if state["num_episodes"]:
            self._emulator.restoreState(ale_py.ALEState(base64.b64decode(state["emulator"])))
            self._episode_count = state["num_episodes"] - 1
            self._start_episode()
            for action in state["actions"]:
                self.advance(action)

    def observation_spec(self) -> specs.Array:
        return specs.Array(self._frame_shape, np.uint8, name="frame")

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(len(self.action_codes), name="action")


def make_atari(
    game: str,
    seed: int = 0,
    min_noop_steps: int = 1,
    max_noop_steps: int = 30,
    *,
    rom_path: str = "",
    game_mode: int | None = None,
    game_difficulty: int | None = None,
    **options: Any,
) -> Atari:
    """Loads a game by name. `load_emulator` and `Atari` describe the other arguments."""
    emulator = load_emulator(game, rom_path, game_mode, game_difficulty)
    return Atari(emulator, seed, min_noop_steps, max_noop_steps, **options)
