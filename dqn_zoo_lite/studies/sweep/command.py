"""Trains agents x games x seeds, evaluates each run, and writes the report.

  dqn-zoo-lite sweep --agents=dqn,double_q --games=pong,breakout --seeds=1-5 --root_dir=R -- [flags]
  dqn-zoo-lite sweep --experiment=double_q_table1 --dry_run

Flags after -- apply to every agent that has them. One with several values, such as
--learning_rate=1e-4,2e-4, gives a run per value. Repeating the command skips finished runs and
resumes the others.
"""

import collections
import contextlib
import shlex
import uuid
from collections.abc import Sequence

import jax

from dqn_zoo_lite.common import files, flags, signals
from dqn_zoo_lite.common.host_resources import format_gigabytes
from dqn_zoo_lite.errors import RunError, RunInterruptedError
from dqn_zoo_lite.studies.report.command import write_report
from dqn_zoo_lite.studies.sweep import executors, grid, grouping, scheduler, supervisor
from dqn_zoo_lite.studies.sweep.grid import SweepJob
from dqn_zoo_lite.studies.sweep.options import SweepOptions, expand_seeds
from dqn_zoo_lite.studies.sweep.paper_experiments import PAPER_EXPERIMENTS
from dqn_zoo_lite.studies.sweep.resource_allocation import PROCESS_BYTES, ResourceEstimate
from dqn_zoo_lite.studies.sweep.status_table import StatusTable

# Bytes on disk for a 7,056-byte frame: twice the size under a random policy in Zaxxon, which
# scrolls.
_REPLAY_COMPRESSION_RATIO = 500 / 7_056


def _describe_overrides(options: SweepOptions, agent_flags: Sequence[str], job: SweepJob) -> str:
    """Returns a note for the report if flags change the paper's experiment, and otherwise ""."""
    if not options.experiment:
        return ""
    paper, changes = PAPER_EXPERIMENTS[options.experiment], []
    if set(grid.expand_games(paper["games"])) != set(grid.expand_games(options.games)):
        changes.append(flags.format_flag("games", options.games))
    if len(expand_seeds(options.seeds)) < len(expand_seeds(paper.get("seeds", SweepOptions.seeds))):
        changes.append(flags.format_flag("seeds", options.seeds))
    for name in ("agents", "protocol", "snapshot", "eval_episodes"):
        if getattr(options, name) != paper.get(name, getattr(SweepOptions, name)):
            changes.append(flags.format_flag(name, getattr(options, name)))
    # Runtime options, such as the device, do not affect results.
    runtime_flags = {flags.format_flag(*item) for item in job.variant.options.items()}
    changes += [flag for flag in agent_flags if flag not in runtime_flags]
    note = f"Not the paper's budget: {options.experiment} with {' '.join(changes)}."
    return note if changes else ""


def _estimate_checkpoint_bytes(run: ResourceEstimate) -> float:
    """A run keeps its two latest checkpoints."""
    return 2 * (run.buffer_bytes * _REPLAY_COMPRESSION_RATIO + run.agent_bytes + run.network_bytes)


def _describe_resources(jobs: Sequence[SweepJob], keep_checkpoints: bool) -> str:
    runs = [job.estimate for job in jobs]
    memory_bytes = PROCESS_BYTES + max(run.state_bytes for run in runs)
    checkpoint_bytes = list(map(_estimate_checkpoint_bytes, runs))
    snapshot_bytes = sum(2 * run.network_bytes for run in runs)
    final_bytes = snapshot_bytes + (sum(checkpoint_bytes) if keep_checkpoints else 0)
    return (
        f"{len(runs):,} runs, {sum(run.frames for run in runs):,} training frames.\n"
        f"Memory: up to {format_gigabytes(memory_bytes)} for each run in progress.\n"
        f"Disk: about {format_gigabytes(max(checkpoint_bytes))} for each run in progress, and "
        f"{format_gigabytes(final_bytes)} for all when finished."
    )


