"""Keyboard control of an Atari game in a window."""

import os
from typing import Any

import ale_py

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments import atari

_WINDOW_SIZE = (640, 630)


def get_action_code(up: bool, down: bool, left: bool, right: bool, fire: bool) -> int:
    """ALE's code for a joystick position. Opposite directions cancel."""
    vertical = "" if up == down else "UP" if up else "DOWN"
    horizontal = "" if left == right else "LEFT" if left else "RIGHT"
    return ale_py.Action[vertical + horizontal + "FIRE" * fire or "NOOP"].value  # type: ignore[misc]


def record_episodes(emulator: Any, game: str) -> list[list[int]]:
    """Returns each episode until the window is closed, as one action code per frame."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        import pygame
    except ImportError:
        raise UserError('Keyboard control requires the extra: pip install ".[play]"') from None
    try:
        pygame.display.init()
        window = pygame.display.set_mode(_WINDOW_SIZE)
    except pygame.error as error:
        raise UserError(f"Cannot open a window: {error}.") from None
    if pygame.display.get_driver() == "offscreen":
        raise UserError("There is no display. Record from a saved agent with --run_dir.")
    pygame.display.set_caption(f"{game}: arrows move, space fires, Esc saves and quits")
    keys = (pygame.K_UP, pygame.K_DOWN, pygame.K_LEFT, pygame.K_RIGHT, pygame.K_SPACE)
    initial_state, clock = emulator.cloneState(include_rng=True), pygame.time.Clock()
    episodes: list[list[int]] = []

    def is_stop_event(event: Any) -> bool:
        is_escape = event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
        return is_escape or event.type == pygame.QUIT

    try:
        while not any(map(is_stop_event, pygame.event.get())):
            if not episodes or emulator.game_over():
                emulator.restoreState(initial_state)
                emulator.reset_game()
                episodes.append([])
            pressed = pygame.key.get_pressed()
            episodes[-1].append(get_action_code(*(pressed[key] for key in keys)))
            emulator.act(episodes[-1][-1])
            screen = pygame.surfarray.make_surface(emulator.getScreenRGB().swapaxes(0, 1))
            window.blit(pygame.transform.scale(screen, _WINDOW_SIZE), (0, 0))
            pygame.display.flip()
            clock.tick(atari.FRAMES_PER_SECOND)
    except KeyboardInterrupt:
        pass  # The actions recorded so far are still written.
    finally:
        pygame.quit()
    return episodes
