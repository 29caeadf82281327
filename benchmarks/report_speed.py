"""Times a report over 10 agents x 57 games x 5 seeds x 200 iterations of synthetic results.

Usage: python benchmarks/report_speed.py [DIRECTORY]

The runs and the report are kept in DIRECTORY if one is given. The measurements are those of a new
process, imports included.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from report_fixtures import compute_raw_score, write_evaluation, write_run

from dqn_zoo_lite.storage.results_table import COLUMNS
from dqn_zoo_lite.studies.reference.published_scores import GAME_SETS

AGENTS = (
    *("dqn", "actor_critic", "noisy", "double_q", "prioritized"),
    *("dueling", "c51", "qrdqn", "iqn", "rainbow"),
)
SEEDS = range(1, 6)
ITERATIONS = 200


def write_runs(root: Path) -> None:
    rng = np.random.default_rng(1)
    progress = 1 - np.exp(-np.arange(ITERATIONS + 1) / 50)
    for game in GAME_SETS["atari57"]:
        game_scale = rng.lognormal(0, 1.2)
        for rank, agent in enumerate(AGENTS):
            final_percent = game_scale * (50 + 15 * rank) * rng.lognormal(0, 0.3)
            for seed in SEEDS:
                noise = rng.normal(1, 0.1, ITERATIONS + 1) * rng.lognormal(0, 0.15)
                scores = compute_raw_score(game, final_percent * progress * noise)
                returns = np.log1p(final_percent) * progress * noise
                columns = {name: rng.random(ITERATIONS + 1) for name in COLUMNS[3:]} | {
                    "eval_discounted_return": returns,
                    "eval_value_estimate": returns * (1 + 1 / (1 + rank)),
                }
                run_dir = root / agent / game / str(seed)
                write_run(
                    run_dir, agent, game, seed, scores, columns=columns, num_iterations=ITERATIONS
                )
                write_evaluation(run_dir, scores[-1] + rng.normal(size=200), snapshot="last")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory)
        if not (root / "runs").exists():
            write_runs(root / "runs")
        arguments = ["report", root / "runs", f"--output_dir={root / 'report'}"]
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "dqn_zoo_lite", *arguments], check=True)
        seconds, usage = (
            time.perf_counter() - start_time,
            resource.getrusage(resource.RUSAGE_CHILDREN),
        )
        print(
            f"Report of {len(AGENTS) * 57 * len(SEEDS)} runs: {seconds:.1f} s of wall time, "
            f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU time, {usage.ru_maxrss / 1e6:.2f} GB"
        )


if __name__ == "__main__":
    main()
