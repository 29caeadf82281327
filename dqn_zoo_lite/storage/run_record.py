"""A run's `config.json`. docs/runs.md has the format."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.storage.run_directory import CONFIG, FORMAT, is_run_directory

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The contents of `config.json`.

    Attributes:
      agent: the agent's name, such as `double_q`, or the stem of a user's file.
      built_in: whether that agent ships with this package.
      presets: the presets that were named, in order.
      settings: every field of the agent's `Config`, with `num_iterations` as last changed.
      changed: the settings that differ from the agent's defaults under those presets, apart
        from `environment_name` and `seed`.
      flag_names: the settings that the first command set, even to their defaults.
      schedule_frames: the run length, in frames, that schedules were resolved against.
      schedules: each schedule's frames and values.
      extensions: a `{"from_iterations", "to_iterations"}` for each change of `num_iterations`.
      code: when the run started, the package `version`, the `hash` of all source that affects
        results, and the `agent_hash` of the agent's source alone. Release 0.1.0 lacks the last.
      code_changes: the same, with the `frame`, for each use of `--allow_code_change`.
      environment: `num_actions`, the observation's shape and type, and for Atari `rom_md5` and
        `preprocessing`.
      versions: of Python and the libraries, when the run started.
      version_changes: the `versions` and the `frame` of each resume under other versions.
      devices: those that the run has trained on.
    """

    agent: str
    built_in: bool
    presets: list[str]
    settings: dict[str, Any]
    changed: dict[str, Any]
    flag_names: list[str] = dataclasses.field(default_factory=list)
    schedule_frames: int
    schedules: dict[str, dict[str, int | float]]
    extensions: list[dict[str, int]]
    code: dict[str, str]
    code_changes: list[dict[str, Any]]
    environment: dict[str, Any]
    versions: dict[str, str]
    version_changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    devices: list[str]

    def get_identity(self) -> dict[str, Any]:
        """Returns what every file of the run stores, so that another run's files are detected."""
        immutable_fields = {k: v for k, v in self.settings.items() if k != "num_iterations"}
        digest = hash_json([self.agent, immutable_fields, self.schedule_frames])
        return {"settings_hash": digest, "environment": self.environment}

    def get_latest_code(self) -> dict[str, Any]:
        return (self.code_changes or [self.code])[-1]

    def get_schedule_iterations(self) -> int:
        """Returns the run's first `num_iterations`, which its schedules span."""
        if self.extensions:
            return self.extensions[0]["from_iterations"]
        return self.settings["num_iterations"]


class _RequiredSettings(pydantic.BaseModel, strict=True):
    environment_name: str
    seed: int
    num_iterations: pydantic.NonNegativeInt
    num_train_frames: pydantic.NonNegativeInt


class _Code(pydantic.BaseModel):
    version: str
    hash: str


class _Extension(pydantic.BaseModel):
    from_iterations: int
    to_iterations: int


class _RequiredKeys(pydantic.BaseModel):
    """The keys that readers require inside the dictionaries of a `RunRecord`."""

    format_version: int
    settings: _RequiredSettings
    code: _Code
    code_changes: list[_Code]
    extensions: list[_Extension]


_RECORD_ADAPTER = pydantic.TypeAdapter(RunRecord)


def hash_json(value: Any) -> str:
    """Returns a short hash of JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def read_record(run_dir: Path) -> RunRecord:
    if not is_run_directory(run_dir):
        raise ValidationError(
            f"{run_dir} is not a run directory: it has no {CONFIG} written by a run."
        )
    stored = files.read_json(run_dir / CONFIG)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version != FORMAT_VERSION:
        raise ValidationError(
            f"{run_dir} has run format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade dqn_zoo_lite to open it."
        )
    try:
        _RequiredKeys.model_validate(stored)
        return _RECORD_ADAPTER.validate_python(stored)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"]))
        raise ValidationError(
            f"{run_dir / CONFIG} is corrupt: {location}: {detail['msg']}."
        ) from None


def write_record(run_dir: Path, record: RunRecord) -> None:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    files.write_json(run_dir / CONFIG, header | dataclasses.asdict(record))


def check_identity(path: Path, header: Mapping[str, Any], record: RunRecord) -> None:
    """Raises unless the file at `path`, with this `header`, belongs to the run of `record`."""
    for name, expected in record.get_identity().items():
        if (actual := header["identity"].get(name)) != expected:
            raise ValidationError(
                f"{path} has {name}={actual}, but {CONFIG} has {name}={expected}: one of them has "
                "been edited, or comes from another run."
            )
