"""Trains one run, or several in one process. One run's failure does not stop the others."""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dqn_zoo_lite.common import files, signals
from dqn_zoo_lite.errors import RunInterruptedError
from dqn_zoo_lite.experiment.runtime import devices, placement
from dqn_zoo_lite.experiment.runtime.preparation import PreparedRun, RunRequest, prepare_run
from dqn_zoo_lite.experiment.runtime.run_outputs import RunOutputs
from dqn_zoo_lite.experiment.runtime.training_run import TrainingRun
from dqn_zoo_lite.experiment.training import train_step
from dqn_zoo_lite.experiment.training.stages import TrainStages
from dqn_zoo_lite.experiment.training.state import count_bytes
from dqn_zoo_lite.experiment.training.trainer import Trainer
from dqn_zoo_lite.parts.environments.types import RecordLayout
from dqn_zoo_lite.parts.environments.vector import VectorEnvironment

FailureCallback = Callable[[int, Exception], None]

_POLL_SECONDS = 0.05  # Between checks for a due checkpoint and redraws of the progress display.


def train_runs(
    requests: Sequence[RunRequest], on_failure: FailureCallback = lambda *_: None
) -> list[Path | Exception]:
    """Trains each run to its end. Returns its run directory, or the error that stopped it.

    Args:
      requests: the runs, which share the first one's device options.
      on_failure: called with a run's index and error as soon as it fails.
    """
    group = _RunGroup(requests, on_failure)
    with signals.install_stop_handlers() as stop_event, group.resources:
        group.open_runs()
        group.train_until_done(stop_event)
    return [group.outcomes[index] for index in range(len(requests))]


def split_into_batches(program_hashes: Sequence[str]) -> list[list[int]]:
    """Groups the indices of equal hashes, with at most half of all runs in one batch.

    Batches alternate: the device works for one while the emulators of another step.
    """
    by_hash = collections.defaultdict(list)
    for index, program_hash in enumerate(program_hashes):
        by_hash[program_hash].append(index)
    batches = []
    for indices in by_hash.values():
        half = math.ceil(len(indices) / 2)
        is_majority = len(indices) > math.ceil(len(program_hashes) / 2)
        batches += [indices[:half], indices[half:]] if is_majority else [indices]
    return batches


