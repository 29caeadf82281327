"""Converts a run directory, as `storage` reads it, to `RunResults`."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import evaluation_record, results_table, run_directory, run_record
from dqn_zoo_lite.studies.reference import protocols
from dqn_zoo_lite.studies.report import records
from dqn_zoo_lite.studies.report.formatting import sanitize_text
from dqn_zoo_lite.studies.report.records import Conditions, RunResults, Score

_COUNT_COLUMNS = ("eval_num_episodes", "eval_capped_episodes", "eval_score_rollovers")
_CURVE_COLUMNS = (*_COUNT_COLUMNS, *records.CURVE_COLUMNS, "train_num_updates")
_ATARI_VARIATIONS = (
    *("game_mode", "game_difficulty", "rom_path", "full_action_space"),
    *("min_noop_steps", "max_noop_steps"),
)
# Outside Atari these defaults follow the environment, so one agent has other values on each task.
_ENVIRONMENT_DEFAULTS = (
    *("vmin", "vmax", "image_divisor"),
    *("conv_filters", "conv_sizes", "conv_strides"),
)


def read_run_directory(
    run_dir: Path, metrics: Sequence[str] | None, notes: list[str]
) -> RunResults:
    """Returns the run, and adds to `notes` if it or one of its evaluations is left out.

    Its curve has the columns that every report needs and `metrics`, or all columns if that is None.
    """
    try:
        run = _read_training_results(
            run_dir, None if metrics is None else (*_CURVE_COLUMNS, *metrics)
        )
    except KeyError as error:
        raise UserError(f"{run_dir / run_directory.CONFIG} lacks the setting {error}.") from None
    if run.is_finished:
        return dataclasses.replace(run, evaluations=tuple(_read_evaluations(run_dir, run, notes)))
    notes.append(
        f"Unfinished, and left out of the tables: {run_dir} is at iteration "
        f"{max(len(run.curve['frame']) - 1, 0)} of {run.settings['num_iterations']}."
    )
    return run


def _read_training_results(run_dir: Path, names: Sequence[str] | None) -> RunResults:
    record = run_record.read_record(run_dir)
    columns, settings = results_table.read_columns(run_dir, record, names), dict(record.settings)
    game, seed = sanitize_text(settings.pop("environment_name")), str(settings.pop("seed"))
    scores, curve_end = columns[results_table.SCORE_COLUMN], None
    is_finished = results_table.is_finished(record, len(scores))
    if is_finished and math.isfinite(scores[-1]):
        counts = (columns.get(name, [math.nan])[-1] for name in _COUNT_COLUMNS)
        episodes, truncated, rollovers = (None if math.isnan(n) else int(n) for n in counts)
        origin = str(run_dir / run_directory.RESULTS)
        curve_end = Score(game, seed, float(scores[-1]), origin, episodes, truncated, rollovers)
    time_limit = settings["max_frames_per_episode"]
    if not records.is_atari(game):
        for name in set(_ENVIRONMENT_DEFAULTS).difference(record.changed):
            settings.pop(name, None)
    code_hashes = [code["hash"] for code in (record.code, *record.code_changes)]
    settings |= {"schedule_frames": record.schedule_frames, records.CODE_HASHES: code_hashes}
    return RunResults(
        origin=str(run_dir),
        agent_path=(sanitize_text(record.agent),),
        presets=tuple(record.presets),
        settings=settings,
        overrides=tuple(name for name in record.changed if name in settings),
        game=game,
        seed=seed,
        is_finished=is_finished,
        is_untrained=is_finished and np.sum(columns.get("train_num_updates", math.nan)) == 0,
        curve=columns,
        curve_conditions=Conditions(
            records.select_protocol(game, protocols.find_curve_protocol(time_limit)),
            records.END_OF_CURVE,
            settings["num_iterations"] * settings["num_train_frames"],
            settings["eval_exploration_epsilon"],
            settings["sticky_action_probability"],
            max_frames_per_episode=time_limit,
            atari_variations=tuple(name for name in _ATARI_VARIATIONS if name in record.changed),
        ),
        curve_end=curve_end,
    )


def _read_evaluations(
    run_dir: Path, run: RunResults, notes: list[str]
) -> Iterator[tuple[Conditions, Score]]:
    for protocol in protocols.PROTOCOLS:
        if not (
            evaluation := evaluation_record.read_evaluation(run_dir, protocol, dict(run.curve))
        ):
            continue
        record, (path, _) = evaluation.record, run_directory.get_evaluation_paths(run_dir, protocol)
        if not evaluation.is_current:
            notes.append(
                f"Out of date, and left out: {path} was written after iteration "
                f"{record.run_iterations} of {run.settings['num_iterations']}. Evaluate it again."
            )
            continue
        updates = run.curve.get("train_num_updates", np.array([math.nan]))
        if not run.is_untrained and updates[: record.iteration + 1].sum() == 0:
            notes.append(f"{path} scores an untrained network: its snapshot precedes every update.")
        other_fields = (record.model_extra or {}) | {"evaluation": protocol}
        conditions = Conditions(
            records.select_protocol(run.game, protocol),
            f"{record.snapshot} snapshot",
            run.curve_conditions.training_frames,
            record.epsilon,
            record.sticky_action_probability,
            record.noisy,
            record.max_frames_per_episode,
            tuple((name, str(value)) for name, value in sorted(other_fields.items())),
            run.curve_conditions.atari_variations,
        )
        returns, _, truncated, rollovers = zip(*evaluation.episodes, strict=True)
        counts = (len(returns), sum(truncated), sum(rollovers), record.starts_sha256)
        yield conditions, Score(run.game, run.seed, statistics.fmean(returns), str(path), *counts)
