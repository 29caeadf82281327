import contextlib
import os
import pickle
import signal
import time

import psutil
import pytest
from support import wait_until

from dqn_zoo_lite.experiment import Config
from dqn_zoo_lite.experiment.config.environment_factory import make_environment_factory
from dqn_zoo_lite.parts.environments.types import FIRST, IDLE, MID, RecordLayout
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment


@contextlib.contextmanager
def open_environments(*worker_options, use_screens=False):
    """Yields three Seaquest environments, and their worker processes."""
    config = Config(environment_name="seaquest", sticky_action_probability=0.25).resolve_defaults()
    factory, existing = make_environment_factory(config), set(psutil.Process().children())
    dtype = RecordLayout(factory.spec, factory.screen_shape if use_screens else None).make_dtype()
    with contextlib.closing(VectorEnvironment([factory] * 3, dtype, *worker_options)) as vector:
        for index in range(3):
            vector.restart_environment(index, index)
        yield vector, sorted(set(psutil.Process().children()) - existing, key=lambda p: p.pid)


def step(environments, actions):
    environments.step_async(actions)
    return environments.step_wait()


@pytest.mark.parametrize("use_screens", [False, True])
def test_workers_change_no_result(use_screens):
    def record_steps(*worker_options):
        with open_environments(*worker_options, use_screens=use_screens) as (environments, _):
            records = []
            for i in range(40):
                assert not step(environments, [i % 7, i % 5 - 1, i % 3])
                records.append(environments.records.tobytes())
            return records, environments.save_states([2, 0, 1])

    expected = record_steps(0)
    assert record_steps(2) == record_steps(2, False) == expected and len(set(expected[0])) > 30


def test_step_sends_one_byte_per_busy_worker_and_idle_workers_sleep(monkeypatch):
    with open_environments(2, False, use_screens=True) as (environments, workers):
        step(environments, [0, 0, 0])
        writes, write = [], os.write
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", lambda fd, data: (writes.append(data), write(fd, data))[1])
            patch.setattr(pickle, "loads", None)
            environments.step_async([1, 1, 1])
            wait_until(environments.is_step_done)
            assert not environments.step_wait() and not step(environments, [1, IDLE, 1])
        assert list(map(len, writes)) == [1, 1, 1]
        wait_until(lambda: all(worker.status() == psutil.STATUS_SLEEPING for worker in workers))
        cpu_times = [worker.cpu_times() for worker in workers]
        time.sleep(0.2)
        assert [worker.cpu_times() for worker in workers] == cpu_times


def test_failures_are_reported_for_the_affected_environments_only():
    with open_environments(2, False) as (environments, workers):
        step(environments, [0, 0, 0])
        failures = step(environments, [0, IDLE, 99])
        assert list(failures) == [2] and "Action 99" in str(failures[2])
        assert environments.records["step_type"][:2].tolist() == [MID, FIRST]
        os.kill(workers[0].pid, signal.SIGKILL)
        wait_until(lambda: workers[0].status() == psutil.STATUS_ZOMBIE)
        failures = step(environments, [0, 0, 0])
        assert list(failures) == [0, 2] and "worker died (exit code -9)" in str(failures[0])
        assert environments.records["step_type"][1] == MID
