"""Assigns jobs to run groups. One process trains a group."""

import collections
import sys
from collections.abc import Mapping, Sequence

from dqn_zoo_lite.studies.sweep import grid, supervisor
from dqn_zoo_lite.studies.sweep.grid import SweepJob


def _get_process_key(job: SweepJob) -> str:
    """Jobs may share a process if their keys are equal.

    Device options apply to a whole process. A user's agent file is never combined with another
    agent, because it may change global state or import a module of the same name.
    """
    variant = job.variant
    path = "" if variant.definition.built_in else variant.agent_argument
    return repr((path, sorted(variant.options.items())))


def sort_for_batching(jobs: Sequence[SweepJob]) -> list[SweepJob]:
    """Makes jobs adjacent if their updates can be batched: same variant and action count."""
    variant_indices: dict[str, int] = {}
    action_counts: dict[tuple[str, str], int] = {}
    sort_keys = {}
    for job in jobs:
        label = job.variant.label
        if (label, job.game) not in action_counts:
            spec = grid.make_run_spec(job.variant, job.game, job.seed)
            action_counts[label, job.game] = spec.environment_factory.spec.num_actions
        variant_index = variant_indices.setdefault(label, len(variant_indices))
        sort_keys[job] = (_get_process_key(job), variant_index, action_counts[label, job.game])
    return sorted(jobs, key=sort_keys.__getitem__)


def pop_group(
    queue: collections.deque[SweepJob], max_size: int, size_limits: Mapping[SweepJob, int]
) -> list[SweepJob]:
    """Removes and returns the longest prefix of `queue` that one process can train.

    Args:
      queue: at least one job.
      max_size: the maximum number of jobs in the group.
      size_limits: a lower maximum for groups that contain certain jobs.
    """
    group: list[SweepJob] = []
    process_key = _get_process_key(queue[0])
    while queue and _get_process_key(queue[0]) == process_key:
        max_size = min(max_size, size_limits.get(queue[0], max_size))
        if len(group) >= max_size:
            break
        group.append(queue.popleft())
    return group


def format_command(group: Sequence[SweepJob]) -> list[str]:
    """Returns the command that trains and evaluates `group`, skipping what is done."""
    command = [sys.executable, "-m", f"{__package__}.job", *group[0].format_arguments()]
    for job in group[1:]:
        command += [supervisor.RUN_SEPARATOR, *job.format_arguments()]
    return command
