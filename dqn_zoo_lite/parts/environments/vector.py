"""Environments that step together, in this process and in workers that share its memory."""

import contextlib
import mmap
import multiprocessing
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dqn_zoo_lite.errors import RunError
from dqn_zoo_lite.parts.environments import worker
from dqn_zoo_lite.parts.environments.types import IDLE, EnvironmentFactory


class _WorkerProcess:
    """A process that holds an `EnvironmentGroup`, and exits when its connection closes."""

    def __init__(self, memory_descriptor: int, setup_message: Any) -> None:
        self._connection, child_connection = multiprocessing.Pipe()
        self.descriptor = self._connection.fileno()
        descriptors = (child_connection.fileno(), memory_descriptor)
        # Unlike multiprocessing, this neither forks JAX's threads nor imports the user's script.
        self._process = subprocess.Popen(
            [sys.executable, "-m", worker.__name__, *map(str, descriptors)],
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # The parent handles Ctrl-C.
        )
        child_connection.close()
        self.send_request(b"", setup_message)

    def send_request(self, request: bytes, message: Any = None) -> None:
        try:
            os.write(self.descriptor, request)
            if message is not None:
                self._connection.send(message)
        except ConnectionError:
            pass  # `receive_reply` reports the exit.

    def receive_reply(self) -> dict[int, Any]:
        """Blocks until the worker replies. Raises `RunError` if it has failed or exited."""
        try:
            if os.read(self.descriptor, 1) == worker.DONE:
                return {}
            message = self._connection.recv()
        except (EOFError, ConnectionError):
            message = RunError(
                f"An environment worker died (exit code {self._process.wait()}). Run the command "
                "again."
            )
        if isinstance(message, RunError):
            raise message
        return message

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


class VectorEnvironment:
    """One environment per factory. Each is inactive until `restart_environment` gives it a seed.

    Environments are assigned round-robin to processes. Results do not depend on the assignment.

    Args:
      factories: one for each environment.
      dtype: the record of one environment, from `RecordLayout.make_dtype`.
      worker_count: the maximum number of worker processes.
      use_main_process: whether this process steps environments too, in `step_wait`. It always
        does if there is no worker.

    Attributes:
      records: [size] each environment's last step, in shared memory. The workers overwrite it
        between `step_async` and `step_wait`.
    """

    def __init__(
        self,
        factories: Sequence[EnvironmentFactory],
        dtype: np.dtype,
        worker_count: int = 0,
        use_main_process: bool = True,
    ) -> None:
        self.factories, self.size = factories, len(factories)
        has_local_group = use_main_process or not worker_count
        memory_directory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with tempfile.TemporaryFile(dir=memory_directory) as file:
            # Writing the zeros reserves the memory: a sparse file would raise SIGBUS when full.
            file.write(bytes(self.size * dtype.itemsize))
            file.flush()
            self.records = np.frombuffer(mmap.mmap(file.fileno(), 0), dtype)
            self._workers = [
                _WorkerProcess(file.fileno(), (factories, dtype))
                for _ in range(min(worker_count, self.size - has_local_group))
            ]
        self._local_group = worker.EnvironmentGroup(factories, self.records)
        processes: list[_WorkerProcess | None] = [*[None] * has_local_group, *self._workers]
        self._owners = [processes[index % len(processes)] for index in range(self.size)]
        self._actions = self.records["action"]
        self._busy_workers: list[_WorkerProcess] = []

    def restart_environment(
        self, index: int, seed: int, start_actions: Sequence[int] | None = None
    ) -> None:
        """Discards one environment's history: its next step is the first of an episode."""
        if owner := self._owners[index]:
            owner.send_request(worker.RESTART, (index, seed, start_actions))
        else:
            self._local_group.restart_environment(index, seed, start_actions)

    def step_async(self, actions: list[int]) -> None:
        """Starts a step of each environment whose action is not `IDLE`. One that ended resets."""
        self._actions[:] = actions
        self._busy_workers = self._workers
        if self._workers and IDLE in actions:
            owners = {o for o, action in zip(self._owners, actions, strict=True) if action != IDLE}
            self._busy_workers = [process for process in self._workers if process in owners]
        for process in self._busy_workers:
            process.send_request(worker.STEP)

    def is_step_done(self) -> bool:
        """Whether `step_wait` would return without waiting for a worker."""
        poller = select.poll()
        for process in self._busy_workers:
            poller.register(process.descriptor, select.POLLIN)
        return len(poller.poll(0)) == len(self._busy_workers)

    def step_wait(self) -> dict[int, Exception]:
        """Completes the step in `records`. Returns the error of each environment that failed."""
        failures = self._local_group.step()
        for process in self._busy_workers:
            try:
                failures.update(process.receive_reply())
            except RunError as error:
                failures.update({i: error for i, o in enumerate(self._owners) if o is process})
        self._busy_workers = []
        return failures

    def _call_method(self, name: str, arguments: Mapping[int, Sequence[Any]]) -> list[Any]:
        """Calls a method of the environments in `arguments`, while no step is in progress."""
        by_owner: dict[_WorkerProcess | None, dict[int, Sequence[Any]]] = {}
        for index, values in arguments.items():
            by_owner.setdefault(self._owners[index], {})[index] = values
        results: dict[int, Any] = {}
        with contextlib.ExitStack() as replies:  # Every reply is read, also after a failure.
            for owner in filter(None, by_owner):
                owner.send_request(worker.CALL, (name, by_owner[owner]))
                replies.callback(lambda process: results.update(process.receive_reply()), owner)
            results.update(self._local_group.call_method(name, by_owner.get(None, {})))
        return [results[index] for index in arguments]

    def render(self) -> np.ndarray:
        """The RGB screen of environment 0."""
        return self._call_method("render", {0: ()})[0]

    def save_states(self, indices: Sequence[int]) -> list[Any] | None:
        """JSON data for `restore_states`, or None if these environments cannot be saved."""
        states = self._call_method("save_state", dict.fromkeys(indices, ()))
        return None if None in states else states

    def restore_states(self, indices: Sequence[int], states: Sequence[Any]) -> None:
        arguments = {index: (state,) for index, state in zip(indices, states, strict=True)}
        self._call_method("restore_state", arguments)

    def close(self) -> None:
        for closable in (*self._workers, *self._local_group.environments.values()):
            closable.close()
