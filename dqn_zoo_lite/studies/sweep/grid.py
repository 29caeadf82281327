"""Expands a sweep's flags into validated jobs, one per run."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dqn_zoo_lite.common import flags
from dqn_zoo_lite.common.fields import get_field_specs
from dqn_zoo_lite.errors import UserError, ValidationError
from dqn_zoo_lite.experiment.config.run_spec import RunSpec
from dqn_zoo_lite.experiment.config.runtime_options import Options
from dqn_zoo_lite.experiment.runtime import preparation
from dqn_zoo_lite.experiment.training.stages import TrainStages
from dqn_zoo_lite.experiment.training.state import count_bytes
from dqn_zoo_lite.parts.environments import names
from dqn_zoo_lite.parts.environments.types import RecordLayout
from dqn_zoo_lite.storage import run_directory, run_record
from dqn_zoo_lite.studies.evaluation import command as evaluation_command
from dqn_zoo_lite.studies.reference import published_scores
from dqn_zoo_lite.studies.sweep.options import MAX_RUN_COUNT, SweepOptions, expand_seeds
from dqn_zoo_lite.studies.sweep.resource_allocation import ResourceEstimate
from dqn_zoo_lite.studies.sweep.variants import Variant, make_variants


class JobStatus(NamedTuple):
    is_done: bool  # Trained and evaluated.
    notices: Sequence[str] = ()  # How the stored run differs from a new run of the same job.


@dataclasses.dataclass(frozen=True, eq=False)
class SweepJob:
    """One run's training and final evaluation."""

    variant: Variant
    game: str
    seed: int
    run_dir: Path
    estimate: ResourceEstimate
    evaluation_options: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.variant.label} {self.game} seed {self.seed}"

    def format_arguments(self) -> list[str]:
        """Returns this run's part of the command line of the `job` module."""
        variant = self.variant
        training: dict[str, Any] = {"preset": variant.presets} if variant.presets else {}
        training |= _get_overrides(variant, self.game, self.seed) | variant.options
        return [
            variant.agent_argument,
            *itertools.starmap(flags.format_flag, (training | {"run_dir": self.run_dir}).items()),
            "--",
            *itertools.starmap(flags.format_flag, self.evaluation_options.items()),
        ]

    def read_status(self) -> JobStatus:
        """Raises `UserError` if `run_dir` holds another run."""
        if not run_directory.is_run_directory(self.run_dir):
            run_directory.check_no_conflicting_files(self.run_dir)
            return JobStatus(False)
        variant = self.variant
        request = preparation.RunRequest(
            variant.definition,
            variant.presets,
            _get_overrides(variant, self.game, self.seed),
            Options(**variant.options, run_dir=str(self.run_dir)),
        )
        run = preparation.prepare_run(request)
        evaluation = evaluation_command.EvaluateOptions(**self.evaluation_options)
        # A job that lowers num_iterations to the last finished one still has to store that.
        is_trained = run.is_finished and run.record == run_record.read_record(self.run_dir)
        return JobStatus(is_trained and evaluation_command.is_done(evaluation), run.notices)


def _get_overrides(variant: Variant, game: str, seed: int) -> dict[str, Any]:
    return variant.overrides | {"environment_name": game, "seed": seed}


def make_run_spec(variant: Variant, game: str, seed: int) -> RunSpec:
    return RunSpec(variant.definition, variant.presets, _get_overrides(variant, game, seed))


def expand_games(game_names: Sequence[str]) -> list[str]:
    """Replaces game sets with their games, and removes duplicates."""
    games = (
        game for name in game_names for game in published_scores.GAME_SETS.get(name.lower(), [name])
    )
    return list(dict.fromkeys(map(names.normalize_environment_name, games)))


def _estimate_resources(variant: Variant, game: str, seed: int, snapshot: str) -> ResourceEstimate:
    """Computes the shapes of the run's state, which also validates its config."""
    try:
        spec = make_run_spec(variant, game, seed)
        agent, config = spec.build_agent(), spec.config
        spec.check_overrides_apply()
        stages = TrainStages(agent, RecordLayout(spec.environment_factory.spec), config)
        agent_state, buffer_state = stages.compute_state_shapes()
    except UserError as error:
        raise ValidationError(f"{variant.label}: {error}") from None
    if preparation.makes_no_update(agent, config):
        raise ValidationError(
            f"{variant.label} would make no update on {game}: its {config.total_frames:,} frames "
            "end before learning starts. Increase --num_iterations or --num_train_frames, or "
            "shorten the warm-up."
        )
    if snapshot == "best" and not config.num_eval_frames:
        raise ValidationError(
            "With --num_eval_frames=0 there is no best network. Use --snapshot=last."
        )
    return ResourceEstimate(
        frames=config.total_frames,
        env_count=config.num_envs,
        buffer_bytes=count_bytes(buffer_state),
        agent_bytes=count_bytes(agent_state),
        network_bytes=count_bytes(agent_state.learner.params),
    )


def _sanitize_directory_name(text: str) -> str:
    return re.sub(r"[^\w.=-]", "-", text)


def _make_evaluation_options(
    options: SweepOptions, variant: Variant, game: str, run_dir: Path
) -> dict[str, Any]:
    field_names = {field.name for field in get_field_specs(evaluation_command.EvaluateOptions)}
    values = {name: value for name, value in variant.options.items() if name in field_names}
    values |= {"protocol": options.protocol, "snapshot": options.snapshot}
    if not variant.definition.built_in:
        values["agent"] = variant.agent_argument
    if options.eval_episodes:
        values["num_episodes"] = options.eval_episodes
    if options.starts_dir:
        starts_dir = Path(options.starts_dir).expanduser().resolve()
        values["starts_path"] = str(starts_dir / f"{game}.json")
    return values | {"run_dir": str(run_dir)}


def make_jobs(options: SweepOptions, agent_flags: Sequence[str]) -> list[SweepJob]:
    """Returns every combination, seed by seed, so that a complete table exists early."""
    games, seeds = expand_games(options.games), expand_seeds(options.seeds)
    variants: dict[str, Variant] = {}
    for variant in make_variants(options.agents, agent_flags):
        variant.options["keep_checkpoints"] = options.keep_checkpoints
        if variants.setdefault(_sanitize_directory_name(variant.label), variant) is not variant:
            raise ValidationError(
                f"Two agents have the directory name {variant.label}; rename a file."
            )
        if len(variants) * len(games) * len(seeds) > MAX_RUN_COUNT:
            raise ValidationError(f"A sweep is limited to {MAX_RUN_COUNT:,} runs.")

    # The states of Atari games differ only in the output layer, so one game represents all.
    first_atari = next(filter(names.is_atari, games), "")
    representatives = {game: first_atari if names.is_atari(game) else game for game in games}
    estimates = {
        (name, game): _estimate_resources(variant, game, seeds[0], options.snapshot)
        for name, variant in variants.items()
        for game in dict.fromkeys(representatives.values())
    }
    jobs, root = [], options.root
    for seed, game, (name, variant) in itertools.product(seeds, games, variants.items()):
        run_dir = root / name / _sanitize_directory_name(game) / f"seed{seed}"
        evaluation = _make_evaluation_options(options, variant, game, run_dir)
        estimate = estimates[name, representatives[game]]
        jobs.append(SweepJob(variant, game, seed, run_dir, estimate, evaluation))
    for job in {job.game: job for job in jobs}.values():
        evaluation_command.EvaluateOptions(**job.evaluation_options).read_starts(job.game)
    return jobs
