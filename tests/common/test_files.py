"""Durable writes and directory locks."""

import errno
import fcntl
import os
import stat

import pytest

from dqn_zoo_lite.common import files
from dqn_zoo_lite.errors import DirectoryLockedError, UserError


def test_file_is_synced_before_rename_and_directory_after(tmp_path, monkeypatch):
    path, calls = tmp_path / "file", []

    def record_fsync(descriptor):
        calls.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", record_fsync)
    files.write_text(path, "text")
    assert calls == [(False, False), (True, True)]


def test_lock_excludes_second_holder_until_released(tmp_path):
    with files.lock_directory(tmp_path):
        assert files.is_locked(tmp_path) and not files.is_locked(tmp_path, "evaluating")
        with pytest.raises(DirectoryLockedError), files.lock_directory(tmp_path):
            pass
    assert not files.is_locked(tmp_path)


def test_file_system_without_flock_is_reported(tmp_path, monkeypatch):
    def raise_enosys(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", raise_enosys)
    with pytest.raises(UserError, match="does not support flock"), files.lock_directory(tmp_path):
        pass
