#!/usr/bin/env bash
# Runs one line of `sweep --print_commands` per array task, and requeues it before its time limit:
#   sbatch --array=1-$(wc -l < commands.txt) scripts/slurm_array.sbatch commands.txt
# Options on sbatch's command line override these:
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --gres=gpu:1
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# The task owns its GPU, and a preallocated pool cannot fragment.
export XLA_PYTHON_CLIENT_PREALLOCATE=${XLA_PYTHON_CLIENT_PREALLOCATE:-true}

command=$(sed -n "${SLURM_ARRAY_TASK_ID}p" "$1")
if [ -z "$command" ]; then
  echo "$1 has no line $SLURM_ARRAY_TASK_ID." >&2
  exit 2
fi

# --requeue covers preemption and node failure, but not the time limit.
checkpoint_and_requeue() {
  kill -TERM $!
  wait $!
  # $SLURM_JOB_ID of one task is also the id of the whole array.
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
  exit
}
trap checkpoint_and_requeue USR1

# In the background, because bash runs no trap while a foreground command is running.
eval "exec $command" &
wait $!
