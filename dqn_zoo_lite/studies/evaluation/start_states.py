"""The starts file: the actions, one per frame, that lead from a just-loaded game to each state."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import ValidationError

_NUM_ACTION_CODES = 18
_MAX_FILE_BYTES = 100_000_000

# Start actions count toward the time limit of 108,000 frames, so this leaves the agent half of it.
MAX_START_FRAMES = 54_000


class _StartState(pydantic.BaseModel):
    sequence_index: pydantic.NonNegativeInt = pydantic.Field(alias="play")
    frames: Annotated[int, pydantic.Field(ge=0, le=MAX_START_FRAMES)]


class StartStates(pydantic.BaseModel, ser_json_bytes="hex", val_json_bytes="hex"):
    """The contents of a starts file.

    Attributes:
      game: the game on which it was recorded, with `rom_md5`, `game_mode` and `game_difficulty`.
      source: the keyboard, or the agent that selected the actions.
      action_sequences: one per episode, with an ALE action code per byte.
      starts: each is a prefix of one sequence.
    """

    format: Literal["dqn_zoo_lite starts 1"]
    game: str
    rom_md5: str
    game_mode: int | None = None
    game_difficulty: int | None = None
    source: str = ""
    action_sequences: list[bytes] = pydantic.Field(alias="plays")
    starts: list[_StartState] = pydantic.Field(min_length=1)

    @pydantic.model_validator(mode="after")
    def _check_ranges(self) -> Self:
        sequences = self.action_sequences
        if (code := max(b"".join(sequences), default=0)) >= _NUM_ACTION_CODES:
            raise ValueError(f"the action code {code} is not below {_NUM_ACTION_CODES}")
        for index, start in enumerate(self.starts):
            sequence_index = start.sequence_index
            if sequence_index >= len(sequences) or start.frames > len(sequences[sequence_index]):
                raise ValueError(f"start {index} lies outside the recorded actions")
        return self

    def get_start_actions(self) -> list[bytes]:
        return [self.action_sequences[s.sequence_index][: s.frames] for s in self.starts]

    def compute_hash(self) -> str:
        return hashlib.sha256(b"\xff".join(self.get_start_actions())).hexdigest()


def write_start_states(
    path: Path, action_sequences: Sequence[Sequence[int]], count: int, seed: int, **header: Any
) -> None:
    """Samples `count` states uniformly from all frames of the episodes, except each one's last.

    Args:
      path: the file to write.
      action_sequences: an ALE action code for each frame of each episode.
      count: the number of start states.
      seed: for the sample.
      **header: the other fields of `StartStates`.
    """
    sequences = [bytes(sequence[:-1][:MAX_START_FRAMES]) for sequence in action_sequences]
    states = [(i, n) for i, sequence in enumerate(sequences) for n in range(1, len(sequence) + 1)]
    if len(states) < count:
        raise ValidationError(f"num_starts={count} exceeds the {len(states)} frames recorded.")
    indices = np.random.default_rng(seed).choice(len(states), count, replace=False)
    starts = [_StartState(play=states[i][0], frames=states[i][1]) for i in indices]
    contents = StartStates(format="dqn_zoo_lite starts 1", plays=sequences, starts=starts, **header)
    files.write_json(path, contents.model_dump(mode="json", by_alias=True))


def read_start_states(path: Path, **expected_header: Any) -> StartStates:
    """Raises if the file is invalid, or a field differs from `expected_header`."""
    if not path.is_file():
        raise ValidationError(f"There is no starts file {path}; record_starts writes one.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValidationError(f"{path} exceeds a starts file's limit of {_MAX_FILE_BYTES:,} bytes.")
    try:
        contents = StartStates.model_validate(files.read_json(path))
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        cause = ": ".join([*map(str, first_error["loc"]), first_error["msg"]])
        raise ValidationError(f"{path} is not a valid starts file: {cause}.") from None
    for name, expected in expected_header.items():
        if (actual := getattr(contents, name)) != expected:
            raise ValidationError(
                f"{path} was recorded with {name}={actual}, but the run has {name}={expected}."
            )
    return contents
