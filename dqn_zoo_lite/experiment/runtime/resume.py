"""Whether a request denotes a stored run, and the record with which that run resumes."""

import dataclasses
import functools
import importlib.metadata
import platform
from pathlib import Path
from typing import Any, NamedTuple

import dqn_zoo_lite
from dqn_zoo_lite.common.fields import get_field_specs
from dqn_zoo_lite.errors import ValidationError
from dqn_zoo_lite.experiment.agent_definition import AgentDefinition, serialize_config
from dqn_zoo_lite.experiment.runtime import source_hash
from dqn_zoo_lite.storage import run_progress
from dqn_zoo_lite.storage.run_record import RunRecord

_LIBRARIES = ("jax", "jaxlib", "dm-haiku", "optax", "rlax", "ale-py", "numpy", "pillow")


class Difference(NamedTuple):
    stored: Any
    requested: Any
    is_conflict: bool  # Otherwise only a default differs, and the stored value is used.


@functools.cache
def get_library_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"python": platform.python_version(), **libraries}


def describe_source(definition: AgentDefinition) -> dict[str, str]:
    """Returns the `code` entry of `config.json`."""
    hashes = source_hash.compute_source_hashes(definition)
    return {"version": dqn_zoo_lite.__version__, **hashes._asdict()}


def is_agent_edited(record: RunRecord, code: dict[str, str]) -> bool:
    """Whether a user's agent, now described by `code`, is known to differ from the run's."""
    stored_hash = record.get_latest_code().get("agent_hash")
    return not record.built_in and stored_hash not in (None, code["agent_hash"])


def check_agent_source(record: RunRecord, definition: AgentDefinition) -> None:
    """Raises if a user's agent differs from the one that last trained the run.

    Built-in agents pass, and so do runs of release 0.1.0, which has no hash of the agent alone.
    """
    if not record.built_in and is_agent_edited(record, code := describe_source(definition)):
        raise ValidationError(
            f"The source code of {definition.name}, or of a module that it imports, has changed "
            f"since this run was trained: agent_hash={record.get_latest_code()['agent_hash']}, now "
            f"{code['agent_hash']}. Restore it, or pass --allow_code_change."
        )


def check_environment(record: RunRecord, environment: dict[str, Any]) -> None:
    """Rejects another ROM, preprocessing or shape than the run was trained with."""
    for name, stored in record.environment.items():
        if stored != (actual := environment.get(name)):
            raise ValidationError(
                f"This run was trained with {name}={stored}, but here it is {actual}."
            )


def compare_settings(
    stored: RunRecord,
    requested: RunRecord,
    definition: AgentDefinition,
) -> dict[str, Difference]:
    """Returns the fields whose values differ, by flag name.

    A difference is a conflict if a user chose either value. Otherwise a release has changed a
    default or a preset, or has added the field.

    Args:
      stored: the record of an existing run of this agent.
      requested: the record that the request would have as a new run.
      definition: the agent.
    """
    stored_values = serialize_config(definition.restore_config(stored.settings))
    chosen_names = {"environment_name", "seed", *stored.changed}
    chosen_names |= {*stored.flag_names, *requested.flag_names}
    if stored.presets != requested.presets:
        chosen_names |= {*stored.settings, *definition.get_preset_values(requested.presets)}
    if is_agent_edited(stored, requested.code):  # The user may have edited a default.
        chosen_names |= stored_values.keys()
    return {
        name: Difference(
            stored_values[name],
            requested.settings[name],
            is_conflict=bool({name, attribute_name} & chosen_names),
        )
        for name, attribute_name, *_ in get_field_specs(definition.config_class)
        if stored_values[name] != requested.settings[name]
    }


def make_conflict_error(run_dir: Path, name: str, stored: Any, requested: Any) -> ValidationError:
    return ValidationError(
        f"{run_dir} holds a run with {name}={stored}, but this command has {name}={requested}. Use "
        "the same value to resume it, or another --run_dir."
    )


def change_num_iterations(record: RunRecord, requested: RunRecord, run_dir: Path) -> RunRecord:
    """Returns `record` with the requested length, which training must not have passed."""
    old, new = record.settings["num_iterations"], requested.settings["num_iterations"]
    if new < old and new < (reached := run_progress.find_reached_iteration(run_dir)):
        raise ValidationError(
            f"{run_dir} holds a run with --num_iterations={old} that has reached iteration "
            f"{reached}, but this command has --num_iterations={new}. Use at least {reached}, or "
            "another --run_dir."
        )
    changed = {name: value for name, value in record.changed.items() if name != "num_iterations"}
    if "num_iterations" in requested.changed:
        changed["num_iterations"] = new
    return dataclasses.replace(
        record,
        settings=record.settings | {"num_iterations": new},
        changed=changed,
        extensions=[*record.extensions, {"from_iterations": old, "to_iterations": new}],
    )


def record_code_changes(
    record: RunRecord, requested: RunRecord, run_dir: Path, allow_code_change: bool
) -> RunRecord:
    """Returns `record` with an entry for other source code and one for other library versions.

    A new entry's `frame` is None until `set_resume_frame`.
    """
    latest, code = record.get_latest_code(), requested.code
    if latest["hash"] != code["hash"]:
        if not allow_code_change:
            raise ValidationError(
                f"The code has changed since {run_dir} was trained: version {latest['version']} "
                f"with hash {latest['hash']}, now {code['version']} with {code['hash']}. Pass "
                "--allow_code_change to resume, or use another --run_dir."
            )
        changes = [*record.code_changes, {**code, "frame": None}]
        record = dataclasses.replace(record, code_changes=changes)
    versions = [record.versions, *(entry["versions"] for entry in record.version_changes)]
    if versions[-1] != requested.versions:
        changes = [*record.version_changes, {"versions": requested.versions, "frame": None}]
        record = dataclasses.replace(record, version_changes=changes)
    return record


def set_resume_frame(record: RunRecord, frame: int) -> RunRecord:
    """Completes the entries of `record_code_changes`, once a checkpoint has been restored."""
    code_changes, version_changes = (
        [entry | {"frame": frame} if entry["frame"] is None else entry for entry in entries]
        for entries in (record.code_changes, record.version_changes)
    )
    return dataclasses.replace(record, code_changes=code_changes, version_changes=version_changes)
