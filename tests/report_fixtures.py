"""Writes run directories with known scores, and reads a report's CSV files."""

import csv
from pathlib import Path

import numpy as np

from dqn_zoo_lite.parts.environments.baselines import load_baselines
from dqn_zoo_lite.storage import evaluation_record, results_table, run_directory, run_record
from dqn_zoo_lite.storage.results_table import COLUMNS
from dqn_zoo_lite.studies.reference.protocols import PROTOCOLS

DEFAULTS = {
    "num_iterations": 2,
    "num_train_frames": 1_000_000,
    "max_frames_per_episode": 108_000,
    "sticky_action_probability": 0.0,
    "eval_exploration_epsilon": 0.01,
    "learning_rate": 0.00025,
    "dueling": True,
    "n_steps": 3,
}


def compute_raw_score(game, percent):
    random, human = load_baselines()[game]
    return random + (human - random) * np.asarray(percent) / 100


def write_run(
    run_dir,
    agent="dqn",
    game="pong",
    seed=1,
    scores=(-21, 0, 10),
    *,
    presets=(),
    code="aaaaaaaaaaaa",
    code_changes=(),
    schedule_frames=2_000_000,
    columns=None,
    defaults=DEFAULTS,
    **overrides,
):
    """Writes a row of results.csv per score. `columns` has the values of its other columns."""
    run_dir.mkdir(parents=True)
    settings = defaults | overrides | {"environment_name": game, "seed": seed}
    record = run_record.RunRecord(
        agent=agent,
        built_in=True,
        presets=list(presets),
        settings=settings,
        changed=overrides,
        schedule_frames=schedule_frames,
        schedules={},
        extensions=[],
        code={"version": "1", "hash": code},
        code_changes=[{"version": "1", "hash": h, "frame": 5} for h in code_changes],
        environment={},
        versions={},
        devices=["cpu"],
    )
    run_record.write_record(run_dir, record)
    if len(scores):
        iterations = np.arange(len(scores))
        table = dict.fromkeys(COLUMNS, np.nan) | {
            "iteration": iterations,
            "frame": iterations * settings["num_train_frames"],
            "eval_episode_return": scores,
            **(columns or {}),
        }
        rows = np.column_stack(np.broadcast_arrays(*table.values()))
        header = ",".join(table)
        np.savetxt(run_dir / run_directory.RESULTS, rows, "%.15g", ",", header=header, comments="")
    return run_dir


def write_evaluation(run_dir, returns, protocol="noop_30min", capped=0, rollovers=0, **overrides):
    """The first `capped` episodes reached the time limit, and the first has all the rollovers."""
    run = run_record.read_record(run_dir)
    scores = results_table.read_columns(run_dir, run)["eval_episode_return"]
    iteration = results_table.find_best_index(scores)
    if overrides.get("snapshot") == "last":
        iteration = len(scores) - 1
    fields = {
        "protocol": protocol,
        "snapshot": "best",
        "run_iterations": len(scores) - 1,
        "num_episodes": len(returns),
        "epsilon": 0.001,
        "noisy": False,
        "max_frames_per_episode": PROTOCOLS[protocol].max_frames_per_episode,
        "sticky_action_probability": run.settings["sticky_action_probability"],
        "starts_sha256": None,
        "seed": 0,
        "iteration": iteration,
        "frame": iteration * run.settings["num_train_frames"],
        "code_hash": run.code["hash"],
    }
    episodes = [
        evaluation_record.EpisodeRow(score, 1000, index < capped, rollovers * (index == 0))
        for index, score in enumerate(returns)
    ]
    record = evaluation_record.EvaluationRecord(**fields | overrides)
    return evaluation_record.write_evaluation(run_dir, record, episodes)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
