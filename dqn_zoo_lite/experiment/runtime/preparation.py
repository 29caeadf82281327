"""From a request to the run that it denotes. This reads the run directory and writes nothing."""

import glob
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from dqn_zoo_lite.common.flags import format_flag
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition, serialize_config
from dqn_zoo_lite.experiment.config import environment_factory
from dqn_zoo_lite.experiment.config.agent_config import Config
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.experiment.config.runtime_options import Options
from dqn_zoo_lite.experiment.runtime import resume
from dqn_zoo_lite.parts.agent import Agent
from dqn_zoo_lite.parts.environments.dm_env_wrapper import EnvironmentConstructor
from dqn_zoo_lite.storage import checkpoints, results_table, run_directory, run_progress, run_record
from dqn_zoo_lite.storage.results_table import Row
from dqn_zoo_lite.storage.run_record import RunRecord

Callback = Callable[[Row, Any], object]  # Receives a row of `results.csv` and its parameters.

_DEFAULT_ROOT = Path("runs")


class RunRequest(NamedTuple):
    """What a command line or a call of `train` specifies."""

    definition: AgentDefinition
    presets: Sequence[str]
    overrides: Mapping[str, Any]  # Fields of the agent's `Config`.
    options: Options
    make_environment: EnvironmentConstructor | None = None
    log_file: TextIO | None = None  # Receives the run's messages instead of standard output.
    callbacks: Sequence[Callback] = ()


class PreparedRun(NamedTuple):
    request: RunRequest
    spec: RunSpec
    agent: Agent
    run_dir: Path
    results_csv_path: Path | None
    record: RunRecord  # The `config.json` with which the run starts or resumes.
    is_finished: bool = False
    replaces_untrained_run: bool = False  # Whether `run_dir` has outputs to delete first.
    notices: Sequence[str] = ()  # How the stored run differs from a new run of this request.


def prepare_run(request: RunRequest) -> PreparedRun:
    """Raises `UserError` if the request is invalid, or conflicts with its run directory."""
    options = request.options
    spec = RunSpec(request.definition, request.presets, request.overrides, request.make_environment)
    agent = spec.build_agent()
    record = _make_run_record(spec, agent, request.overrides)
    run_dir = Path(options.run_dir).expanduser()
    if not options.run_dir:
        run_dir = _find_default_run_dir(request, record)
    results_csv_path = None
    if options.results_csv_path:
        results_csv_path = Path(options.results_csv_path).expanduser().resolve()
        results_table.check_copy_path(results_csv_path, run_dir)
    run = PreparedRun(request, spec, agent, run_dir, results_csv_path, record)
    if not run_directory.is_run_directory(run_dir):
        run_directory.check_no_conflicting_files(run_dir)
    elif stored_run := _open_stored_run(run):
        return stored_run
    else:
        run = run._replace(replaces_untrained_run=True)
    spec.check_overrides_apply()
    return run


def makes_no_update(agent: Agent, config: Config) -> bool:
    """Whether the run ends before its first update, unless an episode ends before that.

    An episode's end completes its n-step windows early, which can advance the first update by up
    to `n_steps - 1` steps.
    """
    frames_per_step = config.num_envs * config.num_action_repeats
    last_step = math.ceil(config.total_frames / frames_per_step)
    # Warm-up ends with enough complete n-step windows, or with a full buffer.
    first_step = min(
        math.ceil(max(1, agent.min_replay_size) / config.num_envs) + agent.n_steps - 1,
        math.ceil(agent.replay_capacity / config.num_envs),
    )
    length, unit = agent.learn_period
    units_per_step = frames_per_step if unit == "frames" else 1
    return last_step * units_per_step // length <= (first_step - 1) * units_per_step // length


def _open_stored_run(new_run: PreparedRun) -> PreparedRun | None:
    """Returns the stored run that `new_run` resumes, or None if `new_run` may replace it."""
    run_dir = new_run.run_dir
    stored = run_record.read_record(run_dir)
    row_count = len(results_table.read_rows(run_dir))
    try:
        run = _resume_run(new_run, stored, row_count)
    except UserError:
        if results_table.is_finished(stored, row_count) or run_progress.has_training(run_dir):
            raise
        return None
    # With no training to keep, the schedules can span the new length.
    if run.record.extensions != stored.extensions and not run_progress.has_training(run_dir):
        return None
    return run


