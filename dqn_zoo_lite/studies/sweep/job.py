"""Trains one run or a group of runs in one process, then evaluates each. Skips what is done.

  python -m dqn_zoo_lite.studies.sweep.job RUN [--next_run RUN ...]

where RUN is `AGENT [agent's flags] -- [evaluate's flags]`. In a group, each run's messages go to
log.txt in its --run_dir. The exit code is that of the first run that did not complete.
"""

import contextlib
import dataclasses
import functools
import gc
import itertools
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dqn_zoo_lite.common import files, flags
from dqn_zoo_lite.common.fields import get_field_specs
from dqn_zoo_lite.errors import RunInterruptedError, UserError, ValidationError
from dqn_zoo_lite.experiment import agent_definition, api, command
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition
from dqn_zoo_lite.experiment.config.runtime_options import DeviceOptions
from dqn_zoo_lite.experiment.runtime import run_group
from dqn_zoo_lite.experiment.runtime.preparation import RunRequest
from dqn_zoo_lite.storage import results_table, run_record
from dqn_zoo_lite.studies.evaluation import command as evaluation_command
from dqn_zoo_lite.studies.sweep import supervisor
from dqn_zoo_lite.studies.sweep.supervisor import RunOutcome


class _Run(NamedTuple):
    request: RunRequest
    evaluation: evaluation_command.EvaluateOptions


def _parse_run(arguments: list[str], load_agent: Callable[[str], AgentDefinition]) -> _Run:
    if "--" not in arguments[1:]:
        raise ValidationError(
            f"Expected an agent, its flags, -- and evaluate's flags.\n\n{__doc__}"
        )
    split_index = arguments.index("--", 1)
    definition = load_agent(arguments[0])
    presets, overrides, options = command.parse_arguments(definition, arguments[1:split_index])
    request = api.make_request(definition.module, preset=presets, **overrides, **options)
    return _Run(request, evaluation_command.parse_arguments(arguments[split_index + 1 :]))


def _parse_runs(arguments: Sequence[str]) -> list[_Run]:
    load_agent = functools.cache(agent_definition.load_agent)
    sections = itertools.groupby(arguments or ["--"], supervisor.RUN_SEPARATOR.__eq__)
    runs = [_parse_run(list(items), load_agent) for is_marker, items in sections if not is_marker]
    for name in ("replay_device", *(field.name for field in get_field_specs(DeviceOptions))):
        if len({getattr(run.request.options, name) for run in runs}) > 1:
            raise ValidationError(f"All runs of a group must have the same --{name}.")
    return runs


@contextlib.contextmanager
def _open_log(run: _Run) -> Iterator[_Run]:
    """Yields `run` with its messages redirected to its log."""
    path = Path(run.evaluation.run_dir).expanduser() / supervisor.LOG_NAME
    files.check_writable(path)
    with path.open("a", buffering=1, encoding="utf-8") as log_file:
        yield run._replace(request=run.request._replace(log_file=log_file))


def _log_error(run: _Run, error: Exception) -> RunOutcome:
    is_expected = isinstance(error, UserError | OSError)
    text = str(error) if is_expected else "".join(traceback.format_exception(error)).rstrip()
    with contextlib.suppress(OSError):  # The error may be a full disk.
        print(text, file=run.request.log_file or sys.stderr, flush=True)
    return RunOutcome(getattr(error, "exit_code", 1), str(error) if is_expected else repr(error))


def _protect_kept_checkpoints(request: RunRequest) -> RunRequest:
    """Applies `--nokeep_checkpoints` only to a run that has never been finished or extended."""
    run_dir = Path(request.options.run_dir).expanduser()
    with contextlib.suppress(UserError, OSError):  # A new run, or an error that training reports.
        record, rows = run_record.read_record(run_dir), results_table.read_rows(run_dir)
        if record.extensions or results_table.is_finished(record, len(rows)):
            options = dataclasses.replace(request.options, keep_checkpoints=True)
            return request._replace(options=options)
    return request


def _train_runs(runs: Mapping[int, _Run]) -> dict[int, RunOutcome]:
    """Returns the failures, without their exceptions: a traceback references the training state."""
    indices, failures = list(runs), {}

    def log_failure(position: int, error: Exception) -> None:
        failures[indices[position]] = _log_error(runs[indices[position]], error)

    run_group.train_runs(
        [_protect_kept_checkpoints(run.request) for run in runs.values()], log_failure
    )
    return dict(sorted(failures.items()))


def _evaluate_run(run: _Run) -> RunOutcome:
    gc.collect()  # Frees the replay buffers.
    try:
        with contextlib.redirect_stdout(run.request.log_file or sys.stdout):
            if not evaluation_command.is_done(run.evaluation):
                evaluation_command.run_evaluation(run.evaluation)
    except Exception as error:
        return _log_error(run, error)
    return RunOutcome(0)


def run_jobs(arguments: Sequence[str]) -> Iterator[tuple[int, RunOutcome]]:
    """Yields each run's index and outcome, training failures first."""
    runs = dict(enumerate(_parse_runs(arguments)))
    with contextlib.ExitStack() as logs:
        for index in list(runs) if len(runs) > 1 else ():
            try:
                runs[index] = logs.enter_context(_open_log(runs[index]))
            except (UserError, OSError) as error:
                yield index, _log_error(runs.pop(index), error)
        failures = _train_runs(runs) if runs else {}
        yield from failures.items()
        is_stopping = RunInterruptedError.exit_code in (f.exit_code for f in failures.values())
        for index, run in runs.items():
            if index in failures:
                continue
            if is_stopping:
                yield index, _log_error(run, RunInterruptedError("Stopped before evaluation."))
            else:
                yield index, _evaluate_run(run)


def _stop_with_supervisor() -> None:
    """Standard input closes when the supervisor exits, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(arguments: Sequence[str]) -> int:
    """Returns the exit code."""
    descriptor = os.environ.pop(supervisor.OUTCOME_DESCRIPTOR_VARIABLE, None)
    if descriptor:
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    exit_code = 0
    for index, outcome in run_jobs(arguments):
        exit_code = exit_code or outcome.exit_code
        if descriptor:
            os.write(int(descriptor), json.dumps([index, *outcome]).encode() + b"\n")
        elif supervisor.RUN_SEPARATOR in arguments:
            print(f"Run {index + 1} of the group: {outcome.message or 'finished.'}", flush=True)
    return exit_code


if __name__ == "__main__":
    with flags.exit_on_error():
        sys.exit(main(sys.argv[1:]))
