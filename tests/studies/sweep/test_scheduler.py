"""The scheduler, the supervisor and the executors, with fake job processes."""

import concurrent.futures
import contextlib
import io
import sys
import threading

import dask
import distributed
import pytest
import support

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import RunError
from dqn_zoo_lite.studies.sweep import executors, grid, grouping, scheduler, supervisor
from dqn_zoo_lite.studies.sweep.options import SweepOptions
from dqn_zoo_lite.studies.sweep.status_table import StatusTable
from dqn_zoo_lite.studies.sweep.supervisor import ResourceAllocation, RunOutcome, SweepLock

# Its arguments are the group's seeds. It is killed when it reaches seed 2.
CRASHING_JOB = f"""
import json, os, signal, sys
descriptor = int(os.environ["{supervisor.OUTCOME_DESCRIPTOR_VARIABLE}"])
for index, seed in enumerate(sys.argv[1:]):
    if seed == "2":
        print("last line", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    os.write(descriptor, json.dumps([index, 0, ""]).encode() + b"\\n")
"""
IDLE_JOB = "import sys; print('started', flush=True); sys.stdin.read(); print('stopped')"


@pytest.fixture
def jobs(tmp_path):
    options = SweepOptions(
        root_dir=str(tmp_path), agents=("dqn",), games=("catch",), seeds=("1-4",)
    )
    return grid.make_jobs(options, ["--preset=small"])


def fake_job_process(monkeypatch, source):
    """Replaces the job's program with `source`. Returns the seeds of each submitted group."""
    groups = []

    def format_command(group):
        groups.append([job.seed for job in group])
        return [sys.executable, "-c", source, *map(str, groups[-1])]

    monkeypatch.setattr(grouping, "format_command", format_command)
    return groups


def schedule_jobs(jobs, context, sweep_lock):
    return scheduler.schedule_jobs(
        jobs, context, sweep_lock, 0, threading.Event(), StatusTable(len(jobs))
    )


def test_killed_process_keeps_reported_outcomes(tmp_path, monkeypatch, jobs):
    groups = fake_job_process(monkeypatch, CRASHING_JOB)
    sweep_lock = SweepLock(tmp_path, "sweep")
    with files.lock_directory(*sweep_lock), concurrent.futures.ThreadPoolExecutor(1) as executor:
        context = executors.ExecutorContext(executor, [ResourceAllocation(group_size=4)])
        failures = schedule_jobs(jobs, context, sweep_lock)
    assert groups == [[1, 2, 3, 4], [2, 3], [2], [3], [4]]
    assert failures == {jobs[1]: RunOutcome(-9, "last line")}


def test_sweep_ends_when_dask_scheduler_stops(tmp_path, monkeypatch, jobs):
    groups = fake_job_process(monkeypatch, IDLE_JOB)
    monkeypatch.setattr(executors, "_CONNECT_TIMEOUT_SECONDS", 2)
    sweep_lock = SweepLock(tmp_path, "sweep")
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    options = SweepOptions(
        root_dir=str(tmp_path),
        agents=("dqn",),
        games=("catch",),
        scheduler_address=cluster.scheduler_address,
        runs_per_group=4,
    )

    def stop_scheduler():
        support.wait_until(lambda: supervisor.get_log_size(jobs[0].run_dir), 60)
        cluster.loop.add_callback(cluster.scheduler.close)

    threading.Thread(target=stop_scheduler, daemon=True).start()
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),  # The teardown waits for it.
        cluster,
        files.lock_directory(*sweep_lock),
        executors.open_dask_executor(jobs, options, sweep_lock) as context,
        pytest.raises(RunError, match="Lost the connection to the Dask scheduler"),
    ):
        schedule_jobs(jobs, context, sweep_lock)
    assert groups == [[1, 2, 3, 4]]
    support.wait_until(lambda: supervisor.read_last_log_line(jobs[0].run_dir) == "stopped", 30)


def test_status_table_shows_log_lines_verbatim(monkeypatch, jobs):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    line = "[bold]return[/] :smile: [/missing]"
    jobs[0].run_dir.mkdir(parents=True)
    (jobs[0].run_dir / supervisor.LOG_NAME).write_text(f"earlier\n{line}\n")
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    with contextlib.redirect_stdout(terminal), contextlib.closing(StatusTable(10)) as table:
        table.update_status({jobs[0]: 0, jobs[1]: 0}, queued_count=2, failed_count=1)
        table.log_message("[/message]")
    assert "5/10 done, 1 running, 3 queued, 1 failed" in terminal.getvalue()
    assert f"dqn catch seed 1  {line}" in terminal.getvalue()
    assert "[/message]" in terminal.getvalue()
