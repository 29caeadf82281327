"""Submits groups of jobs to an executor until each job has finished or failed."""

import concurrent.futures
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import RunInterruptedError
from dqn_zoo_lite.storage import checkpoints
from dqn_zoo_lite.studies.sweep import grouping, supervisor
from dqn_zoo_lite.studies.sweep.executors import ExecutorContext
from dqn_zoo_lite.studies.sweep.grid import SweepJob
from dqn_zoo_lite.studies.sweep.job_queue import JobQueue
from dqn_zoo_lite.studies.sweep.status_table import StatusTable
from dqn_zoo_lite.studies.sweep.supervisor import ResourceAllocation, RunOutcome, SweepLock

_POLL_SECONDS = 1.0

type _Future = concurrent.futures.Future[list[RunOutcome]]


class _Attempt(NamedTuple):
    """A submitted group, with the state of each job's directory at submission."""

    allocation: ResourceAllocation
    log_sizes: dict[SweepJob, int]
    latest_checkpoints: dict[SweepJob, list[Path]]


def _get_latest_checkpoint(job: SweepJob) -> list[Path]:
    """Returns at most one path. The lists compare by recency."""
    return checkpoints.list_checkpoints(job.run_dir)[-1:]


def _get_outcomes(future: _Future, job_count: int, context: ExecutorContext) -> list[RunOutcome]:
    try:
        return future.result()
    except context.preemption_errors:
        return [RunOutcome(RunInterruptedError.exit_code, "its worker was lost")] * job_count
    except Exception as error:  # One supervisor's failure does not stop the others.
        return [RunOutcome(1, repr(error))] * job_count


def describe_outcome(outcome: RunOutcome) -> str:
    return f"exit code {outcome.exit_code}: {outcome.message}"


def schedule_jobs(
    jobs: Sequence[SweepJob],
    context: ExecutorContext,
    sweep_lock: SweepLock,
    max_retries: int,
    stop_event: threading.Event,
    table: StatusTable,
) -> dict[SweepJob, RunOutcome]:
    """Returns the jobs that failed permanently. Returns early once `stop_event` is set."""
    free_allocations = list(reversed(context.allocations))
    if any(allocation.group_size > 1 for allocation in free_allocations):
        jobs = grouping.sort_for_batching(jobs)
    queue = JobQueue(jobs, max_retries)
    attempts: dict[_Future, _Attempt] = {}
    while (queue or attempts) and not stop_event.is_set():
        while free_allocations and (
            group := queue.pop_group(free_allocations[-1].group_size, time.monotonic())
        ):
            attempt = _Attempt(
                free_allocations.pop(),
                {job: supervisor.get_log_size(job.run_dir) for job in group},
                {job: _get_latest_checkpoint(job) for job in group},
            )
            future = context.executor.submit(
                supervisor.supervise_group,
                grouping.format_command(group),
                [job.run_dir for job in group],
                sweep_lock,
                attempt.allocation,
            )
            attempts[future] = attempt
        log_sizes = {job: size for a in attempts.values() for job, size in a.log_sizes.items()}
        table.update_status(log_sizes, len(queue), len(queue.failures))
        if not attempts:  # Every remaining job is in its backoff delay.
            time.sleep(_POLL_SECONDS)
        completed, _ = concurrent.futures.wait(attempts, _POLL_SECONDS, "FIRST_COMPLETED")
        context.check_connection()
        for future in completed:
            allocation, _, previous = attempts.pop(future)
            free_allocations.append(allocation)
            outcomes = dict(
                zip(previous, _get_outcomes(future, len(previous), context), strict=True)
            )
            advanced_jobs = [job for job in previous if _get_latest_checkpoint(job) > previous[job]]
            queue.record_outcomes(outcomes, advanced_jobs, time.monotonic())
            for job, outcome in outcomes.items():
                if not outcome.exit_code:
                    table.log_message(f"Finished {job.name}.")
                elif not stop_event.is_set():
                    action = "Failed" if job in queue.failures else "Retrying"
                    table.log_message(f"{action} {job.name}, after {describe_outcome(outcome)}")
    return queue.failures


def wait_until_unlocked(jobs: Sequence[SweepJob]) -> None:
    """Blocks until no job holds its run directory's lock. Call it after releasing `SweepLock`."""
    while any(files.is_locked(job.run_dir) for job in jobs):
        time.sleep(_POLL_SECONDS / 4)
