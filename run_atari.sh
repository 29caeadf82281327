#!/usr/bin/env bash
# Sets up .venv on first use, then runs `dqn-zoo-lite ARGUMENTS`, or by default the quick start.
set -euo pipefail

root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
"$root/scripts/set_up_venv.sh"
command="$root/.venv/bin/dqn-zoo-lite"

if [ $# -gt 0 ]; then
  exec "$command" "$@"
fi

run_dir=runs/quick_start
echo "Quick start: Double DQN learns Pong. Ctrl-C stops it, and the same command resumes it."
"$command" double_q --preset=quick --environment_name=pong --run_dir="$run_dir"
"$command" evaluate --run_dir="$run_dir" --num_episodes=10 --video_path="$run_dir/playing.gif"
echo "Learning curve: $run_dir/learning_curve.png"
