"""Reads the learning curves in a table, such as DQN Zoo's and Dopamine's results files."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.parts.environments.baselines import load_baselines, normalize_score
from dqn_zoo_lite.storage.results_table import SCORE_COLUMN, Columns
from dqn_zoo_lite.studies.report.formatting import sanitize_text
from dqn_zoo_lite.studies.report.readers import column_roles, names
from dqn_zoo_lite.studies.report.readers.tables import Table
from dqn_zoo_lite.studies.report.records import RunResults

_DOPAMINE_FRAMES_PER_ITERATION = 1_000_000


def select_curve(table: Table, columns: Columns, rows: list[int]) -> tuple[Columns, int]:
    """Returns one run's `rows` of `columns` in order of frame, and the index of the last."""
    ordered = np.array(rows)[np.argsort(columns["frame"][rows], kind="stable")]
    curve = {name: values[ordered] for name, values in columns.items()}
    for index in ordered[~(curve["frame"] >= 0)]:
        raise table.make_row_error(index, "the frame is empty or negative.")
    for repeat in np.flatnonzero(np.diff(curve["frame"]) == 0):
        raise table.make_row_error(
            ordered[repeat + 1],
            f"frame {curve['frame'][repeat]:.0f} is also in row "
            f"{table.row_numbers[ordered[repeat]]}. Add agent, environment_name and seed columns.",
        )
    if set(table.header) == column_roles.DOPAMINE_HEADER:
        curve["frame"] = (curve["frame"] + 1) * _DOPAMINE_FRAMES_PER_ITERATION
    return curve, ordered[-1]


def infer_game(table: Table, columns: Mapping[str, np.ndarray]) -> str:
    """Returns the game whose baselines give `normalized_return`, or else the one in the path."""
    missing = np.full(len(table.rows), np.nan)
    scores, normalized = (columns.get(n, missing) for n in (SCORE_COLUMN, "normalized_return"))
    is_known = np.isfinite(scores + normalized)
    games = [
        game
        for game, pair in load_baselines().items()
        if np.allclose(normalize_score(scores[is_known], *pair), normalized[is_known], 1e-3, 1e-3)
    ]
    if len(games) != 1:
        text = "/".join(table.path.absolute().parts[-4:])
        games = [game for game in games if re.search(names.make_game_pattern(game), text)]
    if not games and "normalized_return" in columns and not is_known.any():
        return "custom:" + sanitize_text(table.path.stem)  # A task that has no baselines.
    if len(games) != 1:
        raise UserError(
            f"{table}: neither its normalized_return nor its path identifies the game. Add an "
            "environment_name column."
        )
    return games[0]


def mark_unfinished(runs: Sequence[RunResults], notes: list[str]) -> Iterator[RunResults]:
    """A curve file has no intended length, so a run must end within one step of the longest."""
    lengths: dict[str, float] = collections.defaultdict(float)
    keys = [repr((run.agent_path, run.settings, run.curve_conditions.protocol)) for run in runs]
    for key, run in zip(keys, runs, strict=True):
        lengths[key] = max(lengths[key], run.curve["frame"][-1] if run.curve else 0)
    for key, run in zip(keys, runs, strict=True):
        if run.curve:
            frames, length = run.curve["frame"], int(lengths[key])
            is_finished = length - frames[-1] < np.diff(frames).max(initial=1)
            conditions = run.curve_conditions._replace(training_frames=length)
            run = dataclasses.replace(run, is_finished=is_finished, curve_conditions=conditions)
            if not is_finished:
                notes.append(
                    f"Unfinished, and left out of the tables: {run.agent_path[-1]} on {run.game} "
                    f"({run.origin}) ends at frame {frames[-1]:,.0f} of {length:,}."
                )
        yield run