class _RunGroup:
    """Runs are identified by their index in `requests`."""

    def __init__(self, requests: Sequence[RunRequest], on_failure: FailureCallback) -> None:
        self._requests, self._options = requests, requests[0].options
        self._on_failure = on_failure
        self._device = devices.select_device(self._options)
        self.resources = contextlib.ExitStack()
        self.outcomes: dict[int, Path | Exception] = {}
        # Each run's lock and outputs, which are released as soon as it ends.
        self._run_resources = [
            self.resources.enter_context(contextlib.ExitStack()) for _ in requests
        ]
        self._runs: dict[int, TrainingRun] = {}
        self._trainers: list[Trainer] = []

    def _end_run(self, index: int, outcome: Path | Exception) -> None:
        if index in self.outcomes:
            return
        self.outcomes[index] = outcome
        self._runs.pop(index, None)
        self._run_resources[index].close()
        if isinstance(outcome, Exception):
            self._on_failure(index, outcome)

    @contextlib.contextmanager
    def _isolate_failure(self, *indices: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for index in indices:
                self._end_run(index, devices.convert_memory_error(error))

    def _make_stages(self, run: PreparedRun, replay_host: Any) -> TrainStages:
        factory = run.spec.environment_factory
        layout = RecordLayout(factory.spec)  # Frames for a buffer on the host stay on the host.
        if not replay_host:
            layout = placement.select_record_layout(factory, self._options, self._device)
        return TrainStages(run.agent, layout, run.spec.config)

    def open_runs(self) -> None:
        """Validates, locks, allocates and restores, in that order: a rejection leaves no file."""
        prepared: dict[int, PreparedRun] = {}
        shapes = []
        for index, request in enumerate(self._requests):
            with self._isolate_failure(index):
                run = prepare_run(request)
                if not run.is_finished:
                    shapes.append(self._make_stages(run, None).compute_state_shapes())
                prepared[index] = run
        replay_host = None
        with self._isolate_failure(*prepared):
            if shapes:
                agent_bytes, buffer_bytes = map(count_bytes, zip(*shapes, strict=True))
                replay_host = devices.select_replay_host(
                    self._options.replay_device, self._device, buffer_bytes, agent_bytes
                )
        programs = {}
        for index in sorted(prepared.keys() - self.outcomes.keys()):
            with self._isolate_failure(index):
                if program := self._lock_run(index, prepared[index], replay_host):
                    programs[index] = program
        indices = list(programs)
        for batch in split_into_batches([programs[index][2] for index in indices]):
            members = {indices[position]: programs[indices[position]][0] for position in batch}
            with self._isolate_failure(*members):
                self._start_batch(members, programs[min(members)][1], replay_host, len(indices))

    def _lock_run(
        self, index: int, run: PreparedRun, replay_host: Any
    ) -> tuple[PreparedRun, TrainStages, str] | None:
        """Returns the run, its stages and their hash, or None if it is finished already."""
        stages, program_hash = self._make_stages(run, replay_host), ""
        if len(self._requests) > 1 and not run.is_finished:
            program_hash = train_step.hash_program(stages)
        elif not run.is_finished:
            train_step.trace_program(stages)
        self._run_resources[index].enter_context(files.lock_directory(run.run_dir))
        run = prepare_run(run.request)  # Another process may have advanced it before the lock.
        if run.is_finished:
            RunOutputs(run).finalize_run()
            self._end_run(index, run.run_dir)
            return None
        return run, stages, program_hash

    def _start_batch(
        self,
        members: dict[int, PreparedRun],
        stages: TrainStages,
        replay_host: Any,
        group_size: int,
    ) -> None:
        num_envs, runs = stages.config.num_envs, list(members.values())
        factories = [run.spec.environment_factory for run in runs for _ in range(num_envs)]
        workers = placement.plan_training_workers(
            factories[0], self._options, self._device, group_size * num_envs
        )
        environments = VectorEnvironment(factories, stages.dtype, *workers)
        self.resources.callback(environments.close)
        trainer = Trainer(
            train_step.TrainStep(stages, self._device, replay_host, len(runs)),
            environments,
            [run.agent for run in runs],
            [run.spec.config.seed for run in runs],
        )
        self._trainers.append(trainer)
        for (index, run), progress in zip(members.items(), trainer.runs, strict=True):
            with self._isolate_failure(index):
                self._runs[index] = training_run = TrainingRun(run, trainer, progress, group_size)
                self._run_resources[index].callback(training_run.close)
                training_run.start()

    def train_until_done(self, stop_event: threading.Event) -> None:
        periods = [request.options.checkpoint_period_seconds for request in self._requests]
        poll_seconds, next_poll_time = min(_POLL_SECONDS, *periods), 0.0
        while self._runs:
            is_training = self._step_trainers()
            is_stopping, now = stop_event.is_set(), time.monotonic()
            if is_poll_due := is_stopping or now >= next_poll_time:
                next_poll_time = now + poll_seconds
            for index, run in list(self._runs.items()):
                try:  # Not `_isolate_failure`, which would cost as much as the rest of this loop.
                    run.advance(is_training)
                    if is_poll_due or run.is_finished:
                        self._poll_run(index, run, is_stopping)
                except Exception as error:
                    self._end_run(index, devices.convert_memory_error(error))

    def _step_trainers(self) -> bool:
        is_training = False
        for trainer in self._trainers:
            try:
                is_training |= trainer.step()
            except Exception as error:
                self._trainers = [other for other in self._trainers if other is not trainer]
                for progress in trainer.runs:
                    progress.error = error
        return is_training

    def _poll_run(self, index: int, run: TrainingRun, is_stopping: bool) -> None:
        if run.is_finished:
            run.outputs.finalize_run()
            self._end_run(index, run.prepared.run_dir)
            return
        run.show_progress()
        run.save_checkpoint_if_due(is_stopping)
        if is_stopping:
            raise RunInterruptedError(
                f"Stopped at frame {run.get_frame_count():,}, and saved in {run.prepared.run_dir}. "
                "Run the same command again to resume."
            )
