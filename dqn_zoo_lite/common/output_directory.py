"""Output directories with a manifest, so that a command only ever overwrites its earlier output."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import UserError


def _get_manifest_path(directory: Path, command: str) -> Path:
    return directory / f".{command}_files"


def list_written_files(command: str, directory: Path) -> set[str]:
    """Returns the names of the files in `directory` that an earlier call of `command` wrote."""
    path = _get_manifest_path(directory, command)
    if not path.is_file():
        return set()
    existing_names = {file.name for file in directory.iterdir()}
    return set(path.read_text(encoding="utf-8").split()) & existing_names


def check_directory(command: str, directory: Path, names: Iterable[str]) -> None:
    """Raises UserError if writing `names` would overwrite a file that `command` did not write."""
    if directory.exists() and not directory.is_dir():
        raise UserError(f"--output_dir must be a directory, but {directory} is a file.")
    for name in sorted(set(names) - list_written_files(command, directory)):
        if (directory / name).exists():
            raise UserError(
                f"{directory / name} was not written by `{command}`, and would be replaced. "
                "Move it, or choose another --output_dir."
            )


def write_directory(command: str, directory: Path, contents: Mapping[str, bytes]) -> None:
    """Writes `contents` by file name, and removes the other files of `command`'s last call."""
    check_directory(command, directory, contents)
    directory.mkdir(parents=True, exist_ok=True)
    for stale_name in list_written_files(command, directory) - set(contents):
        (directory / stale_name).unlink()
    # The manifest is written first, so that it lists the files of an interrupted call.
    manifest = "".join(f"{name}\n" for name in contents)
    files.write_text(_get_manifest_path(directory, command), manifest)
    for name, content in contents.items():
        with files.open_atomic(directory / name) as file:
            file.write(content)
