"""Steps some environments of a `VectorEnvironment`, in the main process or in a worker process.

The parent sends one byte per request. Steps exchange their data through shared memory, so only
rare requests and failures are followed by a pickled message.
"""

import mmap
import os
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from dqn_zoo_lite.errors import RunError, UserError
from dqn_zoo_lite.parts.environments.types import IDLE, EnvironmentFactory

STEP, RESTART, CALL = b"s", b"r", b"c"  # Requests. A restart has no reply.
DONE, MESSAGE = b".", b"m"  # Replies.


class EnvironmentGroup:
    """Environments by their index in `records`. Each is constructed at its first restart."""

    def __init__(self, factories: Sequence[EnvironmentFactory], records: np.ndarray) -> None:
        self._factories = factories
        self._fields = {name: records[name] for name in records.dtype.names or ()}
        self._restart_failures: dict[int, Exception] = {}
        self.environments: dict[int, Any] = {}

    def restart_environment(
        self, index: int, seed: int, start_actions: Sequence[int] | None
    ) -> None:
        """A failure is reported by the next `step`."""
        try:
            is_new = index not in self.environments
            if is_new:
                self.environments[index] = self._factories[index].make_environment(seed)
                if "screens" in self._fields:
                    self.environments[index].set_screen_buffer(self._fields["screens"][index])
            if start_actions is not None:
                self.environments[index].restart(seed, start_actions)
            elif not is_new:
                self.environments[index].restart(seed)
        except Exception as error:
            self.environments.pop(index, None)
            self._restart_failures[index] = error

    def step(self) -> dict[int, Exception]:
        """Applies each record's action and writes the result. Returns the failures by index."""
        failures, self._restart_failures = self._restart_failures, {}
        fields = self._fields
        actions, frames = fields["action"].tolist(), fields.get("frame")
        step_types, rewards, discounts = fields["step_type"], fields["reward"], fields["discount"]
        for index, environment in self.environments.items():
            if (action := actions[index]) == IDLE:
                continue
            try:
                result = environment.advance(action)
                step_types[index], rewards[index], discounts[index] = result
                if frames is None:
                    fields["palette"][index] = environment.palette
                else:
                    frames[index] = environment.compute_frame()
            except Exception as error:
                failures[index] = error
        return failures

    def call_method(self, name: str, arguments: Mapping[int, Sequence[Any]]) -> dict[int, Any]:
        """Calls a method of each environment in `arguments`. Returns the results by index."""
        for index in self._restart_failures.keys() & arguments.keys():
            raise self._restart_failures[index]
        return {
            index: getattr(self.environments[index], name)(*values)
            for index, values in arguments.items()
        }


def _convert_error(error: Exception) -> RunError:
    """An error that can be pickled, with the traceback if the fault is in code."""
    cause = error if isinstance(error, UserError) else "".join(traceback.format_exception(error))
    return RunError(f"An environment worker failed: {cause}")


def _serve_requests(descriptor: int, memory_descriptor: int) -> None:
    connection = Connection(descriptor)
    factories, dtype = connection.recv()
    group = EnvironmentGroup(factories, np.frombuffer(mmap.mmap(memory_descriptor, 0), dtype))
    while request := os.read(descriptor, 1):
        message: Any = None
        if request == STEP:
            message = {index: _convert_error(error) for index, error in group.step().items()}
        elif request == RESTART:
            group.restart_environment(*connection.recv())
            continue
        else:
            try:
                message = group.call_method(*connection.recv())
            except Exception as error:
                message = _convert_error(error)
        os.write(descriptor, MESSAGE if message else DONE)
        if message:
            connection.send(message)


if __name__ == "__main__":
    # A cluster signals every process of a job, and the parent needs workers to save its checkpoint.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        _serve_requests(int(sys.argv[1]), int(sys.argv[2]))
    except (EOFError, ConnectionError):
        sys.exit()  # The parent has exited.
