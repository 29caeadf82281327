import json
import subprocess
import sys

import numpy as np
import pytest
from ale_py import Action, roms
from support import DATA, read_csv

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import RunError, UserError
from dqn_zoo_lite.parts.environments import atari, atari_preprocessing, baselines, names
from dqn_zoo_lite.parts.environments.types import TimeSteps
from dqn_zoo_lite.parts.replay.frame_buffer import FrameBuffer


@pytest.mark.parametrize("game", ["pong", "breakout", "space_invaders", "seaquest"])
def test_matches_dqn_zoo_traces(game):
    with np.load(DATA / "atari_traces.npz") as traces:
        trace = {key.split("/")[1]: traces[key] for key in traces if key.startswith(game)}
    noops = int(trace["noops"])
    environment = parts.make_atari(game, min_noop_steps=noops, max_noop_steps=noops)
    steps = [environment.reset(), *(environment.step(action) for action in trace["actions"])]
    assert [step.reward for step in steps[1:]] == trace["rewards"].tolist()
    assert [step.discount for step in steps[1:]] == trace["discounts"].tolist()
    assert [step.last() for step in steps[1:]] == trace["last"].tolist()

    frame_buffer = FrameBuffer(parts.Spec(6, (84, 84), "uint8"), 4, 1, 4)
    for index, expected in zip(trace["observation_steps"], trace["observations"], strict=True):
        if steps[index].last():
            continue
        frames = frame_buffer.init()
        for step in steps[max(0, index - 3) : index + 1]:
            timesteps = TimeSteps(np.array([step.step_type]), 0, 0, 0, step.observation[None])
            frames = frame_buffer.insert_frames(frames, timesteps)
        stack = np.asarray(
            frame_buffer.gather_stacks(frames, frame_buffer.get_latest_indices(frames))[0]
        )
        assert np.abs(stack.astype(int) - expected).max() <= 1


WHITE = 14  # A palette index.


class FakeEmulator:
    """Frame f draws row f % 200, and has reward 1. `lengths` are those of successive games."""

    def __init__(self, lengths=(10**9,), lives=lambda frame: 0):
        self.lengths, self._lives, self.num_resets, self.frame = lengths, lives, 0, 0

    def reset_game(self):
        self.length = self.lengths[min(self.num_resets, len(self.lengths) - 1)]
        self.num_resets, self.frame = self.num_resets + 1, 0

    def act(self, code):
        assert not self.game_over(), "stepped a finished game"
        self.frame += 1
        return 1

    def getScreen(self, out):
        out[:] = 0
        out[self.frame % 200] = WHITE

    def getScreenRGB(self):
        screen = np.empty(self.getScreenDims(), np.uint8)
        self.getScreen(screen)
        return atari_preprocessing.convert_to_rgb(atari_preprocessing.load_palettes()[0])[screen]

    def game_over(self):
        return self.frame >= self.length

    def lives(self):
        return self._lives(self.frame)

    def getMinimalActionSet(self):
        return [Action.NOOP, Action.FIRE]

    def getScreenDims(self):
        return 200, 24

    def cloneState(self, include_rng):
        return None

    def restoreState(self, state):
        pass


def make_fake_atari(emulator, noops=(0, 0), **options):
    return atari.Atari(emulator, 0, *noops, height=200, width=24, **options)


def get_drawn_rows(timestep):
    return np.flatnonzero(timestep.observation[:, 0]).tolist()


@pytest.mark.parametrize(("length", "last"), [(5, [5]), (6, [6]), (7, [7]), (8, [7, 8])])
def test_pooling_when_the_game_ends_inside_a_repeat(length, last):
    environment = make_fake_atari(FakeEmulator([length]))
    steps = [environment.reset(), environment.step(0), environment.step(0), environment.step(0)]
    assert [get_drawn_rows(step) for step in steps] == [[0], [3, 4], last, [0]]
    assert steps[2].last() and (steps[2].reward, steps[2].discount) == (length - 4, 0)
    assert steps[3].first()


