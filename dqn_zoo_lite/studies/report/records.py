"""The data types that the readers produce and the rest of a report consumes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dqn_zoo_lite.parts.environments.names import is_atari
from dqn_zoo_lite.studies.reference.protocols import NON_ATARI
from dqn_zoo_lite.studies.reference.published_scores import PrintedSummary

# Values of `Conditions.score_source`, besides an evaluation's "best snapshot" and "last snapshot".
END_OF_CURVE = "end of curve"
SCORE_TABLE = "as given"
PUBLISHED = "published"

# Values of `RunResults.input_format`, besides "curve file".
RUN_DIRECTORY_FORMAT = "run directory"
SCORE_TABLE_FORMAT = "score table"

CODE_HASHES = "code"  # The key of a run's source hashes in `RunResults.settings`.

TRAINING_SCORE_COLUMN = "train_episode_return"
VALUE_COLUMN = "eval_value_estimate"
RETURN_COLUMN = "eval_discounted_return"
CURVE_COLUMNS = (TRAINING_SCORE_COLUMN, VALUE_COLUMN, RETURN_COLUMN)  # Drawn without --metric.


class Label(NamedTuple):
    """An agent's name, and the qualifiers that distinguish one of its variants."""

    name: str
    qualifiers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.qualifiers)})" if self.qualifiers else self.name


class Conditions(NamedTuple):
    """How a score was measured. Scores are pooled only if all fields are equal; None is unknown."""

    protocol: str
    score_source: str
    training_frames: int | None = None
    epsilon: float | None = None
    sticky_action_probability: float | None = None
    noisy: bool | None = None
    max_frames_per_episode: int | None = None
    other_fields: tuple[tuple[str, str], ...] = ()  # Further names and values of an evaluation.
    atari_variations: tuple[str, ...] = ()  # The flags that made the game differ from the papers'.


def select_protocol(game: str, atari_protocol: str) -> str:
    return atari_protocol if is_atari(game) else NON_ATARI


class Score(NamedTuple):
    """One run's mean return on one game. It is one sample, whatever the number of episodes."""

    game: str
    seed: str  # Empty if unknown.
    value: float
    origin: str  # The file, and in a table the row.
    episodes: int | None = None
    truncated_episodes: int | None = None
    score_rollovers: int | None = None
    starts_sha256: str | None = None
    is_mean: bool = False  # Whether it averages several runs, whose distribution is unknown.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RunResults:
    """One agent trained on one game with one seed.

    Attributes:
      origin: the directory, or the file and row, that it was read from.
      input_format: the type of that input. Runs of different types are never pooled.
      agent_path: the agent's name, preceded for a table by the names in the table's path.
      presets: the presets that it was trained with.
      settings: all that must be equal for two runs of an agent to be the same experiment.
      overrides: the names of the settings that the user changed from their defaults.
      is_untrained: whether it finished without a gradient update.
      curve: `frame` and other columns of `results.csv`; empty for a row of a score table.
      curve_conditions: how the scores in `curve` were measured.
      curve_end: the score after the last iteration, if one was measured.
      evaluations: the scores that were measured after training.
    """

    origin: str
    input_format: str = RUN_DIRECTORY_FORMAT
    agent_path: tuple[str, ...]
    presets: tuple[str, ...] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    overrides: tuple[str, ...] = ()
    game: str
    seed: str
    is_finished: bool = True
    is_untrained: bool = False
    curve: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    curve_conditions: Conditions
    curve_end: Score | None = None
    evaluations: tuple[tuple[Conditions, Score], ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Variant:
    """The runs that differ only in game and seed.

    Attributes:
      label: its unique name in the report.
      family: the agent's name with its presets, which its other variants share.
      overrides: its changes from the defaults, except those that all runs share.
      swept: its value of each setting that its family's variants form a grid over.
      default_qualifiers: the qualifiers of `label` before --label replaced it.
    """

    label: Label
    family: str
    runs: list[RunResults]
    overrides: Mapping[str, Any]
    swept: Mapping[str, Any]
    default_qualifiers: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """A row of a summary: the scores of one variant, or published column, under one condition."""

    label: Label
    conditions: Conditions
    scores: Mapping[str, list[Score]]  # For each game, one per seed.
    variant: Variant | None = None
    printed: PrintedSummary | None = None

    @property
    def is_published(self) -> bool:
        return self.conditions.score_source == PUBLISHED

    @property
    def has_run_scores(self) -> bool:
        return not any(score.is_mean for scores in self.scores.values() for score in scores)


@dataclasses.dataclass
class ReportInputs:
    runs: list[RunResults] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    # For each description of the columns' roles, the tables that were read that way.
    tables_by_roles: dict[str, list[str]] = dataclasses.field(default_factory=dict)