def _print_commands(jobs: Sequence[SweepJob], group_size: int) -> None:
    queue = collections.deque(grouping.sort_for_batching(jobs) if group_size > 1 else jobs)
    while queue:
        print(shlex.join(grouping.format_command(grouping.pop_group(queue, group_size, {}))))


def _execute_jobs(
    options: SweepOptions, jobs: Sequence[SweepJob]
) -> dict[SweepJob, supervisor.RunOutcome]:
    """Returns the jobs that failed."""
    statuses = {job: job.read_status() for job in jobs}
    notices = (f"{job.variant.label}: {text}" for job in jobs for text in statuses[job].notices)
    for notice in dict.fromkeys(notices):
        print(notice)
    pending = [job for job in jobs if not statuses[job].is_done]
    print(f"{len(jobs) - len(pending)} of {len(jobs)} runs are done already.", flush=True)
    if not pending:
        return {}
    for stale_lock in options.root.glob(".sweep-*.lock"):
        stale_lock.unlink()
    sweep_lock = supervisor.SweepLock(options.root, f"sweep-{uuid.uuid4().hex}")
    if options.scheduler_address:
        executor = executors.open_dask_executor(pending, options, sweep_lock)
    else:
        executor = executors.open_local_executor(pending, options)
    with contextlib.ExitStack() as lock_scope:
        lock_scope.enter_context(files.lock_directory(sweep_lock.root, sweep_lock.name))
        # The lock is released first: closing an executor waits for supervisors, which poll it.
        with executor as context, signals.install_stop_handlers() as stop_event, lock_scope:
            with contextlib.closing(StatusTable(len(jobs))) as table:
                failures = scheduler.schedule_jobs(
                    pending, context, sweep_lock, options.max_retries, stop_event, table
                )
            if stop_event.is_set():
                print("Stopping: each run is writing a checkpoint.", flush=True)
    if stop_event.is_set():
        scheduler.wait_until_unlocked(pending)
        raise RunInterruptedError("Every run is saved. Run the same command to resume.")
    return failures


def _run_sweep(options: SweepOptions, jobs: Sequence[SweepJob], notes: Sequence[str]) -> None:
    with files.lock_directory(options.root, "sweeping"):
        failures = _execute_jobs(options, jobs)
        if len(failures) < len(jobs):
            summary = write_report(
                [options.root],
                options.root / "report",
                protocol=options.protocol,
                published=options.published,
                notes=[*notes, *(f"Failed: {job.name}." for job in failures)],
            )
            print(summary)
    if failures:
        lines = [f"{len(failures)} of {len(jobs)} runs failed:"]
        for job, outcome in failures.items():
            lines.append(f"  {job.name}: {scheduler.describe_outcome(outcome)}")
            lines.append(f"    {job.run_dir / supervisor.LOG_NAME}")
        raise RunError("\n".join(lines))


def main(arguments: Sequence[str]) -> None:
    split_index = arguments.index("--") if "--" in arguments else len(arguments)
    (overrides,) = flags.parse_overrides([SweepOptions], arguments[:split_index], __doc__)
    options = SweepOptions(**PAPER_EXPERIMENTS.get(overrides.get("experiment", ""), {}) | overrides)
    jax.config.update("jax_platforms", "cpu")  # This process only computes shapes.
    agent_flags = arguments[split_index + 1 :]
    jobs = grid.make_jobs(options, agent_flags)
    notes = list(filter(None, [_describe_overrides(options, agent_flags, jobs[0])]))
    if options.print_commands:
        _print_commands(jobs, options.runs_per_group or 1)
    elif options.dry_run:
        print("\n".join(f"{job.name}: {job.estimate.frames:,} frames" for job in jobs))
        print(_describe_resources(jobs, options.keep_checkpoints), *notes, sep="\n")
    else:
        _run_sweep(options, jobs, notes)
