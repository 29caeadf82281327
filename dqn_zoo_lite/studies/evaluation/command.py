"""Evaluates a run's saved network on new seeds, under one of the papers' protocols.

dqn-zoo-lite evaluate --run_dir=D [--protocol=noop_5min] [--snapshot=last]
"""

import contextlib
import dataclasses
import itertools
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import rich.console
import rich.progress

from dqn_zoo_lite.common import files, flags
from dqn_zoo_lite.common.fields import get_field_specs, setting
from dqn_zoo_lite.errors import UserError, ValidationError
from dqn_zoo_lite.experiment.config import environment_factory, run_spec
from dqn_zoo_lite.experiment.runtime import devices, evaluators, resume
from dqn_zoo_lite.parts import seeds
from dqn_zoo_lite.parts.environments import gymnasium_wrapper
from dqn_zoo_lite.parts.environments.dm_env_wrapper import EnvironmentConstructor
from dqn_zoo_lite.parts.environments.names import is_atari, normalize_environment_name
from dqn_zoo_lite.parts.environments.types import EnvironmentFactory
from dqn_zoo_lite.storage import evaluation_record, results_table, run_directory, run_record
from dqn_zoo_lite.storage.evaluation_record import EpisodeRow, EvaluationRecord
from dqn_zoo_lite.studies.evaluation import saliency, start_states, trained_agent, video
from dqn_zoo_lite.studies.evaluation.trained_agent import TrainedAgent
from dqn_zoo_lite.studies.reference.protocols import PROTOCOLS

_REPLACED_DIRECTORY = "replaced_evaluations"

