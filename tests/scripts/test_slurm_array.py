"""scripts/slurm_array.sbatch, with a fake scontrol and fake jobs."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/slurm_array.sbatch"
SLOW_JOB = (
    "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); "
    "print('started', flush=True); signal.sigwait([signal.SIGTERM]); time.sleep(0.2); "
    "print('saved'); exit(75)"
)


def start_task(directory, task_id):
    commands = [[sys.executable, "-c", source] for source in ("exit(3)", SLOW_JOB)]
    (directory / "commands.txt").write_text("\n".join(map(shlex.join, commands)) + "\n")
    (directory / "scontrol").write_text('#!/bin/sh\necho scontrol "$@"\n')
    (directory / "scontrol").chmod(0o755)
    environ = {
        "PATH": f"{directory}:{os.environ['PATH']}",
        "SLURM_ARRAY_JOB_ID": "40",
        "SLURM_ARRAY_TASK_ID": str(task_id),
    }
    command = ["bash", SCRIPT, directory / "commands.txt"]
    return subprocess.Popen(command, env=os.environ | environ, stdout=subprocess.PIPE, text=True)


def test_task_is_requeued_after_its_checkpoint(tmp_path):
    task = start_task(tmp_path, 2)
    assert task.stdout.readline() == "started\n"
    task.send_signal(signal.SIGUSR1)
    assert task.communicate(timeout=30)[0] == "saved\nscontrol requeue 40_2\n"


def test_failed_task_is_not_requeued(tmp_path):
    task = start_task(tmp_path, 1)
    assert task.communicate(timeout=30)[0] == "" and task.returncode == 3


def test_task_without_command_fails(tmp_path):
    task = start_task(tmp_path, 3)
    assert task.communicate(timeout=30)[0] == "" and task.returncode == 2
