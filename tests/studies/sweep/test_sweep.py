"""Sweeps that train, in subprocesses."""

import contextlib
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import support
from support import EXAMPLE, TINY, assert_same_run, format_flags, read_csv, train_agent, wait_until

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.storage import checkpoints
from dqn_zoo_lite.studies.sweep import command, job

OVERRIDES = {name: value for name, value in TINY.items() if name != "environment_name"}
FLAGS = format_flags(OVERRIDES | {"jax_platform_name": "cpu"})
LONG = {"num_iterations": 6, "num_train_frames": 3000}


def make_arguments(root, *sweep_flags, agent_flags=()):
    common = ["--games=catch", "--eval_episodes=4", f"--root_dir={root}"]
    return [*common, *sweep_flags, "--", *FLAGS, *agent_flags]


def test_failure_in_group_affects_only_its_run(tmp_path):
    root = tmp_path / "a root; $(with) 'quotes'"
    agents = f"--agents=dqn:learning_rate=1e30,dqn,{EXAMPLE}"
    sweep = make_arguments(root, agents, "--runs_per_group=2", "--max_retries=0")
    code, output = support.run_command("sweep", *sweep)
    assert code == 1 and "up to 2 run(s) each" in output and "1 of 3 runs failed" in output, output
    assert "NaN or infinite" in output and "Retrying dqn catch" not in output
    failed_log_path = root / "dqn-learning_rate=1e30/catch/seed1/log.txt"
    assert str(failed_log_path) in output and "NaN or infinite" in failed_log_path.read_text()
    log = (root / "dqn/catch/seed1/log.txt").read_text()
    assert "Iteration 2/2" in log and "Evaluating" in log and "NaN" not in log
    assert_same_run(root / "dqn/catch/seed1", train_agent("dqn", tmp_path / "alone"))
    assert len(read_csv(root / "munchausen/catch/seed1/evaluation_noop_30min.csv")) == 4
    assert not (root / "dqn/catch/seed1/checkpoints").exists()
    assert "munchausen" in (root / "report/scores.csv").read_text()

    log = (root / "dqn/catch/seed1/log.txt").read_bytes()
    code, output = support.run_command("sweep", *make_arguments(root, "--agents=dqn"))
    assert code == 0 and "1 of 1 runs are done" in output
    assert (root / "dqn/catch/seed1/log.txt").read_bytes() == log
    with pytest.raises(UserError, match="--batch_size=32"):
        command.main(make_arguments(root, "--agents=dqn", agent_flags=["--batch_size=8"]))


def test_printed_commands_are_quoted_and_idempotent(tmp_path, capsys):
    root = tmp_path / "a root; $(touch oops) 'quotes'"
    command.main(
        make_arguments(root, "--agents=dqn", "--print_commands", agent_flags=["--n_steps=3,1"])
    )
    first, second = capsys.readouterr().out.splitlines()
    assert "--n_steps=3" in first and "--n_steps=1" in second and not root.exists()
    outputs = [
        subprocess.check_output(first, shell=True, text=True, cwd=tmp_path) for _ in range(2)
    ]
    assert ["Evaluating" in output for output in outputs] == [True, False]
    assert list(tmp_path.iterdir()) == [root]
    assert len(read_csv(root / "dqn-n_steps=3/catch/seed1/evaluation_noop_30min.csv")) == 4


def get_job_arguments(capsys, root, *sweep_flags, agent_flags=()):
    """Returns the arguments of the `job` module in each printed command."""
    capsys.readouterr()
    sweep_flags = ("--agents=dqn", "--print_commands", *sweep_flags)
    command.main(make_arguments(root, *sweep_flags, agent_flags=agent_flags))
    return [shlex.split(line)[3:] for line in capsys.readouterr().out.splitlines()]


def test_runs_resume_in_another_group(tmp_path, capsys, monkeypatch):
    (first_group,) = get_job_arguments(capsys, tmp_path, "--seeds=1-2", "--runs_per_group=2")
    with monkeypatch.context() as patch, pytest.raises(support.Crash):
        support.crash_after_saves(patch, 4)
        job.main(first_group)
    (second_group,) = get_job_arguments(capsys, tmp_path, "--seeds=2-3", "--runs_per_group=2")
    with files.lock_directory(tmp_path / "dqn/catch/seed3"):
        outcomes = dict(job.run_jobs(second_group))
    assert {index: outcome.exit_code for index, outcome in outcomes.items()} == {0: 0, 1: 73}
    assert "Resuming from frame" in (tmp_path / "dqn/catch/seed2/log.txt").read_text()
    (single_run,) = get_job_arguments(capsys, tmp_path, "--seeds=1")
    assert job.main(single_run) == 0 and "Resuming from frame" in capsys.readouterr().out
    assert_same_run(tmp_path / "dqn/catch/seed1", train_agent("dqn", tmp_path / "alone"))


