"""The retry policy, against simulated processes."""

import collections
from pathlib import Path

import pytest

from dqn_zoo_lite.experiment import agent_definition
from dqn_zoo_lite.studies.sweep import job_queue
from dqn_zoo_lite.studies.sweep.grid import SweepJob
from dqn_zoo_lite.studies.sweep.supervisor import RunOutcome
from dqn_zoo_lite.studies.sweep.variants import Variant

SUCCESS = RunOutcome(0)


def simulate_sweep(get_outcome, *, job_count=4, max_retries=2, has_advanced=False):
    """Returns each attempt's time and seeds, and the seeds that failed permanently.

    Args:
      get_outcome: from a seed, its group's seeds and its number of earlier attempts.
    """
    variant = Variant("dqn", agent_definition.load_agent("dqn"), (), {}, {})
    jobs = [SweepJob(variant, "catch", seed, Path(), None, {}) for seed in range(job_count)]
    queue, attempts = job_queue.JobQueue(jobs, max_retries), []
    attempt_counts = collections.Counter()
    for now in range(1000):
        while group := queue.pop_group(4, now):
            seeds = [job.seed for job in group]
            attempts.append((now, seeds))
            outcomes = {j: get_outcome(j.seed, seeds, attempt_counts[j.seed]) for j in group}
            attempt_counts.update(seeds)
            queue.record_outcomes(outcomes, group if has_advanced else [], now)
    assert not queue
    return attempts, [job.seed for job in queue.failures]


@pytest.mark.parametrize(("exit_code", "retry_count"), [(1, 2), (-9, 2), (2, 0)])
def test_only_failed_run_is_retried(exit_code, retry_count):
    attempts, failed = simulate_sweep(
        lambda seed, *_: RunOutcome(exit_code, "error") if seed == 1 else SUCCESS
    )
    assert [seeds for _, seeds in attempts] == [[0, 1, 2, 3], *[[1]] * retry_count]
    assert failed == [1]


def test_crash_is_charged_only_to_run_that_causes_it():
    attempts, failed = simulate_sweep(
        lambda _, seeds, __: RunOutcome(-11) if 2 in seeds else SUCCESS, max_retries=0
    )
    assert [seeds for _, seeds in attempts] == [[0, 1, 2, 3], [0, 1], [2, 3], [2], [3]]
    assert failed == [2]


def test_group_that_exceeds_memory_is_split():
    attempts, failed = simulate_sweep(
        lambda _, seeds, __: RunOutcome(2, "Insufficient memory") if len(seeds) > 2 else SUCCESS
    )
    assert [seeds for _, seeds in attempts] == [[0, 1, 2, 3], [0, 1], [2, 3]] and not failed


@pytest.mark.parametrize("exit_code", [1, -9, 75, -15])
def test_failure_after_checkpoint_is_retried_without_limit(exit_code):
    attempts, failed = simulate_sweep(
        lambda _, __, count: RunOutcome(exit_code) if count < 20 else SUCCESS,
        max_retries=0,
        has_advanced=True,
    )
    assert attempts == [(0, [0, 1, 2, 3])] * 21 and not failed


@pytest.mark.parametrize("exit_code", [73, 75])
def test_transient_failure_has_backoff_and_limit(exit_code):
    attempts, failed = simulate_sweep(lambda *_: RunOutcome(exit_code), job_count=1, max_retries=0)
    assert [now for now, _ in attempts] == [0, 2, 6, 14, 30, 62, 126, 254, 510]
    assert failed == [0]