Recorder = video.VideoRecorder | saliency.SaliencyRecorder


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateOptions(trained_agent.TrainedAgentOptions):
    protocol: str = setting("noop_30min", "The evaluation protocol.", choices=tuple(PROTOCOLS))
    num_episodes: int | None = setting(
        None, "Number of episodes, if not the protocol's.", at_least=1
    )
    environment_name: str = setting(
        "", "The run's environment, to confirm one that imports a module or has keyword arguments."
    )
    starts_path: str = setting("", "Start states from record_starts, for --protocol=starts.")
    video_path: str = setting("", "Output GIF of the first episode's first 4,500 steps.")
    saliency_path: str = setting("", "Output PNG or PDF of a dueling network's saliency maps.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.run_dir:
            raise ValidationError("Specify the run directory with --run_dir.")
        if (self.protocol == "starts") != bool(self.starts_path):
            raise ValidationError("--protocol=starts and --starts_path require each other.")

    def read_starts(self, game: str, **expected_header: Any) -> start_states.StartStates | None:
        if not self.starts_path:
            return None
        if not is_atari(game):
            raise ValidationError(f"Start states require an Atari game, not {game}.")
        path = Path(self.starts_path).expanduser()
        return start_states.read_start_states(path, game=game, **expected_header)


def _resolve_conditions(options: EvaluateOptions) -> dict[str, Any]:
    """Returns the fields of `EvaluationRecord` that determine the result."""
    settings = run_record.read_record(options.run_directory).settings
    name, protocol = settings["environment_name"], PROTOCOLS[options.protocol]
    starts = options.read_starts(name)
    return {
        "protocol": options.protocol,
        "snapshot": options.snapshot,
        "run_iterations": len(results_table.read_rows(options.run_directory)) - 1,
        "num_episodes": options.num_episodes
        or (len(starts.starts) if starts else protocol.num_episodes),
        "epsilon": settings["final_eval_epsilon"] if protocol.epsilon is None else protocol.epsilon,
        # Outside Atari the time limit is part of the task.
        "max_frames_per_episode": protocol.max_frames_per_episode
        if is_atari(name)
        else settings["max_frames_per_episode"],
        "sticky_action_probability": settings["sticky_action_probability"],
        "starts_sha256": starts.compute_hash() if starts else None,
        "seed": options.seed,
    }


def _read_current_record(options: EvaluateOptions) -> EvaluationRecord | None:
    """Returns the stored evaluation's record, unless it is absent, invalid or outdated."""
    try:
        stored = evaluation_record.read_evaluation(options.run_directory, options.protocol)
    except UserError:  # Evaluating again is the remedy.
        return None
    return stored.record if stored and stored.is_current else None


def _includes_episodes(record: EvaluationRecord, conditions: dict[str, Any]) -> bool:
    """Whether the episodes of `conditions` are those of `record`, or the first of them."""
    count = {"num_episodes": max(record.num_episodes, conditions["num_episodes"])}
    return (conditions | count).items() <= record.model_dump().items()


def is_done(options: EvaluateOptions) -> bool:
    """Whether the run directory holds this evaluation, or the same with more episodes."""
    record = _read_current_record(options)
    return record is not None and _includes_episodes(record, _resolve_conditions(options))


def _check_environment_confirmed(trained: TrainedAgent, options: EvaluateOptions) -> None:
    """A run directory alone must not import a module, or pass arguments to a constructor."""
    name, kwargs = trained.config.environment_name, trained.config.environment_kwargs
    if options.environment_name:
        if normalize_environment_name(options.environment_name) != name:
            raise ValidationError(
                f"This run's environment is {name!r}, not {options.environment_name!r}."
            )
    elif (
        name.startswith("gym:")
        and (name, kwargs) not in run_spec.requested_environments
        and (kwargs or gymnasium_wrapper.requires_import(name.removeprefix("gym:")))
    ):
        effect = f"receives the arguments {kwargs}" if kwargs else "imports a module"
        raise ValidationError(
            f"This run's environment {effect}. If you trust it, name it again: "
            f"--environment_name={name!r}"
        )


def _validate_output_path(flag: str, value: str, suffixes: Sequence[str]) -> Path:
    path = Path(value).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValidationError(f"{flag} must end in {' or '.join(suffixes)}, not {path.name!r}.")
    files.check_writable(path)
    return path


def _make_recorders(
    trained: TrainedAgent, factory: EnvironmentFactory, options: EvaluateOptions
) -> list[Recorder]:
    recorders: list[Recorder] = []
    if options.video_path:
        path = _validate_output_path("--video_path", options.video_path, [".gif"])
        steps_per_second = factory.frames_per_second / factory.num_action_repeats
        recorders.append(video.VideoRecorder(path, steps_per_second))
    if options.saliency_path:
        path = _validate_output_path("--saliency_path", options.saliency_path, [".png", ".pdf"])
        recorders.append(saliency.SaliencyRecorder(path, trained))
    return recorders


def _run_episodes(
    trained: TrainedAgent,
    factory: EnvironmentFactory,
    options: EvaluateOptions,
    record: EvaluationRecord,
    recorders: Sequence[Recorder],
) -> list[EpisodeRow]:
    config, device = trained.config, devices.select_device(options)
    starts = options.read_starts(
        config.environment_name,
        rom_md5=factory.rom_md5,
        game_mode=config.game_mode,
        game_difficulty=config.game_difficulty,
    )
    num_envs = min(config.num_eval_envs, record.num_episodes)
    evaluator = evaluators.make_evaluator(
        trained.agent, config, factory, options, device, num_envs=num_envs
    )
    console = rich.console.Console(stderr=True)
    display = rich.progress.Progress(
        console=console, transient=True, disable=not console.is_terminal
    )
    with contextlib.closing(evaluator.environments), display:
        task = display.add_task("Episodes", total=record.num_episodes)
        for progress in evaluator.run_episodes(
            jax.device_put(trained.snapshot.params, device),
            # Not the seeds on which the best network was selected, which would bias its score.
            seeds.derive_seed(config.seed, "final evaluation", record.frame, record.seed),
            record.epsilon,
            num_episodes=record.num_episodes,
            start_actions=starts.get_start_actions() if starts else (),
        ):
            display.update(task, completed=len(progress.finished))
            for recorder in recorders:
                recorder.record_step(evaluator, progress)
    return [
        EpisodeRow(episode.score, episode.frames, episode.truncated, episode.score_rollovers)
        for episode in progress.get_episodes()
    ]


def _store_evaluation(
    options: EvaluateOptions,
    conditions: dict[str, Any],
    record: EvaluationRecord,
    episodes: Sequence[EpisodeRow],
) -> None:
    """Writes the evaluation, unless the stored one takes precedence. No episode is ever lost."""
    run_dir, stored = options.run_directory, _read_current_record(options)
    paths = run_directory.get_evaluation_paths(run_dir, options.protocol)
    if stored:
        surplus = stored.num_episodes - record.num_episodes
        is_redundant = _includes_episodes(stored, conditions) and (
            surplus > 0 or stored.code_hash == record.code_hash
        )
        if is_redundant or (surplus >= 0 and (options.video_path or options.saliency_path)):
            print(f"Not stored: {paths[0]} keeps its {stored.num_episodes} episodes.")
            return
    if existing_paths := [path for path in paths if path.exists()]:
        candidates = (run_dir / _REPLACED_DIRECTORY / str(number) for number in itertools.count(1))
        backup_directory = next(path for path in candidates if not path.exists())
        backup_directory.mkdir(parents=True)
        for path in existing_paths:
            shutil.copy(path, backup_directory)
        print(f"The previous evaluation is now in {backup_directory}")
    print(f"Episodes: {evaluation_record.write_evaluation(run_dir, record, episodes)}")


def _print_summary(record: EvaluationRecord, episodes: Sequence[EpisodeRow]) -> None:
    scores = [episode.score for episode in episodes]
    print(
        f"Evaluation score: {statistics.fmean(scores):,.2f} over {len(scores)} episodes "
        f"({min(scores):,g} to {max(scores):,g}); {sum(e.capped for e in episodes)} truncated"
    )
    if rollovers := sum(episode.score_rollovers for episode in episodes):
        print(f"The game's score counter rolled over {rollovers} time(s); returns are left raw.")
    if record.protocol == "starts":
        print("These are not the papers' start states, so their scores are not comparable.")


def run_evaluation(
    options: EvaluateOptions,
    make_environment: EnvironmentConstructor | None = None,
    agent: trained_agent.AgentSource = None,
) -> list[EpisodeRow]:
    """Runs and stores the episodes, and prints a summary. `agent` replaces `options.agent`."""
    devices.select_device(options)
    run_dir, conditions = options.run_directory, _resolve_conditions(options)
    trained = trained_agent.load_trained_agent(
        run_dir,
        options.snapshot,
        agent or options.agent,
        options.allow_code_change,
        options.rom_path,
    )
    _check_environment_confirmed(trained, options)
    time_limit, snapshot = conditions["max_frames_per_episode"], trained.snapshot
    config = dataclasses.replace(trained.config, max_frames_per_episode=time_limit)
    name, render = config.environment_name, bool(options.video_path)
    factory = environment_factory.make_environment_factory(config, make_environment, render)
    resume.check_environment(
        trained.record, environment_factory.describe_environment(name, factory)
    )
    recorders = _make_recorders(trained, factory, options)
    has_noisy_layers = any("w_scale" in layer for layer in snapshot.params.values())
    record = EvaluationRecord(
        **conditions,
        iteration=snapshot.iteration,
        frame=snapshot.frame,
        noisy=has_noisy_layers and trained.agent.eval_noise,
        code_hash=resume.describe_source(trained.definition)["hash"],
    )
    with files.lock_directory(run_dir, "evaluating"):
        print(
            f"Evaluating the {options.snapshot} network (frame {snapshot.frame:,}) "
            f"{'under ' + options.protocol if factory.is_atari else 'on ' + name}, with epsilon "
            f"{record.epsilon}",
            flush=True,
        )
        episodes = _run_episodes(trained, factory, options, record, recorders)
        _print_summary(record, episodes)
        _store_evaluation(options, conditions, record, episodes)
    for recorder in recorders:
        recorder.write_file()
    return episodes


def evaluate_run(
    run_dir: str | Path,
    *,
    agent: trained_agent.AgentSource = None,
    make_environment: EnvironmentConstructor | None = None,
    **options: Any,
) -> list[EpisodeRow]:
    """Evaluates as the `evaluate` command does, and returns the episodes.

    Args:
      run_dir: the run directory.
      agent: the file or module of an agent from outside the package.
      make_environment: the constructor of a run's `custom:<name>` environment.
      **options: the command's other flags, such as `snapshot`, `protocol` and `num_episodes`.

    Returns:
      A named tuple for each episode: `score`, `frames`, `capped` and `score_rollovers`.
    """
    names = [spec.name for spec in get_field_specs(EvaluateOptions)]
    if unknown := min(options.keys() - names, default=None):
        raise ValidationError(
            f"evaluate_run has no option {unknown!r}. {flags.suggest_flag(unknown, names)}"
        )
    return run_evaluation(EvaluateOptions(run_dir=str(run_dir), **options), make_environment, agent)


def parse_arguments(arguments: Sequence[str]) -> EvaluateOptions:
    return flags.parse_flags(EvaluateOptions, arguments, __doc__)


def main(arguments: Sequence[str]) -> None:
    run_evaluation(parse_arguments(arguments))