@pytest.mark.parametrize("length", range(1, 31))
def test_game_over_during_noops_resets_again(length):
    emulator = FakeEmulator([length, 100])
    assert get_drawn_rows(make_fake_atari(emulator, (30, 30)).reset()) == [30]
    assert emulator.num_resets == 2


def test_repeated_game_over_during_noops_raises():
    with pytest.raises(RunError, match="no-ops"):
        make_fake_atari(FakeEmulator([1]), (1, 30)).reset()


def test_noops_cover_their_range_in_frames_without_reward():
    environment = make_fake_atari(FakeEmulator(), (1, 30))
    assert {get_drawn_rows(environment.reset())[0] for _ in range(400)} == set(range(1, 31))
    assert environment.step(0).reward == 4


@pytest.mark.parametrize("limit", [18_000, 10])
def test_time_limit_spans_lives_and_keeps_the_discount(limit):
    emulator = FakeEmulator(lives=lambda frame: 3 - (frame + 500) // 1000 % 2)
    environment = make_fake_atari(emulator, (5, 5), max_frames_per_episode=limit)
    environment._preprocess = lambda screens, palette: screens.max(axis=0)
    step, score = environment.reset(), 0
    while not step.last():
        step = environment.step(0)
        score += step.reward
    assert (score, emulator.frame, step.discount) == (limit, limit + 5, 1)
    assert get_drawn_rows(step) == [(limit + 4) % 200, (limit + 5) % 200]


def test_game_over_at_the_time_limit_has_zero_discount():
    environment = make_fake_atari(FakeEmulator([4]), max_frames_per_episode=4)
    environment.reset()
    assert environment.step(0).discount == 0


def test_only_a_lost_life_zeroes_the_discount():
    environment = make_fake_atari(
        FakeEmulator(lives=lambda frame: {6: 2}.get(frame, 3) + (frame > 9))
    )
    environment.reset()
    steps = [environment.step(0) for _ in range(3)]
    assert [(step.discount, step.mid()) for step in steps] == [(1, True), (0, True), (1, True)]


def run_random_steps(environment, num_steps, seed=0):
    actions = np.random.default_rng(seed).integers(len(environment.action_codes), size=num_steps)
    return [(*step[:3], step.observation.tobytes()) for step in map(environment.step, actions)]


@pytest.mark.parametrize(("terminal_on_life_loss", "expected_count"), [(True, 5), (False, 1)])
def test_breakout_is_one_episode_of_five_lives(terminal_on_life_loss, expected_count):
    environment = parts.make_atari("breakout", terminal_on_life_loss=terminal_on_life_loss)
    steps = run_random_steps(environment, 600)
    episode = steps[1 : [step[0].last() for step in steps].index(True) + 1]
    assert sum(discount == 0 for _, _, discount, _ in episode) == expected_count


@pytest.mark.parametrize("variation", [{"game_mode": 3}, {"game_difficulty": 1}])
def test_variation_changes_the_game_in_every_episode(variation):
    def run_episodes(**options):
        environment = parts.make_atari("space_invaders", 0, 0, 0, **options)
        first = run_random_steps(environment, 60)
        environment.restart(0)
        assert run_random_steps(environment, 60) == first
        environment.reset()
        return first, run_random_steps(environment, 60)

    for actual, default in zip(run_episodes(**variation), run_episodes(), strict=True):
        assert actual != default


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"game_mode": 8}, r"game_mode=8.*\[0, 1, 2, 3, 4, 5, 6, 7\]"),
        ({"game_difficulty": 2}, r"game_difficulty=2.*\[0, 1\]"),
        ({"rom_path": str(DATA / "missing.bin")}, "not a file"),
        ({"rom_path": str(DATA / "README.md")}, "no Atari 2600 ROM"),
        ({"rom_path": str(roms.get_rom_path("pong"))}, "a ROM of pong, not of freeway"),
    ],
)
def test_invalid_cartridge_options_raise(options, message):
    with pytest.raises(UserError, match=message):
        parts.make_atari("freeway", **options)