def _resume_run(new_run: PreparedRun, stored: RunRecord, row_count: int) -> PreparedRun:
    request, requested, run_dir = new_run.request, new_run.record, new_run.run_dir
    if stored.agent != requested.agent:
        raise resume.make_conflict_error(run_dir, "agent", stored.agent, requested.agent)
    record, notices, stored_values = stored, [], {}
    differences = resume.compare_settings(stored, requested, request.definition)
    for name, (stored_value, requested_value, is_conflict) in differences.items():
        if name == "num_iterations" and name in request.overrides:
            continue
        if is_conflict:
            raise resume.make_conflict_error(run_dir, f"--{name}", stored_value, requested_value)
        stored_values[name] = stored_value
        notices.append(
            f"This run keeps {format_flag(name, stored_value)}, which it was trained with; a new "
            f"run would have {format_flag(name, requested_value)}."
        )
    if "num_iterations" in differences.keys() - stored_values.keys():
        record = resume.change_num_iterations(record, requested, run_dir)

    spec, agent = new_run.spec, new_run.agent
    if stored_values:
        values = requested.settings | stored_values
        spec = RunSpec(request.definition, request.presets, values, request.make_environment)
    if stored_values or record.extensions:
        agent = spec.build_agent(record.get_schedule_iterations())
    if record.get_schedule_iterations() != spec.config.num_iterations:
        notices.append(
            f"Schedules keep the run's first length, {record.get_schedule_iterations()} "
            "iterations. For schedules that span the new length, use another --run_dir."
        )
    resume.check_environment(stored, _describe_environment(spec))
    is_finished = results_table.is_finished(record, row_count)
    if not is_finished:
        allow_code_change = request.options.allow_code_change
        record = resume.record_code_changes(record, requested, run_dir, allow_code_change)
        checkpoints.check_checkpoint_exists(run_dir)
    elif resume.is_agent_edited(stored, requested.code):
        notices.append(
            "Warning: the agent's source code has changed since these results were written. To "
            "train the new code, use another --run_dir."
        )
    return new_run._replace(
        spec=spec, agent=agent, record=record, is_finished=is_finished, notices=notices
    )


def _find_default_run_dir(request: RunRequest, requested: RunRecord) -> Path:
    """Returns the directory under `runs/` whose stored config matches, or else a new one."""
    settings = requested.settings
    environment = "".join(c if c.isalnum() else "_" for c in settings["environment_name"])
    prefix = f"{requested.agent}_{environment}_seed{settings['seed']}_"
    candidates = [
        (distance, path)
        for path in _DEFAULT_ROOT.glob(glob.escape(prefix) + "[0-9a-f]" * 8)
        if run_directory.is_run_directory(path)
        and (distance := _measure_distance(request, requested, path)) is not None
    ]
    if candidates:
        return min(candidates)[1]
    return _DEFAULT_ROOT / f"{prefix}{run_record.hash_json(settings)[:8]}"


def _measure_distance(
    request: RunRequest, requested: RunRecord, run_dir: Path
) -> tuple[int, ...] | None:
    """Returns a key that sorts the best match first, or None if `run_dir` holds another run."""
    stored = run_record.read_record(run_dir)
    try:
        differences = resume.compare_settings(stored, requested, request.definition)
    except UserError:  # The stored values are invalid for this agent.
        return None
    length = differences.pop("num_iterations", None)
    if any(difference.is_conflict for difference in differences.values()):
        return None
    if not length or not length.is_conflict:
        return 0, len(differences) + bool(length)
    if length.requested == stored.get_schedule_iterations():  # The command that started the run.
        return 1, len(differences)
    if "num_iterations" not in request.overrides:
        return None
    is_shorter = length.requested < length.stored
    if is_shorter and length.requested < run_progress.find_reached_iteration(run_dir):
        return None
    return 2, len(differences), abs(length.requested - length.stored)


def _describe_environment(spec: RunSpec) -> dict[str, Any]:
    return environment_factory.describe_environment(
        spec.config.environment_name, spec.environment_factory
    )


def _make_run_record(spec: RunSpec, agent: Agent, flag_names: Iterable[str]) -> RunRecord:
    """Returns the `config.json` of this run if it were new."""
    schedules = {
        "exploration_epsilon": agent.epsilon,
        "importance_sampling_exponent": agent.sampler.importance_exponent,
    }
    return RunRecord(
        agent=spec.definition.name,
        built_in=spec.definition.built_in,
        presets=spec.presets,
        settings=serialize_config(spec.config),
        changed=spec.overrides,
        flag_names=sorted(flag_names),
        schedule_frames=spec.config.total_frames,
        schedules={name: value._asdict() for name, value in schedules.items() if value},
        extensions=[],
        code=resume.describe_source(spec.definition),
        code_changes=[],
        environment=_describe_environment(spec),
        versions=resume.get_library_versions(),
        devices=[],
    )
