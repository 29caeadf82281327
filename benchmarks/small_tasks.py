"""Every agent, and each of Rainbow's ablations, learns Catch with the `small` preset."""

import math
import sys
import tempfile

from measuring import COMMAND, find_first_to_reach, measure_command, read_results

from dqn_zoo_lite.experiment.agent_definition import BUILT_IN_AGENTS
from dqn_zoo_lite.studies.sweep.paper_experiments import PAPER_EXPERIMENTS

MIN_SCORE = math.nextafter(0.9, 1)  # Exactly 0.9 does not pass.

entries = sys.argv[1:] or dict.fromkeys(
    [*BUILT_IN_AGENTS, *PAPER_EXPERIMENTS["rainbow_ablations"]["agents"]]
)
failure_count = 0
for entry in entries:
    agent, *flags = entry.replace(":", ":--").split(":")
    with tempfile.TemporaryDirectory() as run_dir:
        task = ["--environment_name=catch", "--preset=small", "--num_iterations=3"]
        run = measure_command([*COMMAND, agent, *flags, *task, f"--run_dir={run_dir}"])
        solved = find_first_to_reach(MIN_SCORE, run, read_results(run_dir))
    failure_count += not solved
    if solved:
        row, seconds = solved
        score, frame = row["eval_episode_return"], row["frame"]
        print(f"{entry}: {score:.2f} after {frame:,.0f} frames and {seconds:.0f} s", flush=True)
    else:
        print(f"{entry}: NOT LEARNED")
sys.exit(bool(failure_count))