def test_rom_path_loads_a_modified_cartridge(tmp_path):
    rom = bytearray(atari.read_rom("pong"))
    rom[0x700:0x780] = bytes(255 - byte for byte in rom[0x700:0x780])  # Graphics and tables.
    path = tmp_path / "modified.a26"
    path.write_bytes(rom)
    modified = parts.make_atari("pong", rom_path=str(path))
    assert run_random_steps(modified, 20) != run_random_steps(parts.make_atari("pong"), 20)
    assert atari.compute_rom_md5("pong", str(path)) != atari.compute_rom_md5("pong")


@pytest.mark.parametrize(("probability", "same"), [(None, True), (0.25, False)])
def test_only_sticky_actions_make_seeds_differ(probability, same):
    options = {"sticky_action_probability": probability} if probability else {}
    first, second = (
        run_random_steps(parts.make_atari("seaquest", seed, 0, 0, **options), 100)
        for seed in (1, 2)
    )
    assert (first == second) == same


@pytest.mark.parametrize(
    ("game", "protocol"),
    [
        ("qbert", {}),
        ("berzerk", {"terminal_on_life_loss": False, "min_noop_steps": 0, "max_noop_steps": 0}),
        ("space_invaders", {"game_mode": 3, "game_difficulty": 1}),
    ],
)
def test_saved_episode_resumes_exactly_in_a_new_process(game, protocol):
    options = {"sticky_action_probability": 0.25, "max_frames_per_episode": 600} | protocol
    environment = parts.make_atari(game, 2**40, **options)
    run_random_steps(environment, 420)
    script = f"""
import json, sys
from dqn_zoo_lite import parts
environment = parts.make_atari({game!r}, **{options})
environment.restore_state(json.load(sys.stdin))
print([int(environment.step(i % 5).observation.sum()) for i in range(250)])"""
    saved = json.dumps(environment.save_state())
    printed = subprocess.check_output([sys.executable, "-c", script], input=saved, text=True)
    assert json.loads(printed) == [environment.step(i % 5).observation.sum() for i in range(250)]


def test_restart_clears_state_that_survives_reset():
    environment = parts.make_atari("berzerk", 0, 0, 0, max_frames_per_episode=1200)
    first = run_random_steps(environment, 301)
    assert run_random_steps(environment, 301) != first
    environment.restart(0)
    assert run_random_steps(environment, 301) == first


def test_all_57_games_load_with_the_pinned_roms():
    pinned = read_csv(DATA / "roms.csv")
    assert [row["game"] for row in pinned] == sorted(baselines.load_baselines())
    for row in pinned:
        environment = parts.make_atari(row["game"])
        assert atari.compute_rom_md5(row["game"]) == row["md5"]
        assert environment.action_spec().num_values == int(row["num_actions"])
        environment.reset()
        environment.observation_spec().validate(environment.step(1).observation)


def test_full_action_space_and_actions_out_of_range():
    environment = parts.make_atari("pong", full_action_space=True)
    assert environment.action_spec().num_values == 18
    environment.reset()
    with pytest.raises(ValueError, match="-1"):
        environment.step(-1)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        *((typed, "ms_pacman") for typed in ("MsPacman", "ms-pacman", "Ms. Pac-Man")),
        ("Q*bert", "qbert"),
        ("Montezuma's Revenge", "montezuma_revenge"),
        ("Catch", "catch"),
        ("gym:CartPole-v1", "gym:CartPole-v1"),
    ],
)
def test_name_is_normalized(typed, name):
    assert names.normalize_environment_name(typed) == name


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("brakeout", "Did you mean 'breakout'"),
        ("ALE/Pong-v5", "--environment_name=pong --preset=sticky"),
        ("gym:ALE/Pong-v5", "--environment_name=pong --preset=sticky"),
        ("ALE/Boxing-ram-v5", r"RAM observations, which are unsupported\.$"),
        ("gym:Boxing-ramNoFrameskip-v4", "RAM observations"),
        ("PongNoFrameskip-v4", r"--environment_name=pong\.$"),
        ("CartPole-v1", "gym:CartPole-v1"),
        ("joust", "two players"),
    ],
)
def test_invalid_name_gets_advice(typed, advice):
    with pytest.raises(UserError, match=advice):
        names.normalize_environment_name(typed)
