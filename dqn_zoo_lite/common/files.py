"""Atomic, durable file writes, and directory locks."""

import contextlib
import errno
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from dqn_zoo_lite.errors import DirectoryLockedError, RunError, UserError


def _get_partial_path(path: Path) -> Path:
    """Returns the temporary file that is renamed to `path`."""
    return path.with_name(f".{path.name}.partial")


def check_writable(path: Path) -> None:
    """Creates the directory of `path`, so that a permission error precedes the work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write to {path.parent}: {error.strerror}.") from None


@contextlib.contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Turns a failed write, as on a full disk, into an error that names `path`."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Earlier files are kept.") from None


def _sync_directory(directory: Path) -> None:
    """Makes a rename durable, so that a later write cannot survive a power failure without it."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # POSIX lets a file system not support this operation.
            raise
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` once it is complete and on the disk."""
    partial = _get_partial_path(path)
    try:
        with wrap_write_errors(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            _sync_directory(path.parent)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with open_atomic(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is corrupt: {error}.") from None


def _get_lock_path(directory: Path, activity: str) -> Path:
    return directory / f".{activity}.lock"


def _acquire_lock(directory: Path, activity: str, timeout: float) -> filelock.BaseFileLock:
    """Raises `filelock.Timeout` if another process holds the lock for `timeout` seconds."""
    # The fallback is a marker file, which would outlive a killed process.
    path = _get_lock_path(directory, activity)
    lock = filelock.FileLock(path, timeout=timeout, fallback_to_soft=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise UserError(
                f"Cannot lock {directory}: its file system does not support flock "
                f"({error.strerror}). Use another file system, or mount this one with locking."
            ) from None
        raise UserError(f"Cannot write to {directory}: {error.strerror}.") from None
    return lock


def is_locked(directory: Path, activity: str = "training") -> bool:
    """Whether a running process holds the lock of `activity` in `directory`."""
    if not _get_lock_path(directory, activity).exists():
        return False
    try:
        _acquire_lock(directory, activity, timeout=0).release()
    except filelock.Timeout:
        return True
    return False


@contextlib.contextmanager
def lock_directory(directory: Path, activity: str = "training") -> Iterator[None]:
    """Excludes other processes from `activity` in `directory`. The lock ends with its process."""
    try:
        lock = _acquire_lock(directory, activity, timeout=0.5)  # Longer than `is_locked` holds it.
    except filelock.Timeout:
        raise DirectoryLockedError(f"Another process is {activity} in {directory}.") from None
    try:
        yield
    finally:
        lock.release()
