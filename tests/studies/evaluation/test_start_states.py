import json

import numpy as np
import pytest

from dqn_zoo_lite import parts
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments import atari
from dqn_zoo_lite.studies.evaluation import command, keyboard, record_starts, start_states
from dqn_zoo_lite.studies.reference.protocols import PROTOCOLS

# As release 0.1.0 wrote it.
STARTS_FILE = {
    "format": "dqn_zoo_lite starts 1",
    "game": "qbert",
    "rom_md5": atari.compute_rom_md5("qbert"),
    "source": "keyboard",
    "plays": ["000111"],
    "starts": [{"play": 0, "frames": 2}],
}


def test_start_actions_count_toward_the_time_limit_but_not_the_score(atari_dir, monkeypatch):
    path = atari_dir / "starts.json"
    flags = [
        f"--run_dir={atari_dir}",
        f"--starts_path={path}",
        "--num_starts=3",
        "--num_episodes=1",
    ]
    record_starts.main(flags)
    with pytest.raises(UserError, match="exists"):
        record_starts.main(flags)
    start_actions = start_states.read_start_states(path).get_start_actions()
    longest = max(start_actions, key=len)
    protocol = PROTOCOLS["starts"]._replace(max_frames_per_episode=len(longest) + 1)
    monkeypatch.setitem(PROTOCOLS, "starts", protocol)
    episodes = command.evaluate_run(atari_dir, protocol="starts", starts_path=path)
    assert len(episodes) == 3
    assert episodes[start_actions.index(longest)] == (0, len(longest) + 1, True, 0)

    emulator = atari.load_emulator("qbert")
    emulator.reset_game()
    assert sum(map(emulator.act, longest)) > 0
    environment = parts.make_atari("qbert")
    environment.restart(0, longest)
    environment.reset()
    np.testing.assert_array_equal(environment.render(), emulator.getScreenRGB())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_earlier_release_file_is_read(tmp_path, encoding):
    path = tmp_path / "starts.json"
    path.write_text(json.dumps(STARTS_FILE), encoding)
    assert start_states.read_start_states(path, game_mode=None).get_start_actions() == [b"\0\1"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plays": ["0012"]}, "action code 18"),
        ({"plays": ["zz"]}, "plays: 0"),
        ({"starts": []}, "starts: List should have at least 1"),
        ({"starts": [{"play": 0, "frames": 4}]}, "start 0 lies outside"),
        ({"starts": [{"play": -1, "frames": 1}]}, "starts: 0: play"),
        ({"format": 2}, "format"),
        ({"game": "pong"}, "game=pong, but the run has game=qbert"),
        ({"rom_md5": "0"}, "rom_md5=0"),
        ({"game_difficulty": 1}, "game_difficulty=1"),
    ],
)
def test_invalid_starts_file_is_rejected(atari_dir, change, message):
    path = atari_dir / "starts.json"
    path.write_text(json.dumps(STARTS_FILE | change))
    with pytest.raises(UserError, match=message):
        command.evaluate_run(atari_dir, protocol="starts", starts_path=path)


def test_keyboard_actions_are_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    import pygame

    events = iter([[]] * 20 + [[pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE)]])
    pressed = dict.fromkeys([pygame.K_UP, pygame.K_LEFT, pygame.K_SPACE], 1)
    pressed |= dict.fromkeys([pygame.K_DOWN, pygame.K_RIGHT], 0)
    monkeypatch.setattr(pygame.event, "get", lambda: next(events))
    monkeypatch.setattr(pygame.key, "get_pressed", lambda: pressed)
    path = tmp_path / "starts.json"
    record_starts.main(
        ["--environment_name=Pong", "--game_mode=1", f"--starts_path={path}", "--num_starts=19"]
    )
    actual = start_states.read_start_states(path, game="pong", game_mode=1).get_start_actions()
    assert sorted(actual) == [bytes([15] * count) for count in range(1, 20)]
    assert keyboard.get_action_code(True, True, False, False, False) == 0
