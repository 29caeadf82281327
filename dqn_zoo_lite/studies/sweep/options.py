"""The flags of the `sweep` command."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from dqn_zoo_lite.common.fields import ValidatedDataclass, setting
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.storage import snapshots
from dqn_zoo_lite.studies.reference.protocols import PROTOCOLS
from dqn_zoo_lite.studies.reference.published_scores import list_sources
from dqn_zoo_lite.studies.sweep.paper_experiments import PAPER_EXPERIMENTS

MAX_RUN_COUNT = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepOptions(ValidatedDataclass):
    root_dir: str = setting("", "Output directory for the runs and the report.")
    experiment: str = setting(
        "",
        "A paper's experiment, which sets the defaults of the other flags.",
        choices=("", *PAPER_EXPERIMENTS),
    )
    agents: tuple[str, ...] = setting(
        (), "Agent names or .py files, each with optional :preset or :flag, as rainbow:nodueling."
    )
    games: tuple[str, ...] = setting(
        (), "Environment names, or the game sets atari57, atari49, atari100k and atari5."
    )
    seeds: tuple[str, ...] = setting(
        ("1",), "Random seeds or inclusive ranges, as 1-5,9. Each agent and game runs with each."
    )
    protocol: str = setting(
        "noop_30min", "Protocol of each run's final evaluation.", choices=tuple(PROTOCOLS)
    )
    snapshot: str = setting(
        "last",
        "Network for the final evaluation. The score of the best one is biased upward.",
        choices=snapshots.SNAPSHOT_NAMES,
    )
    eval_episodes: int | None = setting(
        None, "Episodes in the final evaluation; by default the protocol's number.", at_least=1
    )
    starts_dir: str = setting("", "Directory of <game>.json start states, for --protocol=starts.")
    published: tuple[str, ...] = setting(
        (), "Papers whose published scores the report includes.", choices=tuple(list_sources())
    )
    workers: int | None = setting(
        None,
        "Training processes on this machine; by default one per GPU or TPU chip, and on a CPU as "
        "many as cores and memory allow.",
        at_least=1,
    )
    runs_per_group: int | None = setting(
        None,
        "Maximum runs that one process trains together; by default as many as a local GPU's or "
        "TPU's memory and the cores allow, and otherwise 1.",
        at_least=1,
        at_most=256,  # A group's flags must fit in one command line.
    )
    scheduler_address: str = setting("", "Address of a Dask scheduler to submit the runs to.")
    max_retries: int = setting(
        2, "Maximum retries of a run that fails without a new checkpoint.", at_least=0
    )
    keep_checkpoints: bool = setting(
        False, "Keep each run's checkpoints when it finishes, so that it can be extended."
    )
    dry_run: bool = setting(False, "Validate and list the runs with their resources, and exit.")
    print_commands: bool = setting(False, "Print a shell command per run or group, and exit.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("agents", "games", "seeds"):
            if not getattr(self, name):
                raise ValidationError(f"--{name} is required, unless --experiment sets it.")
        if not self.root_dir and not self.dry_run:
            raise ValidationError("--root_dir, the output directory, is required.")
        if (self.protocol == "starts") != bool(self.starts_dir):
            raise ValidationError(
                "--protocol=starts and --starts_dir require each other; record_starts writes the "
                "files."
            )
        if self.workers and self.scheduler_address:
            raise ValidationError(
                "--workers conflicts with --scheduler_address: on Dask, each worker thread runs "
                "one training process."
            )

    @property
    def root(self) -> Path:
        return Path(self.root_dir).expanduser().resolve()


def expand_seeds(entries: Sequence[str]) -> list[int]:
    """Returns the distinct seeds of entries such as "3" and "1-5", in order."""
    seeds: dict[int, None] = {}
    for entry in entries:
        match = re.fullmatch(r"(\d{1,20})(?:-(\d{1,20}))?", entry.replace("_", ""))
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise ValidationError(
                f"--seeds must be non-negative integers or ascending ranges such as 1-5, not "
                f"{entry!r}."
            )
        if len(seeds) + last - first >= MAX_RUN_COUNT:
            raise ValidationError(f"--seeds={entry} exceeds the limit of {MAX_RUN_COUNT:,} runs.")
        seeds |= dict.fromkeys(range(first, last + 1))
    return list(seeds)
