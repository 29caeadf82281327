"""Catch: a game small enough to learn in seconds."""

from typing import Any

import dm_env
import numpy as np
from dm_env import specs

_ROWS, _COLUMNS = 10, 5


class Catch(dm_env.Environment):
    """A ball falls from a random column while the paddle moves left, stays or moves right.

    An episode is 9 steps. The reward is 1 for a catch and -1 for a miss.
    Every ball can be caught.
    """

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._ball_row, self._ball_column, self._paddle = _ROWS - 1, 0, 0

    def reset(self) -> dm_env.TimeStep:
        self._ball_row, self._ball_column = 0, int(self._random.integers(_COLUMNS))
        self._paddle = _COLUMNS // 2
        return dm_env.restart(self._make_board())

    def step(self, action: int) -> dm_env.TimeStep:
        if self._ball_row == _ROWS - 1:
            return self.reset()
        self._paddle = min(max(self._paddle + int(action) - 1, 0), _COLUMNS - 1)
        self._ball_row += 1
        if self._ball_row < _ROWS - 1:
            return dm_env.transition(0.0, self._make_board())
        return dm_env.termination(
            1.0 if self._paddle == self._ball_column else -1.0, self._make_board()
        )

    def _make_board(self) -> np.ndarray:
        board = np.zeros((_ROWS, _COLUMNS), np.float32)
        board[self._ball_row, self._ball_column] = board[-1, self._paddle] = 1
        return board

    def render(self) -> np.ndarray:
        return np.kron(self._make_board()[..., None], np.full((20, 20, 3), 255)).astype(np.uint8)

    def save_state(self) -> dict[str, Any]:
        positions = [self._ball_row, self._ball_column, self._paddle]
        return {"random": self._random.bit_generator.state, "positions": positions}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = state["random"]
        self._ball_row, self._ball_column, self._paddle = state["positions"]

    def observation_spec(self) -> specs.Array:
        return specs.Array((_ROWS, _COLUMNS), np.float32, name="board")

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(3, name="move")