def test_kept_checkpoints_survive_later_sweeps(tmp_path, capsys):
    run_dir = tmp_path / "dqn/catch/seed1"
    assert job.main(*get_job_arguments(capsys, tmp_path, "--keep_checkpoints")) == 0
    kept_paths = checkpoints.list_checkpoints(run_dir)
    assert job.main(*get_job_arguments(capsys, tmp_path, "--protocol=noop_5min")) == 0
    assert kept_paths and checkpoints.list_checkpoints(run_dir) == kept_paths
    assert job.main(*get_job_arguments(capsys, tmp_path, agent_flags=["--num_iterations=3"])) == 0
    assert checkpoints.list_checkpoints(run_dir)[-1] > kept_paths[-1]


def test_finished_run_is_done_after_source_change(tmp_path, capsys, monkeypatch):
    path = Path(shutil.copy(EXAMPLE, tmp_path))
    assert job.main(*get_job_arguments(capsys, tmp_path, f"--agents={path}")) == 0
    path.write_text(path.read_text() + "\nSCALE = 2\n")
    monkeypatch.setattr(command, "write_report", lambda *_, **__: "")
    command.main(make_arguments(tmp_path, f"--agents={path}"))
    output = capsys.readouterr().out
    assert "1 of 1 runs are done" in output and "source code has changed" in output


def test_group_rejects_conflicting_device_options():
    run = ["dqn", "--", "--run_dir=unused"]
    with pytest.raises(UserError, match="same --deterministic"):
        job.main([*run, "--next_run", "dqn", "--deterministic", *run[1:]])


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return train_agent("dqn", tmp_path_factory.mktemp("uninterrupted"), **LONG)


def wait_for_progress(run_dir, process):
    before = checkpoints.list_checkpoints(run_dir)

    def has_advanced():
        assert process.poll() is None, process.stdout.read()
        now = checkpoints.list_checkpoints(run_dir)
        return len(now) > 1 and now[-1:] > before[-1:]

    wait_until(has_advanced)


def find_job_processes(process):
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if "dqn_zoo_lite.studies.sweep.job" in child.cmdline()]


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_interrupted_or_killed_sweep_resumes_exactly(tmp_path, uninterrupted_run):
    sweep, run_dir = (
        make_arguments(tmp_path, "--agents=dqn", agent_flags=format_flags(LONG)),
        tmp_path / "dqn/catch/seed1",
    )
    for signal_number, exit_code in ((signal.SIGINT, 75), (signal.SIGKILL, -9)):
        process = support.start_command("sweep", *sweep)
        wait_for_progress(run_dir, process)
        (child,) = find_job_processes(process)
        process.send_signal(signal_number)
        process.communicate(timeout=60)
        wait_until(lambda: has_exited(child), 30)  # noqa: B023
        assert process.returncode == exit_code and len(support.read_results(run_dir)) < 7
    assert support.run_command("sweep", *sweep)[0] == 0
    assert_same_run(run_dir, uninterrupted_run)


@pytest.fixture
def cluster(tmp_path_factory):
    """A Dask scheduler's address, and its two workers."""
    directory = tmp_path_factory.mktemp("dask")
    dask = [shutil.which("dask", path=str(Path(sys.executable).parent))]
    shared = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    shared.append(f"--scheduler-file={directory}/scheduler.json")
    worker = [*dask, "worker", *shared, "--nthreads=1", "--no-nanny"]
    commands = [[*dask, "scheduler", *shared, "--port=0"], worker, worker]
    processes = [subprocess.Popen(c, cwd=directory, stderr=subprocess.DEVNULL) for c in commands]
    try:
        import distributed

        with distributed.Client(
            scheduler_file=f"{directory}/scheduler.json", timeout=120
        ) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_killed_dask_worker_or_sweep_leaves_no_orphan(tmp_path, uninterrupted_run, cluster):
    (address, workers), run_dir = cluster, tmp_path / "dqn/catch/seed1"
    sweep_flags = ("--agents=dqn", f"--scheduler_address={address}", "--max_retries=0")
    sweep = make_arguments(tmp_path, *sweep_flags, agent_flags=format_flags(LONG))

    process = support.start_command("sweep", *sweep)
    wait_for_progress(run_dir, process)
    (child,) = (child for worker in workers for child in find_job_processes(worker))
    process.kill()
    process.communicate()
    wait_until(lambda: has_exited(child), 30)
    assert not files.is_locked(run_dir) and len(support.read_results(run_dir)) < 7

    process = support.start_command("sweep", *sweep)
    wait_for_progress(run_dir, process)
    ((worker, child),) = (
        (worker, child) for worker in workers for child in find_job_processes(worker)
    )
    worker.kill()
    wait_until(lambda: has_exited(child), 30)
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    assert (run_dir / "log.txt").read_text().count("Stopped at frame") == 2
    assert_same_run(run_dir, uninterrupted_run)
