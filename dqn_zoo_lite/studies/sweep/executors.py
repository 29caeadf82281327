"""The executors that run a sweep's supervisors: local threads, or Dask workers."""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dqn_zoo_lite.errors import RunError, ValidationError
from dqn_zoo_lite.studies.sweep import hardware_probe, resource_allocation
from dqn_zoo_lite.studies.sweep.grid import SweepJob
from dqn_zoo_lite.studies.sweep.options import SweepOptions
from dqn_zoo_lite.studies.sweep.supervisor import ResourceAllocation, SweepLock

_CONNECT_TIMEOUT_SECONDS = 10


class ExecutorContext(NamedTuple):
    executor: concurrent.futures.Executor
    allocations: list[ResourceAllocation]  # A group is submitted when one of these is free.
    preemption_errors: tuple[type[BaseException], ...] = ()  # Raised by a lost worker's future.
    check_connection: Callable[[], None] = lambda: None  # Raises if no future can complete.


@contextlib.contextmanager
def open_local_executor(
    jobs: Sequence[SweepJob], options: SweepOptions
) -> Iterator[ExecutorContext]:
    runtime_options = jobs[0].variant.options
    hardware = hardware_probe.probe_hardware(runtime_options.get("jax_platform_name", ""))
    allocations = resource_allocation.allocate_resources(
        hardware,
        [job.estimate for job in jobs],
        os.environ,
        is_replay_on_host=runtime_options.get("replay_device") == "host",
        process_count=options.workers,
        group_size=options.runs_per_group,
    )
    print(
        f"{len(allocations)} process(es) on this machine's {hardware.platform}, with up to "
        f"{max(allocation.group_size for allocation in allocations)} run(s) each.",
        flush=True,
    )
    with concurrent.futures.ThreadPoolExecutor(len(allocations)) as executor:
        yield ExecutorContext(executor, allocations)


@contextlib.contextmanager
def open_dask_executor(
    jobs: Sequence[SweepJob], options: SweepOptions, sweep_lock: SweepLock
) -> Iterator[ExecutorContext]:
    try:
        import distributed
    except ImportError:
        raise ValidationError(
            '--scheduler_address requires the extra: pip install ".[dask]"'
        ) from None
    address, group_size = options.scheduler_address, options.runs_per_group or 1
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ValidationError(f"Cannot connect to a Dask scheduler at {address}: {error}") from None

    def check_connection() -> None:
        # Without a scheduler, a future that is submitted stays pending forever.
        if client.status != "running":
            raise RunError(
                f"Lost the connection to the Dask scheduler at {address}. Restart it, and run the "
                "same command to resume."
            )

    with client:
        if not client.nthreads():
            print("Waiting for a Dask worker.", flush=True)
            client.wait_for_workers(1)
        for worker, result in client.run(SweepLock.is_held, sweep_lock, on_error="return").items():
            if result is not True:
                cause = f" ({result!r})" if result else ""
                raise ValidationError(
                    f"The worker at {worker} does not see this sweep's lock in {sweep_lock.root}"
                    f"{cause}. Workers require this package, and that directory on shared storage "
                    "that supports file locks."
                )
        print(
            f"{sum(client.nthreads().values())} process(es) on Dask currently, with up to "
            f"{group_size} run(s) each.",
            flush=True,
        )
        # Every group is submitted at once: Dask queues them, and its worker count may change.
        yield ExecutorContext(
            client.get_executor(pure=False),
            [ResourceAllocation(group_size)] * len(jobs),
            (distributed.KilledWorker, concurrent.futures.CancelledError),
            check_connection,
        )
